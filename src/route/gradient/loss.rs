use burn_backend::{
    FloatDType, Shape, TensorMetadata,
    ops::{FloatTensorOps, IntTensorOps},
};
use burn_jet_kernels::transform::Binary;

use super::{call, load_for};
use crate::{
    Family,
    backend::{Inner, Jet},
    deferred::JetTensor,
    route::{bce::Elements, cross_entropy::Rows, rows::Extent, stream::element},
};

/// The gradient in the logits, from them, their `totals` and the `gradient` of each row's loss.
pub(crate) fn cross_entropy<B: Inner>(
    loss: Rows<JetTensor<B>, JetTensor<B>>,
    totals: Vec<JetTensor<B>>,
    gradient: JetTensor<B>,
) -> JetTensor<B> {
    let (formula, dtype) = (loss.formula(), loss.logits.dtype());
    let weights = loss.weights.clone().map(|weights| {
        let row_weights = row_weights(&loss, weights.clone());
        [weights, row_weights]
    });
    let mut load = load_for(&gradient);
    let logit = load.read(&loss.logits, 4);
    let picks = load.bind(&loss.targets);
    load.expression.pick_by(picks);
    let totals = [0, 1].map(|total| load.read_stored(&totals[total]));
    let weights = weights.map(|pair| pair.map(|tensor| load.read_stored(&tensor)));
    let mut scale = load.read(&gradient, 0);
    if loss.negated {
        scale = load.expression.scaled(scale, -1.0);
    }
    let class = load.expression.input(picks);
    let scale = formula.checked(&mut load.expression, class, scale);
    let slope = formula.gradient(&mut load.expression, logit, totals, weights, element(dtype));
    load.expression.binary(Binary::Mul, slope, scale);
    let call = call(
        Family::Loss,
        "cross_entropy_backward",
        &loss.logits,
        Extent::Along(loss.axis),
    );
    drop((loss, gradient));
    JetTensor::ready(call.launch(load).0)
}

/// Each row's sum of its smoothed targets times their `weights`, in f32.
fn row_weights<B: Inner>(
    loss: &Rows<JetTensor<B>, JetTensor<B>>,
    weights: JetTensor<B>,
) -> JetTensor<B> {
    let (rows, weights) = (
        loss.targets.shape(),
        Jet::<B>::float_cast(weights, FloatDType::F32),
    );
    let targets = Jet::<B>::int_reshape(loss.targets.clone(), Shape::new([rows.num_elements()]));
    let own = Jet::<B>::float_gather(0, weights.clone(), targets);
    let own = Jet::<B>::float_mul_scalar(own, (1.0 - loss.smoothing).into());
    let spread = Jet::<B>::float_mul_scalar(Jet::<B>::float_mean(weights), loss.smoothing.into());
    Jet::<B>::float_reshape(Jet::<B>::float_add(own, spread), rows)
}

/// The gradient in the input of a binary cross-entropy, given that of each element.
pub(crate) fn bce<B: Inner>(loss: Elements<JetTensor<B>>, gradient: JetTensor<B>) -> JetTensor<B> {
    let mut load = load_for(&gradient);
    let ([input, target], weight) = loss.values(&mut load, |load, tensor| load.read(tensor, 3));
    let slope = loss
        .formula
        .gradient(&mut load.expression, input, target, weight);
    let scale = load.read(&gradient, 0);
    load.expression.binary(Binary::Mul, slope, scale);
    let operator = match loss.formula.logits {
        false => "bce_backward",
        true => "bce_with_logits_backward",
    };
    let call = call(Family::Loss, operator, &loss.input, Extent::Elementwise);
    drop((loss, gradient));
    JetTensor::ready(call.launch(load).0)
}

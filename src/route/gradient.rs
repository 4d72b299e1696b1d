//! The backward kernels. Each applies what leads to its incoming gradient as it loads.

use burn_backend::{
    FloatDType, Scalar, Shape, TensorMetadata,
    ops::{FloatTensorOps, IntTensorOps},
};
use burn_jet_kernels::{
    softmax::{self, Form},
    transform::{Binary, Expression},
};

use super::{
    bce::Elements,
    classes,
    cross_entropy::Rows,
    layer_norm,
    reduce::{Operator, compute},
    rows::{Call, Extent},
    stream::element,
};
use crate::{
    Config, Family,
    backend::{Inner, Jet},
    deferred::{JetTensor, Load, rounded},
};

/// What an operation before a softmax does to the gradient.
pub(crate) enum Slope<B: Inner> {
    /// Multiplies or divides it by a number.
    Scalar(Binary, Scalar),
    /// Multiplies or divides it by a tensor.
    Tensor(Binary, JetTensor<B>),
    /// Makes it 0 where a mask holds.
    Mask(JetTensor<B>),
}

/// A load that is about to take in `gradient`.
fn load_for<B: Inner>(gradient: &JetTensor<B>) -> Load<B> {
    gradient.claim();
    Load::new(&Config::current())
}

/// The call that stores a gradient like `tensor`.
fn call<B: Inner>(
    family: Family,
    operator: &'static str,
    tensor: &JetTensor<B>,
    extent: Extent,
) -> Call {
    Call {
        family,
        operator,
        shape: tensor.shape(),
        dtype: tensor.dtype(),
        extent,
        totals: None,
    }
}

/// The gradient in the input of a softmax, taken on through `slopes`.
pub(crate) fn softmax<B: Inner>(
    output: JetTensor<B>,
    gradient: JetTensor<B>,
    axis: usize,
    form: Form,
    slopes: Vec<Slope<B>>,
) -> JetTensor<B> {
    let (mut load, dtype) = (load_for(&gradient), output.dtype());
    let y = load.read_stored(&output);
    let tensors = slopes
        .iter()
        .filter(|slope| !matches!(slope, Slope::Scalar(..)));
    let g = load.read_unless_shared(&gradient, tensors.count());
    let mut value = softmax::backward(&mut load.expression, form, y, g, element(dtype));
    load.on_store = slopes.len();
    for slope in slopes {
        value = match slope {
            Slope::Scalar(op, scalar) => {
                let scalar = load.expression.constant(rounded(scalar, dtype));
                load.expression.binary(op, value, scalar)
            }
            Slope::Tensor(op, tensor) => {
                let tensor = load.read_stored(&tensor);
                load.expression.binary(op, value, tensor)
            }
            Slope::Mask(mask) => {
                let (mask, zero) = (load.read_stored(&mask), load.expression.constant(0.0));
                load.expression.select(mask, zero, value)
            }
        };
    }
    let operator = match form {
        Form::Softmax => "softmax_backward",
        Form::LogSoftmax => "log_softmax_backward",
    };
    let call = call(Family::Softmax, operator, &output, Extent::Along(axis));
    drop((output, gradient));
    JetTensor::ready(call.launch(load).0)
}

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
    let own = classes::weights(weights.clone(), targets);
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

/// A tensor of `shape` that has each row's `gradient` at its index along `axis`, and 0 elsewhere.
pub(crate) fn extreme<B: Inner>(
    shape: Shape,
    axis: usize,
    indices: JetTensor<B>,
    gradient: JetTensor<B>,
) -> JetTensor<B> {
    let mut load = load_for(&gradient);
    let value = load.read(&gradient, 1);
    let picks = load.bind(&indices);
    load.expression.pick_by(picks);
    let (hit, zero) = (load.expression.hit(), load.expression.constant(0.0));
    load.expression.select(hit, value, zero);
    let call = Call {
        shape,
        ..call(
            Family::Reduce,
            "extreme_backward",
            &gradient,
            Extent::Along(axis),
        )
    };
    drop((indices, gradient));
    JetTensor::ready(call.launch(load).0)
}

/// What the backward pass of a layer normalisation needs.
pub(crate) struct LayerNorm<B: Inner> {
    pub input: JetTensor<B>,
    pub gain: JetTensor<B>,
    pub totals: Vec<JetTensor<B>>,
    pub epsilon: f64,
}

impl<B: Inner> LayerNorm<B> {
    /// The gradients in the input, the gain and the shift, of those that are `wanted`.
    pub fn gradients(self, gradient: JetTensor<B>, wanted: [bool; 3]) -> [Option<JetTensor<B>>; 3] {
        let formula = layer_norm::formula(&self.input, self.epsilon);
        // Each kernel reads the gradient, which this copy tells the first of them.
        let _shared = (wanted != [true, false, false]).then(|| gradient.clone());
        let start = || {
            let mut load = load_for(&gradient);
            let x = load.read_stored(&self.input);
            let totals = [0, 1].map(|total| load.read_stored(&self.totals[total]));
            let g = load.read_unless_shared(&gradient, 1);
            (load, x, totals, g)
        };
        let input = wanted[0].then(|| {
            let (mut load, x, totals, g) = start();
            let gain = load.read_stored(&self.gain);
            let g = load.expression.binary(Binary::Mul, g, gain);
            formula.backward(&mut load.expression, x, totals, g);
            let extent = Extent::Along(self.input.rank() - 1);
            JetTensor::ready(
                call(Family::Reduce, "layer_norm_backward", &self.input, extent)
                    .launch(load)
                    .0,
            )
        });
        let gain = wanted[1].then(|| {
            let (mut load, x, totals, g) = start();
            let normalised = formula.normalised(&mut load.expression, x, totals);
            load.expression.binary(Binary::Mul, g, normalised);
            self.sum_over_rows(load)
        });
        let shift = wanted[2].then(|| {
            let mut load = load_for(&gradient);
            load.read_unless_shared(&gradient, 0);
            self.sum_over_rows(load)
        });
        [input, gain, shift]
    }

    fn sum_over_rows(&self, load: Load<B>) -> JetTensor<B> {
        let call = compute::Call {
            operator: Operator::Sum,
            axes: (0..self.input.rank() - 1).collect(),
            on_store: Expression::identity(),
            dtype: self.input.dtype(),
            index_dtype: None,
        };
        let source = (self.input.shape(), self.input.dtype());
        JetTensor::ready(call.launch_over(source, load, self.gain.dims()).remove(0))
    }
}

use burn_backend::Shape;

use super::{call, load_for};
use crate::{
    Family,
    backend::Inner,
    deferred::JetTensor,
    route::rows::{Call, Extent},
};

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

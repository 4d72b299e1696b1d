//! The gradients of reductions.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::get_device_settings;

use super::{Autodiff, Burn, Node, Tensor, op::is_tracked, steps};
use crate::{
    Family,
    backend::{Inner, Jet, shared::*},
    deferred::{Elementwise, JetTensor, Layer},
    route::{check, gradient, is_ours, reduce::Operator},
};

/// The reduction of `axis`, or of the whole tensor, which `forward` computes.
pub(super) fn values<B: Inner, C: CheckpointStrategy>(
    input: Tensor<B, C>,
    operator: Operator,
    axis: Option<usize>,
    forward: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> Tensor<B, C> {
    Autodiff::<Jet<B>, C>::flush();
    if let Some(axis) = axis {
        check::has_axis("a reduction", &input, axis);
    }
    let shape = input.shape();
    let count = axis.map_or(shape.num_elements(), |axis| shape[axis]);
    Tensor::ready(match operator {
        Operator::Max | Operator::Min | Operator::MaxAbs if is_tracked(&input) && count > 0 => {
            return extreme(input, operator, axis);
        }
        Operator::Prod => {
            let input = input.into_ready();
            let output = forward(input.primitive.clone());
            let backward = move |input, gradient| product_gradient(input, axis, gradient);
            steps::saving_input::<B, C>(input, output, backward)
        }
        Operator::Mean => sum::<B, C>(input.into_ready(), (count as f64).recip(), forward),
        // An extreme that needs no gradient never takes this step.
        _ => sum::<B, C>(input.into_ready(), 1.0, forward),
    })
}

/// The step of a sum times `factor`, which `forward` computes.
pub(super) fn sum<B: Inner, C: CheckpointStrategy>(
    input: Node<B>,
    factor: f64,
    forward: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> Node<B> {
    let shape = input.shape();
    let backward = move |gradient| Elementwise::spread(gradient, factor, shape);
    steps::unary::<B, C, _>(input, |x| (forward(x), backward))
}

/// An extreme whose gradient goes to its lowest index, as in burn.
fn extreme<B: Inner, C: CheckpointStrategy>(
    mut input: Tensor<B, C>,
    mut operator: Operator,
    axis: Option<usize>,
) -> Tensor<B, C> {
    if operator == Operator::MaxAbs {
        (input, operator) = (Autodiff::<Jet<B>, C>::float_abs(input), Operator::Max);
    }
    if axis.is_none() {
        let flat = Shape::new([input.dims().num_elements()]);
        input = Autodiff::<Jet<B>, C>::float_reshape(input, flat);
    }
    let axis = axis.unwrap_or(0);
    let dtype = match i32::try_from(input.dims()[axis]) {
        Ok(_) => IntDType::I32,
        Err(_) => IntDType::I64,
    };
    with_index(input, operator, axis, dtype).0
}

pub(super) fn with_index<B: Inner, C: CheckpointStrategy>(
    input: Tensor<B, C>,
    operator: Operator,
    axis: usize,
    dtype: IntDType,
) -> (Tensor<B, C>, JetTensor<B>) {
    Autodiff::<Jet<B>, C>::flush();
    let (ours, shape, input) = (
        is_ours::<B>(Family::Reduce, operator.index_name(), &input),
        input.shape(),
        input.into_ready(),
    );
    if !ours {
        let (values, indices) = match operator {
            Operator::Max => Burn::<B, C>::float_max_dim_with_indices(input, axis, dtype),
            _ => Burn::<B, C>::float_min_dim_with_indices(input, axis, dtype),
        };
        return (Tensor::ready(values), indices);
    }
    let mut found = None;
    let values = steps::unary::<B, C, _>(input, |x| {
        let (values, indices) = match operator {
            Operator::Max => Jet::<B>::float_max_dim_with_indices(x, axis, dtype),
            _ => Jet::<B>::float_min_dim_with_indices(x, axis, dtype),
        };
        found = Some(indices.clone());
        (values, move |gradient| {
            gradient::extreme(shape, axis, indices, gradient)
        })
    });
    (
        Tensor::ready(values),
        found.expect("the forward pass has run"),
    )
}

/// For each element, `gradient` times the product of the others in its row.
fn product_gradient<B: Inner>(
    input: JetTensor<B>,
    axis: Option<usize>,
    gradient: JetTensor<B>,
) -> JetTensor<B> {
    let (shape, dtype) = (input.shape(), input.dtype());
    if shape.contains(&0) {
        return input;
    }
    let wide = if dtype == DType::F64 {
        FloatDType::F64
    } else {
        FloatDType::F32
    };
    let truth = get_device_settings::<Jet<B>>(input.device()).bool_dtype;
    let per_row = |tensor: JetTensor<B>| match axis {
        Some(_) => tensor,
        None => Jet::<B>::float_reshape(tensor, vec![1; shape.num_dims()].into()),
    };
    // Each use has operations of its own, which its kernel then applies as it loads.
    let is_zero = || Jet::<B>::float_equal_elem(input.clone(), 0.into(), truth);
    let zeros = || Jet::<B>::bool_into_float(is_zero(), wide);
    let factors = || {
        Jet::<B>::float_mask_fill(
            Jet::<B>::float_cast(input.clone(), wide),
            is_zero(),
            1.into(),
        )
    };
    let (product, count) = match axis {
        Some(axis) => (
            Jet::<B>::float_prod_dim(factors(), axis),
            Jet::<B>::float_sum_dim(zeros(), axis),
        ),
        None => (
            Jet::<B>::float_prod(factors()),
            Jet::<B>::float_sum(zeros()),
        ),
    };
    let (product, count, gradient) = (per_row(product), per_row(count), per_row(gradient));

    let scale = Jet::<B>::float_mul(product, Jet::<B>::float_cast(gradient, wide));
    let own = Jet::<B>::float_mask_fill(
        Jet::<B>::float_zeros(shape, input.device(), wide),
        is_zero(),
        1.into(),
    );
    let others_are_zero = Jet::<B>::float_greater(count, own, truth);
    let slopes = Jet::<B>::float_mask_fill(
        Jet::<B>::float_div(scale, factors()),
        others_are_zero,
        0.into(),
    );
    Jet::<B>::float_cast(slopes, dtype.into())
}

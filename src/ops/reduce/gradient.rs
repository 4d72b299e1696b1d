//! The gradients of reductions.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{
    DType, FloatDType, IntDType, Shape, TensorMetadata, get_device_settings,
    ops::{BoolTensorOps, FloatTensorOps},
};

use super::{Operator, variance};
use crate::{
    Family,
    graph::{
        Inner, Jet, JetTensor, Load, check, is_ours,
        rows::{Extent, Rows},
    },
    tape::{Burn, Op, Tensor, Tracked, steps},
};

/// The reduction of `axis`, or of the whole tensor, which `forward` computes.
pub(crate) fn values<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    operator: Operator,
    axis: Option<usize>,
    forward: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> Tracked<B> {
    if let Some(axis) = axis {
        check::has_axis("a reduction", &input.primitive, axis);
    }
    let shape = input.shape();
    let count = axis.map_or(shape.num_elements(), |axis| shape[axis]);
    match operator {
        Operator::Max | Operator::Min | Operator::MaxAbs if input.is_tracked() && count > 0 => {
            extreme::<B, C>(input, operator, axis)
        }
        Operator::Prod => {
            let output = forward(input.primitive.clone());
            let backward = move |input, gradient| product_gradient(input, axis, gradient);
            steps::saving_input::<B, C>(input, output, backward)
        }
        Operator::Mean => steps::sum::<B, C>(input, (count as f64).recip(), forward),
        // An extreme that needs no gradient never takes this step.
        _ => steps::sum::<B, C>(input, 1.0, forward),
    }
}

/// The sums along `axis`, or with `MEAN` the means. Those of the last axis are held back, for a norm.
pub(crate) fn sums<B: Inner, C: CheckpointStrategy, const MEAN: bool>(
    input: Tensor<B, C>,
    axis: usize,
) -> Tensor<B, C> {
    fn step<B: Inner, C: CheckpointStrategy>(x: Tracked<B>, axis: usize, mean: bool) -> Tracked<B> {
        match mean {
            true => values::<B, C>(x, Operator::Mean, Some(axis), |x| {
                Jet::<B>::float_mean_dim(x, axis)
            }),
            false => values::<B, C>(x, Operator::Sum, Some(axis), |x| {
                Jet::<B>::float_sum_dim(x, axis)
            }),
        }
    }
    input.claim();
    if axis + 1 != input.rank() || !is_ours(Family::Reduce, "sum", &input) {
        return Tensor::tracked(step::<B, C>(input.into_value(), axis, MEAN));
    }
    let mut shape = input.shape();
    shape[axis] = 1;
    let of_rows = |terms: Tensor<B, C>| {
        let last = terms.rank() - 1;
        match variance::input(&terms, last).filter(|x| x.is_tracked()) {
            Some(x) => {
                drop(terms);
                of_deviations::<B, C>(x.into_value(), MEAN)
            }
            None => step::<B, C>(terms.into_value(), last, MEAN),
        }
    };
    Op::RowSums(MEAN, of_rows).record_as([input], shape)
}

/// The sums or the means of `(x - mean(x))²` along the last axis, as one step that saves `x` alone.
fn of_deviations<B: Inner, C: CheckpointStrategy>(x: Tracked<B>, is_mean: bool) -> Tracked<B> {
    let (value, last) = (x.primitive.clone(), x.primitive.rank() - 1);
    let centred = Jet::<B>::float_sub(value.clone(), Jet::<B>::float_mean_dim(value, last));
    let square = Jet::<B>::float_mul(centred.clone(), centred);
    let output = match is_mean {
        true => Jet::<B>::float_mean_dim(square, last),
        false => Jet::<B>::float_sum_dim(square, last),
    };
    steps::saving_input::<B, C>(x, output, move |x, gradient| {
        let formula = variance::formula(&x, last, is_mean);
        let rows = Rows::like(Family::Reduce, "variance_backward", &x, Extent::Along(last));
        gradient.claim();
        let mut load = Load::new(rows.dtype);
        let (x, gradient) = (load.read(x, 1), load.read(gradient, 0));
        formula.backward(&mut load.expression, x, gradient);
        rows.launch(load).0
    })
}

/// An extreme whose gradient goes to its lowest index, as in burn.
fn extreme<B: Inner, C: CheckpointStrategy>(
    mut input: Tracked<B>,
    mut operator: Operator,
    axis: Option<usize>,
) -> Tracked<B> {
    if operator == Operator::MaxAbs {
        (input, operator) = (Burn::<B, C>::float_abs(input), Operator::Max);
    }
    if axis.is_none() {
        let flat = Shape::new([input.shape().num_elements()]);
        input = Burn::<B, C>::float_reshape(input, flat);
    }
    let axis = axis.unwrap_or(0);
    let dtype = match i32::try_from(input.shape()[axis]) {
        Ok(_) => IntDType::I32,
        Err(_) => IntDType::I64,
    };
    with_index::<B, C>(input, operator, axis, dtype).0
}

pub(crate) fn with_index<B: Inner, C: CheckpointStrategy>(
    input: Tracked<B>,
    operator: Operator,
    axis: usize,
    dtype: IntDType,
) -> (Tracked<B>, JetTensor<B>) {
    if !is_ours(Family::Reduce, operator.index_name(), &input.primitive) {
        return match operator {
            Operator::Max => Burn::<B, C>::float_max_dim_with_indices(input, axis, dtype),
            _ => Burn::<B, C>::float_min_dim_with_indices(input, axis, dtype),
        };
    }
    let (shape, mut found) = (input.shape(), None);
    let values = steps::unary::<B, C, _>(input, |x| {
        let (values, indices) = match operator {
            Operator::Max => Jet::<B>::float_max_dim_with_indices(x, axis, dtype),
            _ => Jet::<B>::float_min_dim_with_indices(x, axis, dtype),
        };
        found = Some(indices.clone());
        (values, move |gradient| {
            scattered(shape, axis, indices, gradient)
        })
    });
    (values, found.expect("the forward pass has run"))
}

/// A tensor of `shape` that has each row's `gradient` at its index along `axis`, and 0 elsewhere.
fn scattered<B: Inner>(
    shape: Shape,
    axis: usize,
    indices: JetTensor<B>,
    gradient: JetTensor<B>,
) -> JetTensor<B> {
    let rows = Rows::like(
        Family::Reduce,
        "extreme_backward",
        &gradient,
        Extent::Along(axis),
    );
    gradient.claim();
    let mut load = Load::new(rows.dtype);
    let value = load.read(gradient, 1);
    let picks = load.bind(indices);
    load.expression.pick_by(picks);
    let (hit, zero) = (load.expression.hit(), load.expression.constant(0.0));
    load.expression.select(hit, value, zero);
    Rows { shape, ..rows }.launch(load).0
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
    let truth = get_device_settings::<B>(&input.device().name).bool_dtype;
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
    let own = Jet::<B>::float_mask_fill(input.zeros(shape, wide.into()), is_zero(), 1.into());
    let others_are_zero = Jet::<B>::float_greater(count, own, truth);
    let slopes = Jet::<B>::float_mask_fill(
        Jet::<B>::float_div(scale, factors()),
        others_are_zero,
        0.into(),
    );
    Jet::<B>::float_cast(slopes, dtype.into())
}

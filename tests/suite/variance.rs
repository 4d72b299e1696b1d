//! A variance that is written as its parts takes one kernel each way.

use burn::{
    backend::{Autodiff, NdArray},
    prelude::*,
    tensor::DType,
};

use super::{
    compare::Tolerance,
    gradients::{Balanced, Fused},
    harness::{FLOATS, by_kernels, traced},
    norm_layers::{F32, Layer, compare, names, trained},
    tensors::{random, read, upload},
};
use crate::{Jet, reference::fold};

trials! {
    a_variance_is_one_kernel_along_any_axis for FLOATS,
    a_variance_is_one_backward_step for FLOATS,
}

fn a_variance_is_one_kernel_along_any_axis(dtype: DType) {
    // The last has rows that no cube holds, and a mean far from 0.
    for (shape, low) in [([5, 67, 3], -1.0), ([2, 70_001, 1], 30.0)] {
        let x = random(&shape, low, low + 2.0, dtype, 6);
        for axis in (0..3).filter(|&axis| shape[axis] > 1) {
            let len = shape[axis] as f64;
            let squares = x.zip(&x.reduce(&[axis], fold::sum), |x, sum| {
                (x - sum / len).powi(2)
            });
            let expected = squares
                .reduce(&[axis], fold::sum)
                .map(|sum| (sum / len + 0.5).sqrt());
            let x = upload::<Jet, 3, Float>(&x, dtype);
            let actual = by_kernels(&["variance"], || {
                let centred = x.clone() - x.mean_dim(axis);
                read((centred.square().mean_dim(axis) + 0.5).sqrt())
            });
            Tolerance::of_rounded_sum(dtype, dtype, 4, 1.0).check_case(
                &actual,
                &expected,
                (shape, axis),
            );
        }
    }
}

fn a_variance_is_one_backward_step(dtype: DType) {
    fn layers<B: Backend>() -> [Layer<B>; 3] {
        [
            |x, _, _| x.var(3),
            |x, _, _| (x * 2).var_bias(3).sqrt(),
            |x, _, _| (x.clone() - x.mean_dim(3)).square().mean_dim(3),
        ]
    }
    for (case, layer) in layers::<Autodiff<NdArray>>().into_iter().enumerate() {
        let expected = trained(layer, F32);
        for trained in [
            &(|| trained(layers::<Fused>()[case], dtype)) as &dyn Fn() -> _,
            &|| trained(layers::<Balanced>()[case], dtype),
        ] {
            let (actual, calls) = traced(trained);
            assert_eq!(
                names(&calls),
                ["sum", "variance", "variance_backward"],
                "case {case}"
            );
            compare(&actual, &expected, dtype, case);
        }
    }
}

//! Results at the edges that burn 0.22's own operators give, behind ours or alone.

use burn::tensor::{
    DType,
    DType::*,
    Tensor,
    activation::{sigmoid, softmax},
    module::{conv2d, ctc_loss},
    ops::ConvOptions,
};

use super::{
    compare::Tolerance,
    harness::{assert_panics, device},
    tensors::{floats, ints, leaf, list, random, read, with_gradient},
};
use crate::reference::Array;

trials! {
    topk_takes_a_flattened_convolution,
    the_gradient_of_a_repeat_sums_its_copies,
    a_mask_broadcasts_its_tensor,
    clamp_keeps_nan,
    products_have_gradients_at_zero,
    a_power_of_zero_has_a_gradient,
    topk_has_a_gradient,
    empty_tensors_broadcast_and_multiply,
    a_loss_without_parameters_is_refused,
    functions_of_doubles_are_right_or_refused for [F64],
    logged_losses_do_not_keep_their_inputs,
    a_tensor_past_the_devices_limit_spoils_no_other,
    a_launch_past_a_limit_spoils_no_other,
}

fn topk_takes_a_flattened_convolution() {
    let x = floats(&Array::new(&[1, 1, 2, 2], [0.0, 1.0, 2.0, 3.0]), F32);
    let filters = floats(&Array::new(&[2, 1, 1, 1], [1.0, 10.0]), F32);
    let rows: Tensor<3> = conv2d(
        x,
        filters,
        None,
        ConvOptions::new([1; 2], [0; 2], [1; 2], 1),
    )
    .flatten(2, 3);
    assert_eq!(read(rows.clone().topk(2, 2)).values, [3.0, 2.0, 30.0, 20.0]);
    assert_eq!(read(rows.argtopk(2, 2)).values, [3.0, 2.0, 3.0, 2.0]);
}

fn gradient(x: &[f64], slopes: &[f64], function: impl FnOnce(Tensor<1>) -> Tensor<1>) -> Vec<f64> {
    let [_, gradient] = with_gradient(&list(x), &list(slopes), function);
    gradient.values
}

fn the_gradient_of_a_repeat_sums_its_copies() {
    let found = gradient(&[0.0; 3], &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], |x| {
        x.repeat_dim(0, 2)
    });
    assert_eq!(found, [5.0, 7.0, 9.0]);
}

fn a_mask_broadcasts_its_tensor() {
    let (row, marks) = (
        random(&[1, 20], 1.0, 2.0, F32, 1),
        random(&[20, 20], 0.0, 2.0, I32, 2),
    );
    let found = read(floats::<2>(&row, F32).mask_fill(ints(&marks).bool(), 0.0));
    Tolerance::EXACT.check(&found, &row.zip(&marks, |x, mark| x * (1.0 - mark)));
}

fn clamp_keeps_nan() {
    let x = floats::<1>(&list(&[f64::NAN, 9.0]), F32);
    for x in [x.clone(), x * 1.0 + 0.0] {
        Tolerance::EXACT.check(&read(x.clamp(-2.0, 6.0)), &list(&[f64::NAN, 6.0]));
    }
}

fn products_have_gradients_at_zero() {
    assert_eq!(
        gradient(&[3.0, 2.0, 0.0, 5.0], &[1.0; 4], |x| x.cumprod(0)),
        [3.0, 3.0, 36.0, 0.0]
    );
    assert_eq!(
        gradient(&[3.0, 0.0, -2.0], &[1.0], Tensor::prod),
        [0.0, -6.0, 0.0]
    );
}

fn a_power_of_zero_has_a_gradient() {
    assert_eq!(
        gradient(&[3.0, 0.0], &[1.0; 2], |x| x.powf_scalar(0.0)),
        [0.0; 2]
    );
}

fn topk_has_a_gradient() {
    assert_eq!(
        gradient(&[3.0, 8.0, 1.0, 5.0], &[1.0, 2.0], |x| x.topk(2, 0)),
        [0.0, 1.0, 0.0, 2.0]
    );
}

fn empty_tensors_broadcast_and_multiply() {
    let ones = |shape: [usize; 2]| Tensor::<2>::ones(shape, &device());
    assert_eq!(read(ones([1, 3]) + ones([0, 3])).shape, [0, 3]);
    assert_eq!(read(ones([2, 0]).matmul(ones([0, 3]))).values, [0.0; 6]);
}

fn a_loss_without_parameters_is_refused() {
    let constant = Tensor::<1>::ones([2], &device().autodiff());
    assert_panics(&["tracked"], || (constant * 2.0).backward());
}

fn functions_of_doubles_are_right_or_refused(dtype: DType) {
    type Case = (fn(Tensor<1>) -> Tensor<1>, fn(f64) -> f64);
    let cases: [Case; 14] = [
        (|x| x.exp(), f64::exp),
        (|x| x.log(), f64::ln),
        (|x| x.log1p(), f64::ln_1p),
        (|x| x.sqrt(), f64::sqrt),
        (|x| x.sin(), f64::sin),
        (|x| x.acos(), f64::acos),
        (|x| x.tanh(), f64::tanh),
        (|x| x.powf_scalar(1.5), |x| x.powf(1.5)),
        (|x| x.square(), |x| x * x),
        (|x| x.powi_scalar(5), |x| x.powi(5)),
        (|x| x.clone().powi(x.ones_like() * 3), |x| x.powi(3)),
        (|x| x.clone().hypot(x), |x| x.hypot(x)),
        (sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
        (
            |x| softmax(x, 0),
            |x| x.exp() / (0.5f64.exp() + 0.75f64.exp()),
        ),
    ];
    let x = list(&[0.5, 0.75]);
    for (case, (function, expected)) in cases.into_iter().enumerate() {
        match function(floats(&x, dtype)).try_into_data() {
            Ok(found) => {
                Tolerance::of(F32).check(&list(&Vec::from_iter(found.iter())), &x.map(expected))
            }
            Err(error) => assert!(error.to_string().contains("of f64"), "{case}: {error}"),
        }
    }
}

fn logged_losses_do_not_keep_their_inputs() {
    let in_use = || device().memory_pool_usage().expect("a pool").bytes_in_use;
    let (before, mut log) = (in_use(), Vec::new());
    for _ in 0..40 {
        let x = Tensor::<1>::ones([1 << 18], &device().autodiff()).require_grad();
        let loss = x.square().mean();
        (loss.clone() / 4.0).backward();
        log.push(loss.inner());
    }
    assert!(in_use() < before + (8 << 20));
    assert_eq!(read(Tensor::cat(log, 0)).values, [1.0; 40]);
}

fn a_tensor_past_the_devices_limit_spoils_no_other() {
    let old = floats::<1>(&list(&[1.0, 2.0]), F32) * 2.0;
    let huge = Tensor::<2>::ones([1 << 20, 1 << 20], &device()) * 2.0;
    for _ in 0..2 {
        assert!(huge.clone().try_into_data().is_err());
        assert_eq!(read(old.clone() + 1.0).values, [3.0, 5.0]);
        device().memory_cleanup();
    }
}

fn a_launch_past_a_limit_spoils_no_other() {
    for (batch, labels, cause) in [(2, 3000, "shared memory"), (70_000, 1, "sequences")] {
        let earlier = softmax(leaf::<1>(&list(&[0.0; 2]), F32), 0);
        let logs = Tensor::<3>::full([labels * 2, batch, 2], 0.5f32.ln(), &device());
        let filled = |shape: &[usize], value: usize| Array::from_fn(shape, |_| value as f64);
        let lens = [labels * 2, labels].map(|len| ints::<1>(&filled(&[batch], len)));
        let [inputs, targets] = lens;
        let loss = ctc_loss(logs, ints(&filled(&[batch, labels], 1)), inputs, targets, 0);
        match loss.try_into_data() {
            Ok(losses) => assert!(losses.iter::<f64>().all(|loss| loss > 0.0), "{batch}"),
            Err(error) => assert!(error.to_string().contains(cause), "{error}"),
        }
        assert_eq!(read(earlier).values, [0.5; 2]);
    }
}

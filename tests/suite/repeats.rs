//! A repeated call is launched from a recording, which must fit whatever differs this time.

use burn::{prelude::*, tensor::DType};

use super::{
    compare::Tolerance,
    harness::by_kernels,
    tensors::{floats, random, read, row, values},
};
use crate::{Jet, reference::Array};

trials! {
    each_repeat_reads_its_own_values_and_is_counted,
    one_shape_in_many_layouts_is_right_each_time,
    operands_may_be_one_tensor_and_then_two,
    a_constant_that_differs_only_in_its_bits_is_another_call,
    each_repeat_of_elementwise_work_has_its_own_scalars,
    a_result_outlives_the_calls_that_push_out_its_recording,
}

/// The sum of each run of the last axis, which is then of length 1.
fn last_axis_sums(array: &Array) -> Array {
    let (&len, outer) = array.shape.split_last().unwrap();
    let sums = array.values.chunks(len).map(|run| run.iter().sum());
    Array::new(&[outer, &[1]].concat(), sums)
}

fn each_repeat_reads_its_own_values_and_is_counted() {
    // Long enough to be split, so that each repeat needs scratch of its own too.
    let arrays = [1, 2, 3].map(|seed| random(&[1, 300_000], -1.0, 1.0, DType::F32, seed));
    let sums = by_kernels(&["sum"; 3], || {
        let sums = arrays
            .each_ref()
            .map(|x| floats::<2>(x, DType::F32).sum_dim(1));
        sums.map(read)
    });
    for (sum, array) in sums.iter().zip(&arrays) {
        Tolerance::of_sum(DType::F32, 300_000, 1.0).check(sum, &last_axis_sums(array));
    }
}

fn one_shape_in_many_layouts_is_right_each_time() {
    let array = random(&[3; 4], -1.0, 1.0, DType::F32, 4);
    let tensor = floats::<4>(&array, DType::F32);
    let orders = (0..256).map(|code| [0, 2, 4, 6].map(|shift| code >> shift & 3usize));
    let orders = orders.filter(|order| (0..4).all(|axis| order.contains(&axis)));
    for order in orders.clone().chain(orders) {
        let view = tensor.clone().permute(order.map(|axis| axis as isize));
        let expected = last_axis_sums(&array.permute(&order));
        Tolerance::of_sum(DType::F32, 3, 1.0).check_case(&read(view.sum_dim(3)), &expected, order);
    }
}

fn operands_may_be_one_tensor_and_then_two() {
    let (a, b) = (row(&[1.0, 2.0], DType::F32), row(&[5.0, 7.0], DType::F32));
    // A view is another tensor on the same buffer.
    let view = || a.clone().permute([0]);
    let dot = |x: Tensor<Jet, 1>, y: Tensor<Jet, 1>| values((x * y).sum());
    assert_eq!(dot(view(), view()), [5.0]);
    assert_eq!(dot(view(), b), [19.0]);
}

fn a_constant_that_differs_only_in_its_bits_is_another_call() {
    let x = row(&[1.0], DType::F32).repeat_dim(0, 2);
    let signs = [0.0, -0.0].map(|zero| values((x.clone() * zero).max())[0].is_sign_negative());
    assert_eq!(signs, [false, true]);
}

fn a_result_outlives_the_calls_that_push_out_its_recording() {
    let x = row(&[1.0, 2.0], DType::F32);
    let sums: Vec<_> = (0..9000).map(|scale| (x.clone() * scale).sum()).collect();
    let expected: Vec<f64> = (0..9000).map(|scale| f64::from(3 * scale)).collect();
    assert_eq!(values(Tensor::cat(sums, 0)), expected);
}

fn each_repeat_of_elementwise_work_has_its_own_scalars() {
    let x = row(&[1.0, 2.0], DType::F32);
    let scalars = [
        [3.0, 5.0, 7.0],
        [5.0, 3.0, -1.0],
        [0.0, 1e-30, 1.0],
        [f64::INFINITY, 0.5, 3.0],
    ];
    let results = scalars.map(|[a, b, c]| {
        let result = (x.clone() * a + b) * c;
        // It is launched here, and read after the others are.
        result.reshape([1, 2])
    });
    for (result, [a, b, c]) in results.into_iter().zip(scalars) {
        let expected = Array::new(&[1, 2], [1.0, 2.0].map(|x| (x * a + b) * c));
        Tolerance::of(DType::F32).check_case(&read(result), &expected, [a, b, c]);
    }
}

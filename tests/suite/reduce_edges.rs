//! Results of reductions that users rely on, and that GPU libraries have got wrong.

use burn::{
    prelude::*,
    tensor::{DType, Distribution},
};

use super::{
    harness::{FLOATS, assert_panics, device, limits},
    tensors::{ints, row, values},
};
use crate::{Jet, reference::Array};

trials! {
    nan_is_the_extreme for FLOATS,
    infinities_are_extremes_too for FLOATS,
    ties_go_to_the_lowest_index for FLOATS,
    an_empty_axis_gives_the_identity,
    an_empty_result_spoils_no_later_read,
    an_empty_axis_has_no_extreme,
    partial_sums_stay_in_f32 for [DType::F16],
    all_does_not_count_in_the_input_type for [DType::F16, DType::BF16],
    a_sum_gives_the_same_bits_each_time,
    integers_are_exact_and_wrap,
    wide_integers_are_exact for [DType::I64],
    small_integers_wrap for [DType::I8],
    more_than_2_to_the_32_elements_are_right_or_refused,
}

fn nan_is_the_extreme(dtype: DType) {
    let x = || row(&[3.0, f64::NAN, 1.0, f64::NAN], dtype);
    for extreme in [
        x().max(),
        x().min(),
        x().max_abs(),
        x().max_dim(0),
        x().min_dim_with_indices(0).0,
    ] {
        assert!(values(extreme)[0].is_nan());
    }
    assert_eq!([values(x().argmax(0)), values(x().argmin(0))], [[1.0]; 2]);
    assert_eq!(values(row(&[0.0, f64::NAN], dtype).any()), [1.0]);
}

fn infinities_are_extremes_too(dtype: DType) {
    let low = || row(&[f64::NEG_INFINITY; 12], dtype);
    assert_eq!(
        [values(low().max()), values(low().argmax(0))],
        [[f64::NEG_INFINITY], [0.0]]
    );
    let high = || row(&[f64::INFINITY; 12], dtype);
    assert_eq!(
        [values(high().min()), values(high().argmin(0))],
        [[f64::INFINITY], [0.0]]
    );
}

fn ties_go_to_the_lowest_index(dtype: DType) {
    let mut tied = vec![0.0; 300_001];
    for (at, value) in [
        (70_003, 1.0),
        (70_004, 1.0),
        (300_000, 1.0),
        (9, -1.0),
        (200_000, -1.0),
    ] {
        tied[at] = value;
    }
    let x = row(&tied, dtype);
    assert_eq!(values(x.clone().argmax(0)), [70_003.0]);
    assert_eq!(values(x.clone().argmin(0)), [9.0]);
    assert_eq!(values(x.max_dim_with_indices(0).1), [70_003.0]);
}

// Not `zeros`, which burn launches as a kernel without cubes; CUDA refuses that.
fn empty() -> Tensor<Jet, 2> {
    Tensor::empty([3, 0], &device())
}

fn empty_ints() -> Tensor<Jet, 2, Int> {
    Tensor::empty([3, 0], &device())
}

fn an_empty_axis_gives_the_identity() {
    assert_eq!(values(empty().sum_dim(1)), [0.0; 3]);
    assert_eq!(values(empty().prod_dim(1)), [1.0; 3]);
    assert_eq!(values(empty().mean_dim(1).is_nan()), [1.0; 3]);
    assert_eq!(values(empty().any_dim(1)), [0.0; 3]);
    assert_eq!(values(empty().all_dim(1)), [1.0; 3]);
    assert_eq!(values((empty() * 2).sum()), [0.0]);
    assert_eq!(values(empty_ints().prod()), [1.0]);
}

fn an_empty_result_spoils_no_later_read() {
    assert_eq!(empty().max_dim(0).dims(), [1, 0]);
    assert_eq!(empty().argmax(0).dims(), [1, 0]);
    assert_eq!(empty().any_dim(0).dims(), [1, 0]);
    Jet::sync(&device()).unwrap();
}

fn an_empty_axis_has_no_extreme() {
    assert_panics(&["max", "[3, 0]", "axis 1 is empty"], || empty().max_dim(1));
    assert_panics(&["min", "axis 1 is empty"], || empty().min());
    assert_panics(&["argmin", "axis 1 is empty"], || empty().argmin(1));
    assert_panics(&["mean", "axis 1 is empty"], || empty_ints().mean_dim(1));
}

fn partial_sums_stay_in_f32(dtype: DType) {
    // The longer one is split between cubes.
    for len in [2048, 1 << 17] {
        let value = if len == 2048 { 60000.0 } else { 32768.0 };
        let cancelling = [vec![value; len], vec![-value; len]].concat();
        assert_eq!(values(row(&cancelling, dtype).sum()), [0.0]);
        assert_eq!(
            values(row(&cancelling, dtype).reshape([2, len]).sum_dims(&[1, 0])),
            [0.0]
        );
    }
    let counting = Vec::from_iter((0..1024).map(f64::from));
    assert_eq!(values(row(&counting, dtype).mean()), [511.5]);
}

fn all_does_not_count_in_the_input_type(dtype: DType) {
    let mut ones = vec![1.0; 4096];
    assert_eq!(values(row(&ones, dtype).all()), [1.0]);
    ones[4095] = 0.0;
    assert_eq!(values(row(&ones, dtype).all()), [0.0]);
}

fn a_sum_gives_the_same_bits_each_time() {
    let x = Tensor::<Jet, 1>::random([1 << 22], Distribution::Normal(0.0, 1.0), &device());
    let sums: Vec<f64> = (0..30).flat_map(|_| values(x.clone().sum())).collect();
    assert!(sums[0].is_finite());
    assert_eq!(sums, [sums[0]; 30]);
}

fn int_row(numbers: &[i32], dtype: DType) -> Tensor<Jet, 1, Int> {
    ints(
        &Array::new(&[numbers.len()], numbers.iter().map(|&n| f64::from(n))),
        dtype,
    )
}

fn integers_are_exact_and_wrap() {
    let of = |numbers: &[i32]| int_row(numbers, DType::I32);
    assert_eq!(values(of(&[1 << 24, 1, 2]).sum()), [16_777_219.0]);
    assert_eq!(values(of(&[i32::MAX, 1]).sum()), [f64::from(i32::MIN)]);
    assert_eq!(
        values(of(&[65_537, -65_539]).prod()),
        [f64::from(65_537i32.wrapping_mul(-65_539))]
    );
    assert_eq!(values(of(&[-7, -2]).mean()), [-4.0]);
    assert_eq!(values(of(&[i32::MAX - 1, i32::MAX]).argmax(0)), [1.0]);
    assert_eq!(values(of(&[i32::MIN; 3]).max()), [f64::from(i32::MIN)]);
}

fn wide_integers_are_exact(dtype: DType) {
    let x =
        || Tensor::<Jet, 1, Int>::from_data([(1i64 << 60) + 1, 2, i64::MAX], (&device(), dtype));
    let exactly = |tensor: Tensor<Jet, 1, Int>| tensor.into_data().to_vec::<i64>().unwrap();
    assert_eq!(exactly(x().sum()), [i64::MAX.wrapping_add((1 << 60) + 3)]);
    assert_eq!(exactly(x().max()), [i64::MAX]);
}

fn small_integers_wrap(dtype: DType) {
    assert_eq!(values(int_row(&[-128, 5], dtype).max_abs()), [5.0]);
    assert_eq!(values(int_row(&[100, 100], dtype).sum()), [-56.0]);
    assert_eq!(values(int_row(&[100, 100], dtype).mean()), [100.0]);
}

fn more_than_2_to_the_32_elements_are_right_or_refused() {
    let huge = || {
        int_row(&[3, 5], DType::I32)
            .reshape([2, 1, 1])
            .expand([2, 1 << 16, (1 << 15) + 1])
    };
    if !limits().wide_addresses {
        return assert_panics(&["sum", "4295098368 elements", "32-bit"], || huge().sum());
    }
    assert_eq!(
        values(huge().sum()),
        [f64::from((8 * 65536 * 32769i64) as i32)]
    );
}

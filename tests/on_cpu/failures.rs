//! What fails on the CPU, and the memory that it keeps.

use burn::{prelude::*, tensor::DType};

use super::{
    device::ALLOCATOR,
    harness::{allocated, assert_panics, device},
    tensors::{row, values},
    waiting::{MEBIBYTE, mebibyte},
};
use crate::Jet;

trials! {
    a_tensor_past_the_memory_fails_alone,
    a_division_of_integers_by_zero_fails,
    a_value_on_the_way_to_a_failure_stays_readable,
    a_full_memory_first_frees_what_is_kept,
    kept_buffers_are_bounded_and_a_cleanup_frees_them,
}

fn error_of<const D: usize, K: burn::tensor::BasicOps<Jet>>(tensor: Tensor<Jet, D, K>) -> String {
    tensor.try_into_data().unwrap_err().to_string()
}

fn a_tensor_past_the_memory_fails_alone() {
    let x = row(&[1.0, 2.0], DType::F32);
    let huge = x.clone().reshape([2, 1]).expand([2, 1usize << 58]) + 1;
    for failed in [
        huge.clone(),
        huge.clone().transpose().slice(0..1) * 2,
        huge.clone(),
    ] {
        assert!(error_of(failed).contains("elementwise failed: out of memory"));
    }
    assert_panics(&["out of memory"], || huge.cumsum(0));
    assert_eq!(values(x.sum()), [3.0]);
}

fn a_division_of_integers_by_zero_fails() {
    let x = Tensor::<Jet, 1, Int>::from_ints([4, 0], &device());
    assert!(error_of((x.clone() / x.clone()).sum()).contains("divided by zero"));
    // No read returns this failure, so the next `sync` does.
    let _unread = x.clone() % 0;
    assert!(
        Jet::sync(&device())
            .unwrap_err()
            .to_string()
            .contains("divided by zero")
    );
    assert_eq!(values(x / 2), [2.0, 0.0]);
}

fn a_value_on_the_way_to_a_failure_stays_readable() {
    let ints = |values: [i32; 2]| Tensor::<Jet, 1, Int>::from_ints(values, &device());
    // It alone holds its operands, so the division's kernel would store it too.
    let sum = ints([1, 2]) + ints([3, 4]);
    assert!(error_of(sum.clone() / ints([1, 0])).contains("divided by zero"));
    assert_eq!(values(sum), [4.0, 6.0]);
}

fn a_full_memory_first_frees_what_is_kept() {
    let one = row(&[1.0], DType::F32);
    let stored = |mebibytes: usize| {
        (one.clone().expand([mebibytes << 18]) + 1)
            .try_into_data()
            .map(drop)
    };
    ALLOCATOR
        .set_limit((allocated() + 48 * MEBIBYTE) as usize)
        .unwrap();
    let outcomes = [30, 36, 60, 30].map(|mebibytes| stored(mebibytes).is_ok());
    ALLOCATOR.set_limit(usize::MAX).unwrap();
    assert_eq!(outcomes, [true, true, false, true]);
}

fn kept_buffers_are_bounded_and_a_cleanup_frees_them() {
    let (x, grown) = (mebibyte(1.0), |before| {
        ALLOCATOR.allocated() as u64 - before
    });
    let before = allocated() - MEBIBYTE;
    for rows in 1..=16 {
        (x.clone().unsqueeze::<2>().expand([rows, 1 << 18]) + 1).into_data();
    }
    assert!(
        (16 * MEBIBYTE..20 * MEBIBYTE).contains(&grown(before)),
        "{}",
        grown(before)
    );
    Jet::memory_cleanup(&device());
    assert!(grown(before) < 2 * MEBIBYTE);
}

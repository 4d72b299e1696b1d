//! What burn-flex gets wrong, refuses or copies.

use burn::{
    prelude::*,
    tensor::{
        DType::{self, F16, F32},
        IndexingUpdateOp,
        quantization::{QuantLevel, QuantScheme, QuantValue},
        s,
    },
};

use super::{
    compare::Tolerance,
    device::ALLOCATOR,
    harness::{allocated, assert_panics, device},
    tensors::{floats, ints, random, read, values},
};
use crate::{Jet, reference::Array};

trials! {
    an_assignment_to_a_tensor_of_its_own_copies_none_of_it for [F32, F16],
    an_assignment_leaves_other_holders_alone,
    matrices_of_any_int_multiply for [DType::U8, DType::I16, DType::U32, DType::U64],
    blocks_survive_reshapes_and_may_span_rows,
    quantization_that_would_be_wrong_is_refused,
}

fn an_assignment_to_a_tensor_of_its_own_copies_none_of_it(dtype: DType) {
    let mut x = Tensor::<Jet, 2>::zeros([512, 512], (&device(), dtype));
    let row = Tensor::<Jet, 2>::ones([1, 512], (&device(), dtype));
    // A copy would leave a kept buffer behind.
    Jet::sync(&device()).unwrap();
    let before = allocated();
    for place in 0..4 {
        x = x.slice_assign(s![place, ..], row.clone());
        let point = Tensor::<Jet, 2, Int>::from_ints([[place + 8]], &device());
        x = x.scatter_nd(point, row.clone(), IndexingUpdateOp::Assign);
    }
    assert!((ALLOCATOR.allocated() as u64) < before + (1 << 17));
    assert_eq!(values(x.sum()), [4096.0]);
}

fn an_assignment_leaves_other_holders_alone() {
    let x = floats::<2>(&Array::new(&[2, 3], (1..7).map(f64::from)), F32);
    let part = x.clone().slice(s![.., ..2]) * 10;
    let assigned = x.clone().slice_assign(s![..;-1, ..;2], part);
    assert_eq!(values(assigned), [40.0, 2.0, 50.0, 10.0, 5.0, 20.0]);
    let repeated = x
        .clone()
        .slice(0..1)
        .expand([2, 3])
        .slice_assign(s![1, 1], x.clone().slice(s![1, 2]));
    assert_eq!(values(repeated), [1.0, 2.0, 3.0, 1.0, 6.0, 3.0]);
    assert_eq!(values(x), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
}

fn matrices_of_any_int_multiply(dtype: DType) {
    let x = ints::<2>(&Array::new(&[2, 2], [1.0, 2.0, 3.0, 20.0]), dtype);
    let last = if dtype == DType::U8 { 150.0 } else { 406.0 };
    assert_eq!(values(x.clone().matmul(x)), [7.0, 42.0, 63.0, last]);
}

fn blocks_survive_reshapes_and_may_span_rows() {
    let array = random(&[4, 12], -1.0, 1.0, F32, 1);
    let scheme = QuantScheme::default().with_level(QuantLevel::block([8]));
    let x = floats::<2>(&array, F32).quantize_dynamic(&scheme);
    Tolerance::of(F32)
        .or_within(0.005)
        .check(&read(x.clone().dequantize()), &array);
    assert_eq!(
        values(x.clone().reshape([1, 6, 8]).dequantize()),
        values(x.dequantize())
    );
}

fn quantization_that_would_be_wrong_is_refused() {
    let x = || Tensor::<Jet, 2>::ones([4, 16], &device());
    let scheme = QuantScheme::default();
    assert_panics(&["E4M3"], || {
        x().quantize_dynamic(&scheme.with_value(QuantValue::E4M3))
    });
    let blocks = x().quantize_dynamic(&scheme.with_level(QuantLevel::block([8])));
    assert_panics(&["12", "blocks of 8"], || blocks.slice(s![..1, ..12]));
}

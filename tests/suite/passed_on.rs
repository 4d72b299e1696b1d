//! What we pass on, and our elementwise operations, give what stock burn gives.

use burn::{
    prelude::*,
    tensor::{
        DType, Distribution, Transaction, activation,
        module::{
            adaptive_avg_pool2d, attention, conv3d, deform_conv2d, interpolate,
            max_pool2d_with_indices,
        },
        ops::{
            ConvOptions, DeformConvOptions, GridSampleOptions, InterpolateMode, InterpolateOptions,
        },
    },
};

use super::{
    compare::Tolerance,
    harness::{assert_panics, device},
    tensors::{floats, random, read, upload, values},
};
use crate::{Jet, Stock, reference::Array};

trials! {
    elementwise_operations_match_stock_burn for [DType::F32, DType::F16, DType::F64],
    other_operations_match_stock_burn,
    products_match_stock_burn,
    a_seed_gives_stock_burns_numbers,
    a_transaction_reads_waiting_tensors,
    operands_of_two_dtypes_panic_at_the_call for [DType::F16],
    a_sampling_grid_may_have_another_dtype for [DType::F16],
}

fn compare(ours: Vec<Array>, stock: Vec<Array>, dtype: DType) {
    assert_eq!(ours.len(), stock.len());
    for (case, (ours, stock)) in ours.iter().zip(&stock).enumerate() {
        Tolerance::of_sum(dtype, 1, 1.0).check_case(ours, stock, case);
    }
}

fn elementwise<B: Backend>(dtype: DType) -> Vec<Array> {
    let [a, b] = [(&[3, 4], 1), (&[1, 4], 2)].map(|(shape, seed)| {
        upload::<B, 2, Float>(&random(shape, 1.0, 4.0, dtype, seed).map(f64::floor), dtype)
    });
    let (a, b) = (|| a.clone(), || b.clone());
    let numbers = [
        (a() + b()) * 3 - (a() - 0.5) / b(),
        (a() * b() + 2) / 4,
        match dtype {
            // Shaders have no such functions of f64.
            DType::F64 => a().clamp(2.0, 2.5),
            _ => a().clamp(2.0, 2.5).powf(b()).powf_scalar(0.5).sin().cos(),
        },
        a().neg().abs().sqrt().recip(),
        a().mask_fill(a().greater(b()), 7.5)
            .mask_where(a().equal_elem(1), b().expand([3, 4])),
        a().lower(b()).bool_not().float().cast(dtype) + a().int().float().cast(dtype),
    ];
    let truths = [
        a().equal(b()),
        a().greater(b()),
        a().greater_equal(b()),
        a().lower(b()),
        a().lower_equal(b()),
        a().equal_elem(2),
        a().greater_elem(2),
        a().greater_equal_elem(2),
        a().lower_elem(2),
        a().lower_equal_elem(2),
    ];
    numbers
        .map(read)
        .into_iter()
        .chain(truths.map(read))
        .collect()
}

fn elementwise_operations_match_stock_burn(dtype: DType) {
    // Under NVIDIA's shader compiler, stock burn's powers of f16 are off by more than a rounding.
    let wide = match dtype {
        DType::F16 => DType::F32,
        _ => dtype,
    };
    compare(elementwise::<Jet>(dtype), elementwise::<Stock>(wide), dtype);
}

fn tour<B: Backend>() -> Vec<Array> {
    let x = upload::<B, 4, Float>(&random(&[2, 3, 4, 4], 0.1, 1.0, DType::F32, 3), DType::F32);
    let x = || x.clone() * 2;
    let (pooled, places) = max_pool2d_with_indices(x(), [2, 2], [2, 2], [0, 0], [1, 1], false);
    let (sorted, order) = x().sort_with_indices(3);
    vec![
        read(pooled),
        read(places),
        read(sorted),
        read(x().gather(3, order.clone())),
        read(order.bitwise_xor_scalar(1.elem()).cumsum(2)),
        read(x().exp().log1p().log().tanh().erf().sin()),
        read(activation::gelu(x()) + activation::log_sigmoid(x()) + activation::sigmoid(x())),
        read(Tensor::cat(vec![x(), x().flip([1])], 1).slice(s![.., 1..5, ..;2])),
        read(
            x().greater_elem(1)
                .bool_and(x().lower_elem(1.5))
                .permute([3, 1, 2, 0]),
        ),
        read(adaptive_avg_pool2d(x(), [3, 3])),
        read(interpolate(
            x(),
            [6, 6],
            InterpolateOptions::new(InterpolateMode::Bilinear),
        )),
    ]
}

fn other_operations_match_stock_burn() {
    compare(tour::<Jet>(), tour::<Stock>(), DType::F32);
}

fn products_match_stock_burn() {
    fn products<B: Backend>() -> [Array; 2] {
        let x = upload::<B, 4, Float>(&random(&[2, 3, 4, 4], 0.1, 1.0, DType::F32, 3), DType::F32);
        let x = || x.clone() * 2;
        [
            x().matmul(x().transpose()),
            attention(x(), x(), x(), None, None, Default::default()),
        ]
        .map(read)
    }
    // Either may round its operands to TF32.
    let tolerance = Tolerance::of_rounded_sum(DType::F32, DType::F16, 4, 4.0);
    for (ours, stock) in products::<Jet>().iter().zip(products::<Stock>()) {
        tolerance.check(ours, &stock);
    }
}

fn a_seed_gives_stock_burns_numbers() {
    fn draw<B: Backend>() -> Vec<f64> {
        let device = Default::default();
        B::seed(&device, 11);
        values(Tensor::<B, 1>::random([9], Distribution::Default, &device))
    }
    assert_eq!(draw::<Jet>(), draw::<Stock>());
    let stock = Stock::name(&device());
    let inner = stock
        .strip_prefix("fusion<")
        .and_then(|name| name.strip_suffix('>'));
    assert_eq!(
        Jet::name(&device()),
        format!("jet<{}>", inner.unwrap_or(&stock))
    );
}

fn a_transaction_reads_waiting_tensors() {
    let x = floats::<2>(&Array::new(&[2, 2], [1.0, 4.0, 3.0, 2.0]), DType::F32);
    let read = Transaction::default()
        .register(x.clone().argmax(1))
        .register(x.clone().sum())
        .register(x.greater_elem(2))
        .execute();
    let read: Vec<Vec<f64>> = read.iter().map(|data| data.iter().collect()).collect();
    assert_eq!(read, [vec![1.0, 0.0], vec![10.0], vec![0.0, 1.0, 1.0, 0.0]]);
}

fn operands_of_two_dtypes_panic_at_the_call(other: DType) {
    fn ones<const D: usize>(shape: [usize; D], dtype: DType) -> Tensor<Jet, D> {
        Tensor::ones(shape, (&device(), dtype))
    }
    let words = ["one dtype", "f32", other.name()];
    assert_panics(&words, || ones([3], DType::F32).cross(ones([3], other), 0));
    assert_panics(&words, || {
        Tensor::cat(vec![ones([3], DType::F32), ones([3], other)], 0)
    });
    assert_panics(&words, || {
        ones([3], DType::F32).slice_assign(0..2, ones([2], other))
    });
    let options = ConvOptions::new([1; 3], [0; 3], [1; 3], 1);
    assert_panics(&words, || {
        conv3d(ones([1; 5], DType::F32), ones([1; 5], other), None, options)
    });
    let options = DeformConvOptions::new([1; 2], [0; 2], [1; 2], 1, 1);
    let (x, offset) = (ones([1; 4], DType::F32), ones([1, 2, 1, 1], DType::F32));
    assert_panics(&words, || {
        deform_conv2d(x, offset, ones([1; 4], other), None, None, options)
    });
    let ints = |dtype| Tensor::<Jet, 2, Int>::ones([2, 2], (&device(), dtype));
    assert_panics(&["one dtype", "i32", "u32"], || {
        ints(DType::I32).matmul(ints(DType::U32))
    });
}

fn a_sampling_grid_may_have_another_dtype(other: DType) {
    let image = floats::<4>(&Array::new(&[1, 1, 2, 2], [1.0, 2.0, 3.0, 4.0]), DType::F32);
    let grid = floats::<4>(&Array::new(&[1, 1, 2, 2], [0.5, -0.5, 0.0, 0.5]), other);
    assert_eq!(
        values(image.grid_sample_2d(grid, GridSampleOptions::default())),
        [2.0, 3.5]
    );
}

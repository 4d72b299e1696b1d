//! burn's `RotaryEncoding` is one kernel each way, and any other use of its steps is computed as written.

use burn::{
    backend::{Autodiff, NdArray},
    nn::{RotaryEncoding, RotaryEncodingConfig},
    prelude::*,
    tensor::{DType, backend::AutodiffBackend},
};
use burn_jet::{Config, Family};

use crate::{
    Jet,
    reference::Array,
    suite::{
        compare::Tolerance,
        harness::{FLOATS, calls_of},
        tensors::{random, read, upload},
    },
};

trials! {
    heads_are_turned_where_they_lie for FLOATS,
    the_gradient_is_one_kernel for FLOATS,
    any_layout_and_rank_matches_ndarray,
    a_step_that_is_used_otherwise_is_computed_as_written,
    factors_that_are_learned_get_their_gradient,
}

type Fused = burn_jet::Autodiff<Jet>;

const F32: DType = DType::F32;
const START: usize = 3;
/// The batch, the places, the heads and their width.
const SHAPES: [[usize; 4]; 3] = [[2, 5, 3, 16], [1, 1, 4, 8], [3, 4, 2, 6]];

fn module<B: Backend>(width: usize) -> RotaryEncoding<B> {
    let module = RotaryEncodingConfig::new(9, width).init(&Default::default());
    read(module.freq_complex.clone());
    module
}

/// With `direction` -1, it is the gradient.
fn expected(x: &Array, direction: f64) -> Array {
    Array::from_fn(&x.shape, |at| {
        let period = 1e4f64.powf((at[3] / 2 * 2) as f64 / x.shape[3] as f64);
        let (sin, cos) = (direction * (START + at[1]) as f64 / period).sin_cos();
        let other = x.at(&[at[0], at[1], at[2], at[3] ^ 1]);
        x.at(at) * cos + other * if at[3] % 2 == 0 { -sin } else { sin }
    })
}

fn encoded<B: Backend>(module: &RotaryEncoding<B>, x: Tensor<B, 4>) -> Tensor<B, 4> {
    let (dtype, heads) = (x.dtype(), x.swap_dims(1, 2));
    (module.apply(heads.cast(F32), START).cast(dtype)).swap_dims(1, 2)
}

/// The sines of the factors are the device's.
fn tolerance(dtype: DType) -> Tolerance {
    Tolerance::of(dtype).or_within(2e-5)
}

fn kernels<T>(action: impl FnOnce() -> T) -> (T, Vec<String>) {
    let (result, mut calls) = calls_of(|_| true, action);
    calls.retain(|call| call.contains(": jet"));
    (result, calls)
}

fn heads_are_turned_where_they_lie(dtype: DType) {
    for shape in SHAPES {
        let (x, module) = (random(&shape, -1.0, 1.0, dtype, 1), module::<Jet>(shape[3]));
        let (actual, mut calls) = kernels(|| read(encoded(&module, upload(&x, dtype))));
        calls.retain(|call| !call.starts_with("slice"));
        assert_eq!(calls, ["rotary: jet: forwards"]);
        tolerance(dtype).check_case(&actual, &expected(&x, 1.0), shape);
    }
}

fn trained<B: AutodiffBackend>(
    module: &RotaryEncoding<B>,
    [x, slopes]: [&Array; 2],
    dtype: DType,
) -> [Array; 2] {
    let x = upload::<B, 4, Float>(x, dtype).require_grad();
    let y = encoded(module, x.clone());
    let gradients = (y.clone() * upload(slopes, dtype)).sum().backward();
    [read(y), read(x.grad(&gradients).unwrap())]
}

fn the_gradient_is_one_kernel(dtype: DType) {
    for shape in SHAPES {
        let [x, slopes] = [1, 2].map(|seed| random(&shape, -1.0, 1.0, dtype, seed));
        let fused = module::<Fused>(shape[3]);
        let (actual, mut calls) = kernels(|| trained(&fused, [&x, &slopes], dtype));
        calls.retain(|call| call.starts_with("rotary") || call.starts_with("matmul"));
        assert_eq!(calls, ["rotary: jet: backwards", "rotary: jet: forwards"]);
        let split = trained(&module::<Autodiff<Jet>>(shape[3]), [&x, &slopes], dtype);
        for [y, gradient] in [actual, split] {
            tolerance(dtype).check_case(&y, &expected(&x, 1.0), shape);
            tolerance(dtype).check_case(&gradient, &expected(&slopes, -1.0), shape);
        }
    }
}

fn any_layout_and_rank_matches_ndarray() {
    fn results<B: Backend>() -> Vec<Array> {
        let x = upload::<B, 3, Float>(&random(&[8, 8, 8], -1.0, 1.0, F32, 3), F32);
        let (module, first) = (module::<B>(8), x.clone().narrow(0, 1, 1));
        let views = [
            x.clone(),
            x.clone().swap_dims(1, 2),
            x.clone().permute([2, 0, 1]),
            x.clone().flip([2]),
            first.clone().expand([3, 8, 8]),
            x.clone().exp(),
            x.slice(s![..;2, 1..4]),
        ];
        let mut results = Vec::from_iter(views.map(|x| read(module.forward(x))));
        results.push(read(module.forward(first.reshape([8, 8]))));
        results
    }
    let expected = results::<NdArray>();
    for config in [
        Config::default(),
        Config::default().disable(Family::Elementwise),
    ] {
        config.install();
        for actual in [results::<Jet>(), results::<Fused>()] {
            for (case, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
                Tolerance::of(F32)
                    .or_within(1e-4)
                    .check_case(actual, expected, case);
            }
        }
    }
}

/// The module's steps, with a `sign` of its matrix.
fn steps<B: Backend>(x: Tensor<B, 4>, factors: Tensor<B, 4>, sign: f32) -> [Tensor<B, 4>; 5] {
    let matrix = [[1.0, 0.0, 0.0, 1.0], [0.0, sign, 1.0, 0.0]];
    let signs = Tensor::<B, 2>::from_floats(matrix, &x.device()).unsqueeze::<4>();
    let pairs = x.swap_dims(1, 2).reshape([6, 5, 2, 2]);
    let mixed = pairs.clone().matmul(signs.clone()).reshape([6, 5, 4, 2]);
    let sums = (mixed.clone() * factors).sum_dim(3);
    [
        sums.clone().reshape([2, 3, 5, 4]),
        sums,
        mixed,
        pairs,
        signs,
    ]
}

fn operands<B: Backend>() -> [Tensor<B, 4>; 2] {
    [[2, 5, 3, 4], [1, 5, 4, 2]].map(|shape| upload(&random(&shape, -1.0, 1.0, F32, 4), F32))
}

fn compare(actual: &[Array], expected: &[Array]) {
    for (case, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        Tolerance::of_sum(F32, 12, 2.0).check_case(actual, expected, case);
    }
}

fn a_step_that_is_used_otherwise_is_computed_as_written() {
    fn results<B: Backend>(sign: f32) -> [Array; 5] {
        let [x, factors] = operands::<B>();
        steps(x, factors, sign).map(read)
    }
    fn gradient<B: AutodiffBackend>(sign: f32) -> [Array; 1] {
        let [x, factors] = operands::<B>();
        let x = x.require_grad();
        let terms = steps(x.clone(), factors, sign).map(|step| step.sin().sum());
        let loss = terms.into_iter().reduce(|a, b| a + b).unwrap();
        [read(x.grad(&loss.backward()).unwrap())]
    }
    for sign in [-1.0, 1.0] {
        compare(&results::<Jet>(sign), &results::<NdArray>(sign));
        compare(&results::<Fused>(sign), &results::<NdArray>(sign));
        compare(
            &gradient::<Fused>(sign),
            &gradient::<Autodiff<NdArray>>(sign),
        );
    }
}

fn factors_that_are_learned_get_their_gradient() {
    fn gradients<B: AutodiffBackend>() -> [Array; 2] {
        let leaves = operands::<B>().map(Tensor::require_grad);
        let [y, ..] = steps(leaves[0].clone(), leaves[1].clone(), -1.0);
        let gradients = y.sin().sum().backward();
        leaves.map(|leaf| read(leaf.grad(&gradients).unwrap()))
    }
    compare(&gradients::<Fused>(), &gradients::<Autodiff<NdArray>>());
}

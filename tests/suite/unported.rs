//! Stands in for the modules of burn's own suite that no longer compile. Each operation meets a
//! tensor in every state that ours can be in.

use burn::{
    prelude::*,
    tensor::{
        DType,
        IndexingUpdateOp::Add,
        activation::quiet_softmax,
        backend::AutodiffBackend,
        linalg::lu,
        module::{conv2d, unfold4d},
        ops::{ConvOptions, UnfoldOptions},
        quantization::{QuantScheme, QuantValue},
    },
};

use super::{
    compare::Tolerance,
    gradients::{Fused, Split, gradient},
    harness::assert_panics,
    tensors::{floats, ints, random, read, upload},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

trials! {
    gather_and_select,
    scatter_and_select_assign,
    gradients_of_indexing,
    chunk_and_narrow,
    comparisons,
    a_clone_is_not_written_over,
    unfolding,
    lu_decomposition,
    a_quiet_softmax,
    quantization,
}

const F32: DType = DType::F32;
const I32: DType = DType::I32;
const SHAPE: [usize; 4] = [2, 3, 4, 4];

/// Small integers, on which every operation here is exact.
fn numbers(seed: u64) -> Array {
    random(&SHAPE, -5.0, 5.0, I32, seed)
}

/// `numbers(1)`: as uploaded, deferred, permuted, and channels-last.
fn states() -> [Tensor<Jet, 4>; 4] {
    let x = || floats::<4>(&numbers(1), F32);
    let ones = floats(&Array::new(&[3, 1, 1, 1], [1.0; 3]), F32);
    [
        x(),
        (x() + 1) - 1,
        floats(&numbers(1).permute(&[3, 1, 2, 0]), F32).swap_dims(0, 3),
        conv2d(x(), ones, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 3)) * 1,
    ]
}

/// The position `at`, moved along `axis` to the index that `indices` have there.
fn moved(at: &[usize], axis: usize, indices: &Array) -> Vec<usize> {
    let mut to = at.to_vec();
    to[axis] = indices.at(at) as usize;
    to
}

fn gathered(x: &Array, axis: usize, indices: &Array) -> Array {
    Array::from_fn(&SHAPE, |at| x.at(&moved(at, axis, indices)))
}

/// The sum of the `values` that `indices` send to each position.
fn scattered(values: &Array, axis: usize, indices: &Array) -> Array {
    Array::from_fn(&SHAPE, |to| {
        let sent = |at: &[usize]| values.at(at) * f64::from(moved(at, axis, indices) == to);
        fold::sum(&Array::from_fn(&SHAPE, sent).values)
    })
}

/// Indices along `axis`: for each position, and one list for all rows.
fn indices(axis: usize) -> [Array; 2] {
    let mut list = [1; 4];
    list[axis] = SHAPE[axis];
    [SHAPE, list].map(|shape| random(&shape, 0.0, SHAPE[axis] as f64, I32, 3))
}

fn list<B: Backend>(indices: &Array) -> Tensor<B, 1, Int> {
    upload::<B, 4, Int>(indices, I32).flatten(0, 3)
}

fn gather_and_select() {
    for axis in [0, 1, 3] {
        let [each, all] = indices(axis);
        let [picked, selected] = [&each, &all].map(|indices| gathered(&numbers(1), axis, indices));
        for x in states() {
            assert_eq!(read(x.clone().gather(axis, ints(&each, I32))), picked);
            assert_eq!(read(x.clone().int().gather(axis, ints(&each, I32))), picked);
            assert_eq!(read(x.clone().select(axis, list(&all))), selected);
            assert_eq!(read(x.clone().int().select(axis, list(&all))), selected);
            let positive = x.greater_elem(0).select(axis, list(&all));
            assert_eq!(read(positive), selected.map(|x| f64::from(x > 0.0)));
        }
    }
}

fn scatter_and_select_assign() {
    for axis in [0, 1, 3] {
        let [each, all] = indices(axis);
        let added = |indices| scattered(&numbers(1), axis, indices).zip(&numbers(1), |a, b| a + b);
        let (by_each, by_all) = (added(&each), added(&all));
        for x in states() {
            let (x, n) = (|| x.clone(), || x.clone().int());
            assert_eq!(read(x().scatter(axis, ints(&each, I32), x(), Add)), by_each);
            assert_eq!(read(n().scatter(axis, ints(&each, I32), n(), Add)), by_each);
            assert_eq!(read(x().select_assign(axis, list(&all), x(), Add)), by_all);
            assert_eq!(read(n().select_assign(axis, list(&all), n(), Add)), by_all);
        }
    }
}

fn gradients_of_indexing() {
    fn under<B: AutodiffBackend>() {
        let [each, all] = indices(1);
        let of = |function: &dyn Fn(Tensor<B, 4>) -> Tensor<B, 4>| {
            let weights = upload::<B, 4, Float>(&numbers(2), F32);
            gradient(&numbers(1), F32, |x| (function(x * 1) * weights).sum())
        };
        let each_of = || upload::<B, 4, Int>(&each, I32);
        assert_eq!(
            of(&|x| x.gather(1, each_of())),
            scattered(&numbers(2), 1, &each)
        );
        assert_eq!(
            of(&|x| x.select(1, list(&all))),
            scattered(&numbers(2), 1, &all)
        );
        let both = |indices| gathered(&numbers(2), 1, indices).zip(&numbers(2), |a, b| a + b);
        assert_eq!(
            of(&|x| x.clone().scatter(1, each_of(), x, Add)),
            both(&each)
        );
        assert_eq!(
            of(&|x| x.clone().select_assign(1, list(&all), x, Add)),
            both(&all)
        );
    }
    under::<Fused>();
    under::<Split>();
}

fn chunk_and_narrow() {
    let channels = |first: usize, count| {
        let input = numbers(1);
        Array::from_fn(&[2, count, 4, 4], |at| {
            input.at(&[at[0], first + at[1], at[2], at[3]])
        })
    };
    for x in states() {
        let chunks = Vec::from_iter(x.clone().chunk(2, 1).into_iter().map(read));
        assert_eq!(chunks, [channels(0, 2), channels(2, 1)]);
        assert_eq!(read(x.clone().narrow(1, 1, 2)), channels(1, 2));
        assert_panics(&["Narrow"], || x.narrow(1, 2, 2));
    }
}

fn comparisons() {
    let other = random(&[1, 3, 1, 4], -5.0, 5.0, I32, 2);
    macro_rules! check {
        ($($tensor:ident, $scalar:ident: $operator:tt;)*) => {$(
            let pairs = numbers(1).zip(&other, |a, b| f64::from(a $operator b));
            let with_two = numbers(1).map(|a| f64::from(a $operator 2.0));
            for x in states() {
                assert_eq!(read(x.clone().$tensor(floats(&other, F32))), pairs);
                assert_eq!(read(x.clone().int().$tensor(ints(&other, I32))), pairs);
                assert_eq!(read(x.clone().$scalar(2)), with_two);
                assert_eq!(read(x.int().$scalar(2)), with_two);
            }
        )*};
    }
    check! {
        equal, equal_elem: ==;
        not_equal, not_equal_elem: !=;
        greater, greater_elem: >;
        greater_equal, greater_equal_elem: >=;
        lower, lower_elem: <;
        lower_equal, lower_equal_elem: <=;
    }
}

fn a_clone_is_not_written_over() {
    let functions: [fn(Tensor<Jet, 4>) -> Tensor<Jet, 4>; 5] = [
        |x| x.abs() * 2,
        |x| x.clone() * x,
        |x| x.clone().mask_fill(x.lower_elem(0), 7),
        |x| x.slice_fill(0..1, 7),
        |x| x.clone() - x.max_dim(1),
    ];
    for function in functions {
        for (kept, given) in states().into_iter().zip(states()) {
            assert_eq!(read(function(kept.clone())), read(function(given)));
            assert_eq!(read(kept), numbers(1));
        }
    }
}

fn unfolding() {
    let input = numbers(1);
    // Rows are a channel and a tap of 2×2, and columns the 3×3 positions.
    let expected = Array::from_fn(&[2, 12, 9], |at| {
        let (tap, position) = (at[1] % 4, at[2]);
        input.at(&[
            at[0],
            at[1] / 4,
            position / 3 + tap / 2,
            position % 3 + tap % 2,
        ])
    });
    for x in states() {
        let options = UnfoldOptions::new([1; 2], [0; 2], [1; 2]);
        assert_eq!(read(unfold4d(x, [2; 2], options)), expected);
    }
}

fn lu_decomposition() {
    let matrix = random(&[4, 4], -1.0, 1.0, F32, 4);
    let (p, l, u) = lu::<Jet, 2, 1>(floats(&matrix, F32));
    assert_eq!(read(l.clone().tril(0)), read(l.clone()));
    assert_eq!(read(u.clone().triu(0)), read(u.clone()));
    // Matmul may round to TF32.
    Tolerance::of_rounded_sum(F32, DType::F16, 4, 2.0).check(&read(p.matmul(l).matmul(u)), &matrix);
}

fn a_quiet_softmax() {
    let powers = numbers(1).map(f64::exp);
    let expected = powers.zip(&powers.reduce(&[1], fold::sum), |x, sum| x / (1.0 + sum));
    for x in states() {
        Tolerance::of(F32).check(&read(quiet_softmax(x, 1)), &expected);
    }
}

/// The scale comes from our reductions, and all else is burn's.
fn quantization() {
    let scheme = QuantScheme::default().with_value(QuantValue::Q8S);
    let half_a_step = Tolerance::EXACT.or_within(4.1 / 127.0 / 2.0);
    for x in states() {
        half_a_step.check(&read(x.quantize_dynamic(&scheme).dequantize()), &numbers(1));
    }
}

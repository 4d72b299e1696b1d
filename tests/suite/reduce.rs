//! Every reduction of burn's tensor API, on any view, against the reference and burn-ndarray.

use burn::{
    backend::NdArray,
    prelude::*,
    tensor::{BasicOps, DType},
};
use burn_backend::tensor::Ordered;
use proptest::{prelude::*, sample::select};

use super::{
    compare::Tolerance,
    harness::{FLOATS, by_kernels, property},
    tensors::{floats, ints, random, read, upload},
};
use crate::{
    Jet,
    reference::{Array, fold},
};

const INTS: [DType; 8] = [
    DType::I64,
    DType::I32,
    DType::I16,
    DType::I8,
    DType::U64,
    DType::U32,
    DType::U16,
    DType::U8,
];

trials! {
    every_float_reduction_is_ours for [DType::F32, DType::F16, DType::BF16, DType::F64],
    every_int_reduction_is_ours for INTS,
    every_bool_reduction_is_ours,
    any_view_gives_what_its_copy_gives for FLOATS,
    any_view_matches_ndarray,
    columns_of_flipped_operands_keep_their_places,
    odd_columns_can_be_used_further for FLOATS,
    a_chain_of_axes_reads_its_input_once,
    a_chain_whose_middle_is_held_or_differs_runs_as_written,
    an_axis_of_length_one_needs_no_kernel,
}

type Fold = fn(&[f64]) -> f64;

/// Each operator's name in the report, and its reference.
const OPERATORS: [(&str, Fold); 12] = [
    ("sum", fold::sum),
    ("mean", fold::mean),
    ("prod", fold::prod),
    ("max", fold::max),
    ("min", fold::min),
    ("max_abs", fold::max_abs),
    ("any", fold::any),
    ("all", fold::all),
    ("argmax", fold::argmax),
    ("argmin", fold::argmin),
    ("argmax", fold::max),
    ("argmin", fold::min),
];

/// Operator `number` of `OPERATORS` along an axis. The last two are the extremes with indices.
fn along<B: Backend, K: Ordered<B>>(x: Tensor<B, 3, K>, number: usize, axis: usize) -> Array
where
    K::Elem: burn::tensor::Element,
{
    match number {
        0 => read(x.sum_dim(axis)),
        1 => read(x.mean_dim(axis)),
        2 => read(x.prod_dim(axis)),
        3 => read(x.max_dim(axis)),
        4 => read(x.min_dim(axis)),
        5 => read(x.max_abs_dim(axis)),
        6 => read(x.any_dim(axis)),
        7 => read(x.all_dim(axis)),
        8 => read(x.argmax(axis)),
        9 => read(x.argmin(axis)),
        10 => read(x.max_dim_with_indices(axis).0),
        _ => read(x.min_dim_with_indices(axis).0),
    }
}

fn whole<K: Ordered<Jet>>(x: Tensor<Jet, 3, K>, number: usize) -> Option<Array>
where
    K::Elem: burn::tensor::Element,
{
    Some(match number {
        0 => read(x.sum()),
        1 => read(x.mean()),
        2 => read(x.prod()),
        3 => read(x.max()),
        4 => read(x.min()),
        5 => read(x.max_abs()),
        6 => read(x.any()),
        7 => read(x.all()),
        _ => return None,
    })
}

fn every_reduction<K: Ordered<Jet>>(dtype: DType)
where
    K::Elem: burn::tensor::Element,
{
    let low = if dtype.is_uint() { 0.0 } else { -3.0 };
    let mut input = random(&[2, 3, 4], low, 3.0, dtype, 1);
    input.values[5] = 0.0;
    let x = upload::<Jet, 3, K>(&input, dtype);
    let narrowed = |array: Array| {
        if dtype.is_float() {
            array
        } else {
            array.map(f64::trunc)
        }
    };
    for (number, (name, fold)) in OPERATORS.into_iter().enumerate() {
        let tolerance = Tolerance::of_sum(dtype, 24, 3.0);
        for axis in [1, 2] {
            let actual = by_kernels(&[name], || along(x.clone(), number, axis));
            tolerance.check_case(
                &actual,
                &narrowed(input.reduce(&[axis], fold)),
                (name, axis),
            );
        }
        if number < 8 {
            let actual = by_kernels(&[name], || whole(x.clone(), number)).unwrap();
            tolerance.check_case(&actual, &narrowed(input.reduce_all(fold)), name);
        }
    }
    let (largest, place) = by_kernels(&["argmax"], || x.max_dim_with_indices(1));
    assert_eq!(read(largest), input.reduce(&[1], fold::max));
    assert_eq!(read(place), input.reduce(&[1], fold::argmax));
}

fn every_float_reduction_is_ours(dtype: DType) {
    every_reduction::<Float>(dtype);
}

fn every_int_reduction_is_ours(dtype: DType) {
    every_reduction::<Int>(dtype);
}

fn every_bool_reduction_is_ours() {
    // Rows and columns that are all false, all true, and mixed.
    let input = Array::from_fn(&[3, 48, 100], |at| {
        f64::from(at[0] == 1 || at == [2, 47, 99])
    });
    for input in [input.map(|x| 1.0 - x), input] {
        let x = ints::<3>(&input, DType::I32).equal_elem(1);
        for axis in 0..3 {
            assert_eq!(
                by_kernels(&["any"], || read(x.clone().any_dim(axis))),
                input.reduce(&[axis], fold::any)
            );
            assert_eq!(
                by_kernels(&["all"], || read(x.clone().all_dim(axis))),
                input.reduce(&[axis], fold::all)
            );
        }
        assert_eq!(by_kernels(&["any"], || read(x.clone().any())).values, [1.0]);
        assert_eq!(by_kernels(&["all"], || read(x.all())).values, [0.0]);
    }
}

#[derive(Debug, Clone, Copy)]
enum View {
    Whole,
    Permuted([usize; 3]),
    Sliced(usize),
    Flipped(usize),
    Expanded(usize),
    /// Compact, whatever pitch the device gives to the rows of a new tensor.
    Reshaped,
}

impl View {
    fn of<B: Backend, K: BasicOps<B>>(self, input: &Array, dtype: DType) -> Tensor<B, 3, K> {
        let x = upload::<B, 3, K>(input, dtype);
        let mut dims = x.dims();
        match self {
            Self::Whole => x,
            Self::Permuted(axes) => x.permute(axes),
            Self::Sliced(axis) => x.narrow(axis, dims[axis] / 2, dims[axis].div_ceil(2)),
            Self::Flipped(axis) => x.flip([axis as isize]),
            Self::Expanded(axis) => {
                dims[axis] = 6;
                x.narrow(axis, 0, 1).expand(dims)
            }
            Self::Reshaped => upload::<B, 1, K>(
                &Array::new(&[input.values.len()], input.values.clone()),
                dtype,
            )
            .reshape(dims),
        }
    }
}

fn cases() -> impl Strategy<Value = ([usize; 3], View, usize, usize)> {
    let len = || select(vec![1, 2, 5, 8, 19, 64]);
    let views = prop_oneof![
        Just(View::Whole),
        select(vec![[2, 1, 0], [1, 2, 0], [0, 2, 1]]).prop_map(View::Permuted),
        (0..3usize).prop_map(View::Sliced),
        (0..3usize).prop_map(View::Flipped),
        (0..3usize).prop_map(View::Expanded),
        Just(View::Reshaped),
    ];
    ([len(), len(), len()], views, 0..OPERATORS.len(), 0..3usize)
}

fn any_view_gives_what_its_copy_gives(dtype: DType) {
    property(32, cases(), |(shape, view, number, axis)| {
        // Near 1, so that products stay in range.
        let input = random(&shape, 0.9, 1.1, dtype, 2);
        let expected =
            read(view.of::<Jet, Float>(&input, dtype)).reduce(&[axis], OPERATORS[number].1);
        Tolerance::of(dtype).check(
            &along(view.of::<Jet, Float>(&input, dtype), number, axis),
            &expected,
        );
    });
}

fn any_view_matches_ndarray() {
    property(32, cases(), |(shape, view, number, axis)| {
        let input = random(&shape, 0.9, 1.1, DType::F32, 3);
        let expected = along(view.of::<NdArray, Float>(&input, DType::F32), number, axis);
        let actual = along(view.of::<Jet, Float>(&input, DType::F32), number, axis);
        Tolerance::of(DType::F32).check(&actual, &expected);
    });
}

fn columns_of_flipped_operands_keep_their_places() {
    let [table, row] =
        [[3, 9, 37], [1, 1, 37]].map(|shape| random(&shape, -1.0, 1.0, DType::F32, 6));
    let flipped = |x: &Array| Array::from_fn(&x.shape, |at| x.at(&[at[0], at[1], 36 - at[2]]));
    for is_row_flipped in [true, false] {
        let gains = if is_row_flipped {
            flipped(&row)
        } else {
            row.clone()
        };
        let turned = flipped(&table);
        let products = Array::from_fn(&table.shape, |at| turned.at(at) * gains.values[at[2]]);
        let [x, gain] = [&table, &row].map(|it| floats::<3>(it, DType::F32));
        let gain = if is_row_flipped { gain.flip([2]) } else { gain };
        let terms = || x.clone().flip([2]) * gain.clone();
        let tolerance = Tolerance::of_sum(DType::F32, 27, 1.0);
        tolerance.check(&read(terms().sum_dim(1)), &products.reduce(&[1], fold::sum));
        tolerance.check(
            &read(terms().mean_dims(&[0, 1]) * 2),
            &products.reduce(&[0, 1], fold::mean).map(|mean| 2.0 * mean),
        );
    }
}

/// On CUDA these rows are pitched, and the result is cut from a wider one.
fn odd_columns_can_be_used_further(dtype: DType) {
    for shape in [[1, 50, 3], [1, 50, 37], [4, 9, 37]] {
        let input = random(&shape, -1.0, 1.0, dtype, 5);
        let largest = || floats::<3>(&input, dtype).max_dim(1);
        let expected = input.reduce(&[1], fold::max);
        let doubled = expected.map(|x| 2.0 * x);
        assert_eq!(read(largest()), expected);
        assert_eq!(read(largest() + largest()), doubled);
        assert_eq!(
            read(largest().flatten::<1>(0, 2) * 2).values,
            doubled.values
        );
        assert_eq!(read(largest().min()), expected.reduce_all(fold::min));
    }
}

fn a_chain_of_axes_reads_its_input_once() {
    let input = random(&[3, 4, 5, 6], -1.0, 1.0, DType::F32, 4);
    let x = || floats::<4>(&input, DType::F32);
    let tolerance = Tolerance::of_sum(DType::F32, 360, 1.0);
    let sums = by_kernels(&["sum"], || read(x().sum_dims(&[0, 2, 3])));
    tolerance.check(&sums, &input.reduce(&[0, 2, 3], fold::sum));
    let means = by_kernels(&["mean"], || read(x().mean_dims(&[3, 1])));
    tolerance.check(&means, &input.reduce(&[1, 3], fold::mean));
    let largest = by_kernels(&["max"], || read(x().max_dim(1).max()));
    assert_eq!(largest, input.reduce_all(fold::max));
    let any = by_kernels(&["any"], || read(x().any_dim(1).any_dim(0)));
    assert_eq!(any, input.reduce(&[0, 1], fold::any));
}

fn a_chain_whose_middle_is_held_or_differs_runs_as_written() {
    let input = Array::new(&[2, 2], [1.0, 2.0, 2.0, 3.0]);
    let x = || floats::<2>(&input, DType::F32);
    let (rows, total) = by_kernels(&["sum", "sum"], || {
        let rows = x().sum_dim(1);
        let total = read(rows.clone().sum_dim(0));
        (read(rows), total)
    });
    assert_eq!((rows.values, total.values), (vec![3.0, 5.0], vec![8.0]));
    assert_eq!(
        by_kernels(&["max", "sum"], || read(x().sum_dim(1).max_dim(0))).values,
        [5.0]
    );
    // Each mean of integers truncates: (1 + 2) / 2, not 8 / 4.
    assert_eq!(
        read(ints::<2>(&input, DType::I32).mean_dims(&[1, 0])).values,
        [1.0]
    );
}

fn an_axis_of_length_one_needs_no_kernel() {
    let input = Array::new(&[2, 1], [-1.0, 2.0]);
    let x = || floats::<2>(&input, DType::F32);
    assert_eq!(
        by_kernels(&[], || read(x().sum_dim(1).max_dim(1).mean_dim(1))),
        input
    );
    assert_eq!(read(x().max_abs_dim(1)).values, [1.0, 2.0]);
    assert_eq!(read(x().argmax(1)).values, [0.0, 0.0]);
}

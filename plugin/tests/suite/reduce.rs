//! Reductions, alone and behind arithmetic.

use burn::tensor::{DType, DType::*, Int, Tensor, s};
use burn_jet_plugin::Config;

use super::{
    compare::Tolerance,
    harness::{FLOATS, assert_panics, routed},
    tensors::{floats, ints, leaf, list, random, read},
};
use crate::reference::{Array, fold};

trials! {
    every_operator_reduces_each_axis for FLOATS,
    every_operator_reduces_a_whole_tensor for FLOATS,
    views_give_what_their_copies_give,
    burn_can_overwrite_the_result_of_a_view,
    integers_are_exact_and_wrap,
    doubles_keep_their_precision for [F64],
    truth_values_are_reduced_stored_or_on_load,
    nan_and_ties_follow_pytorch for FLOATS,
    halves_accumulate_in_f32 for [F16],
    an_empty_axis_gives_the_identity,
    a_sum_has_the_same_bits_each_time,
    arithmetic_is_applied_on_load for FLOATS,
    arithmetic_is_applied_on_store for FLOATS,
    a_result_that_the_program_keeps_is_stored,
    an_operand_that_is_overwritten_meanwhile_is_read_first,
    a_known_run_takes_new_sizes_and_scalars,
    a_known_run_takes_new_strides,
    what_burn_fuses_and_we_cannot_is_left_to_it,
    a_reduction_is_claimed_behind_any_operation,
    training_takes_the_kernels_in_both_passes,
}

type Fold = fn(&[f64]) -> f64;

/// Adds zeros by arithmetic on ints, which burn applies on load and we do not.
fn unchanged<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    let zeros = Tensor::<D, Int>::zeros(x.shape(), &x.device()) * 2;
    let dtype = x.dtype();
    x + zeros.float().cast(dtype)
}

fn every_operator_reduces_each_axis(dtype: DType) {
    type Reducer = fn(Tensor<3>, usize) -> Array;
    let operators: [(&str, Reducer, Fold); 10] = [
        ("sum", |x, axis| read(x.sum_dim(axis)), fold::sum),
        ("mean", |x, axis| read(x.mean_dim(axis)), fold::mean),
        ("prod", |x, axis| read(x.prod_dim(axis)), fold::prod),
        ("max", |x, axis| read(x.max_dim(axis)), fold::max),
        ("min", |x, axis| read(x.min_dim(axis)), fold::min),
        (
            "max_abs",
            |x, axis| read(x.max_abs_dim(axis)),
            fold::max_abs,
        ),
        ("argmax", |x, axis| read(x.argmax(axis)), fold::argmax),
        ("argmin", |x, axis| read(x.argmin(axis)), fold::argmin),
        ("any", |x, axis| read(x.any_dim(axis)), fold::any),
        ("all", |x, axis| read(x.all_dim(axis)), fold::all),
    ];
    let mut x = random(&[3, 5, 12], -1.5, 1.5, dtype, 1);
    x.values[..12].fill(0.0);
    for (name, call, fold) in operators {
        for axis in 0..3 {
            let found = routed(&[&format!("{name}: jet")], || call(floats(&x, dtype), axis));
            let tolerance = Tolerance::of_sum(dtype, 12, 1.5);
            tolerance.check_case(&found, &x.reduce(&[axis], fold), (name, axis));
        }
    }
    let (values, indices) = routed(&["argmin: jet"], || {
        floats::<3>(&x, dtype).min_dim_with_indices(1)
    });
    assert_eq!(read(values), x.reduce(&[1], fold::min));
    assert_eq!(read(indices), x.reduce(&[1], fold::argmin));
    let sums = routed(&["sum: jet"], || {
        read(floats::<3>(&x, dtype).sum_dims(&[0, 2]))
    });
    Tolerance::of_sum(dtype, 36, 1.5).check(&sums, &x.reduce(&[0, 2], fold::sum));
}

fn every_operator_reduces_a_whole_tensor(dtype: DType) {
    type Reducer = fn(Tensor<2>) -> Array;
    let operators: [(&str, Reducer, Fold); 8] = [
        ("sum", |x| read(x.sum()), fold::sum),
        ("mean", |x| read(x.mean()), fold::mean),
        ("prod", |x| read(x.prod()), fold::prod),
        ("max", |x| read(x.max()), fold::max),
        ("min", |x| read(x.min()), fold::min),
        ("max_abs", |x| read(x.max_abs()), fold::max_abs),
        ("any", |x| read(x.any()), fold::any),
        ("all", |x| read(x.all()), fold::all),
    ];
    let x = random(&[7, 9], -1.2, -0.8, dtype, 2);
    for (name, call, fold) in operators {
        let found = routed(&[&format!("{name}: jet")], || call(floats(&x, dtype)));
        Tolerance::of_sum(dtype, 63, 1.2).check_case(&found, &x.reduce_all(fold), name);
    }
}

fn views_give_what_their_copies_give() {
    let views: [fn(Tensor<3>) -> Tensor<3>; 5] = [
        |x| x.permute([2, 0, 1]),
        |x| x.swap_dims(1, 2),
        |x| x.slice(s![1.., 2..7, 1..]),
        |x| x.flip([0, 2]),
        |x| x.slice(s![.., ..1, ..]).expand([4, 6, 8]),
    ];
    let x = random(&[4, 8, 8], -1.0, 1.0, F32, 3);
    Config::default().strict(true).install();
    for (case, view) in views.into_iter().enumerate() {
        let copy = read(view(floats(&x, F32)));
        for axis in 0..3 {
            let sums = routed(&["sum: jet"], || read(view(floats(&x, F32)).sum_dim(axis)));
            Tolerance::of_sum(F32, 8, 1.0).check_case(
                &sums,
                &copy.reduce(&[axis], fold::sum),
                (case, axis),
            );
        }
    }
}

fn burn_can_overwrite_the_result_of_a_view() {
    let a = random(&[8, 8], -2.0, 2.0, F32, 11);
    let largest = floats::<2>(&a, F32).transpose().max_dim(0);
    let expected = a.reduce(&[1], fold::max).permute(&[1, 0]);
    assert_eq!(read(largest.clone()), expected);
    let zeros = largest - floats::<2>(&expected, F32);
    let ones = zeros.clone().exp();
    assert_eq!(
        [read(ones).values, read(zeros).values],
        [[1.0; 8], [0.0; 8]]
    );
}

fn integers_are_exact_and_wrap() {
    let of = |values: &[f64]| ints::<1>(&list(values));
    let calls = ["prod: jet", "sum: jet", "sum: jet"];
    let [exact, wrapped, product] = routed(&calls, || {
        [
            of(&[16_777_217.0, 2.0]).sum(),
            of(&[2_147_483_647.0, 1.0]).sum(),
            of(&[65_537.0, 65_537.0]).prod(),
        ]
        .map(|result| read(result).values[0])
    });
    assert_eq!(
        [exact, wrapped, product],
        [16_777_219.0, -2_147_483_648.0, 131_073.0]
    );
    assert_eq!(
        routed(&["max: jet"], || read(of(&[-7.0, -3.0]).max())).values,
        [-3.0]
    );
}

fn doubles_keep_their_precision(dtype: DType) {
    let x = random(&[100], 1.0, 2.0, dtype, 12);
    let sum = routed(&["sum: jet"], || read((floats::<1>(&x, dtype) * 3.0).sum()));
    Tolerance::of(dtype).check(&sum, &x.map(|x| 3.0 * x).reduce_all(fold::sum));
}

fn truth_values_are_reduced_stored_or_on_load() {
    let x = random(&[24, 3], -1.0, 1.0, F32, 13);
    let (mask, truths) = (
        || floats::<2>(&x, F32).greater_elem(0.0),
        x.map(|x| f64::from(x > 0.0)),
    );
    let stored = mask();
    read(stored.clone());
    let any = routed(&["any: jet"], || read(stored.any_dim(1)));
    assert_eq!(any, truths.reduce(&[1], fold::any));
    let all = routed(&["all: jet: rows, 1 operation on load"], || {
        read(mask().all_dim(1))
    });
    assert_eq!(all, truths.reduce(&[1], fold::all));
}

fn nan_and_ties_follow_pytorch(dtype: DType) {
    let of = |values: &[f64]| floats::<1>(&list(values), dtype);
    let nan = [3.0, f64::NAN, 1.0, f64::NAN];
    // Behind arithmetic that we do not apply, the reduction is burn's.
    let leads: [fn(Tensor<1>) -> Tensor<1>; 2] = [|x| x, unchanged];
    for lead in leads {
        for extreme in [
            lead(of(&nan)).max_dim(0),
            lead(of(&nan)).min_dim(0),
            lead(of(&nan)).max(),
        ] {
            assert!(read(extreme).values[0].is_nan());
        }
        assert_eq!(read(lead(of(&nan)).argmax(0)).values, [1.0]);
        assert_eq!(read(lead(of(&nan)).argmin(0)).values, [1.0]);
        let lowest = [f64::NEG_INFINITY; 12];
        assert_eq!(
            read(lead(of(&lowest)).max_dim(0)).values,
            [f64::NEG_INFINITY]
        );
        assert_eq!(read(lead(of(&lowest)).argmax(0)).values, [0.0]);
        let ties = Vec::from_iter((0..3000).map(|at| f64::from(at % 7)));
        assert_eq!(read(lead(of(&ties)).argmax(0)).values, [6.0]);
        assert_eq!(read(lead(of(&ties)).argmin(0)).values, [0.0]);
        assert_eq!(
            read(lead(of(&ties)).max_dim_with_indices(0).1).values,
            [6.0]
        );
    }
}

fn halves_accumulate_in_f32(dtype: DType) {
    let of = |len, value: fn(usize) -> f64| {
        floats::<1>(&Array::from_fn(&[len], |at| value(at[0])), dtype)
    };
    let cancelling = || of(4096, |at| if at < 2048 { 60000.0 } else { -60000.0 });
    assert_eq!(
        routed(&["sum: jet"], || read(cancelling().sum())).values,
        [0.0]
    );
    assert_eq!(read(unchanged(cancelling()).sum_dim(0)).values, [0.0]);
    assert_eq!(read(of(1024, |at| at as f64).mean()).values, [511.5]);
    assert_eq!(
        read(unchanged(of(1024, |at| at as f64)).mean_dim(0)).values,
        [511.5]
    );
    assert_eq!(read(of(4096, |at| f64::from(at != 77)).all()).values, [0.0]);
}

fn an_empty_axis_gives_the_identity() {
    let empty = || floats::<2>(&Array::new(&[3, 0], []), F32);
    let sums = routed(&["sum: burn: there are no elements"], || {
        read(empty().sum_dim(1))
    });
    assert_eq!(sums.values, [0.0; 3]);
    assert_eq!(read(empty().prod_dim(1)).values, [1.0; 3]);
    assert_eq!(read(empty().any_dim(1)).values, [0.0; 3]);
    assert_eq!(read(empty().all_dim(1)).values, [1.0; 3]);
    Tolerance::EXACT.check(
        &read(empty().mean_dim(1)),
        &Array::new(&[3, 1], [f64::NAN; 3]),
    );
    assert_panics(&["max", "axis 1 is empty"], || read(empty().max_dim(1)));
}

fn a_sum_has_the_same_bits_each_time() {
    let x = floats::<1>(&random(&[1 << 22], -1.0, 1.0, F32, 4), F32);
    let sums = routed(&["sum: jet"; 30], || {
        [(); 30].map(|()| read(x.clone().sum()).values[0])
    });
    assert_eq!(sums, [sums[0]; 30]);
}

fn arithmetic_is_applied_on_load(dtype: DType) {
    let [a, b] = [[6, 40], [1, 40]].map(|shape| random(&shape, -2.0, 2.0, dtype, shape[0] as u64));
    let squares = a.zip(&b, |a, b| (a - b).powi(2));
    let [x, y] = [&a, &b].map(|array| floats::<2>(array, dtype));
    let calls = ["mean: jet: rows, 2 operations on load"];
    let found = routed(&calls, || read((x.clone() - y).square().mean()));
    Tolerance::of_rounded_sum(dtype, dtype, 1, 4.0).check(&found, &squares.reduce_all(fold::mean));

    let masked = x
        .clone()
        .clamp(-1.0, 0.5)
        .mask_fill(x.greater_elem(1.0).bool_not(), 3.0);
    let expected = a.map(|a| if a > 1.0 { 0.5 } else { 3.0 });
    assert_eq!(read(masked.sum_dim(0)), expected.reduce(&[0], fold::sum));
}

fn a_result_that_the_program_keeps_is_stored() {
    let a = random(&[6, 40], -2.0, 2.0, F32, 5);
    let (doubled, sums) = routed(&["sum: jet: rows, 1 operation on load"], || {
        let doubled = floats::<2>(&a, F32) * 2.0;
        (doubled.clone(), doubled.abs().sum_dim(1))
    });
    assert_eq!(read(doubled), a.map(|a| 2.0 * a));
    let expected = a.map(|a| 2.0 * a.abs()).reduce(&[1], fold::sum);
    Tolerance::of_sum(F32, 40, 4.0).check(&read(sums), &expected);
}

fn an_operand_that_is_overwritten_meanwhile_is_read_first() {
    let a = random(&[6, 40], -2.0, 2.0, F32, 6);
    let (raised, sum) = routed(&["sum: jet"], || {
        let x = floats::<2>(&a, F32);
        let doubled = x.clone() * 2.0;
        (x + 100.0, doubled.sum())
    });
    Tolerance::of(F32).check(&read(raised), &a.map(|a| a + 100.0));
    Tolerance::of_sum(F32, 240, 4.0).check(&read(sum), &a.map(|a| 2.0 * a).reduce_all(fold::sum));
}

fn a_known_run_takes_new_sizes_and_scalars() {
    for (rows, factor) in [(3, 2.0), (5, 2.0), (5, -0.5), (3, 2.0)] {
        let a = random(&[rows, 16], -1.0, 1.0, F32, 7);
        let sums = routed(&["sum: jet"], || {
            read((floats::<2>(&a, F32) * factor).sum_dim(1))
        });
        Tolerance::of_sum(F32, 16, 2.0)
            .check(&sums, &a.map(|a| a * factor).reduce(&[1], fold::sum));
    }
}

fn arithmetic_is_applied_on_store(dtype: DType) {
    for (shape, plan) in [([6, 40], "rows"), ([1, 100_000], "split rows")] {
        let a = random(&shape, 0.0, 0.5, dtype, 9);
        let (x, sums) = (floats::<2>(&a, dtype), a.reduce(&[1], fold::sum));
        let finish = |sums: Tensor<2>| read((sums / 4).sqrt());
        let expected = sums.map(|sum| (sum / 4.0).sqrt());
        let near = Tolerance::of_rounded_sum(dtype, dtype, 4, expected.values[0]);

        let call = format!("sum: jet: {plan}, arithmetic on store");
        near.check(
            &routed(&[&call], || finish(x.clone().sum_dim(1))),
            &expected,
        );
        let kept = x.sum_dim(1);
        near.check(&finish(kept.clone()), &expected);
        Tolerance::of_sum(dtype, shape[1], 1.0).check(&read(kept), &sums);
    }
}

fn a_known_run_takes_new_strides() {
    let a = random(&[40, 40], -2.0, 2.0, F32, 7);
    for order in [[0, 1], [1, 0], [0, 1]] {
        let x = floats::<2>(&a, F32).permute(order);
        x.device().sync().expect("the view is made");
        let sums = routed(&["sum: jet"], || read(x.sum_dim(1)));
        let expected = a.permute(&order).reduce(&[1], fold::sum);
        Tolerance::of_sum(F32, 40, 2.0).check_case(&sums, &expected, order);
    }
}

fn what_burn_fuses_and_we_cannot_is_left_to_it() {
    let a = random(&[6, 40], -2.0, 2.0, F32, 8);
    let summed = || read(unchanged(floats::<2>(&a, F32)).sum_dim(1));
    let by_burn = "sum: burn: ours is not known to be faster for an input";
    for (strict, route) in [(false, by_burn), (true, "sum: jet")] {
        Config::default().strict(strict).install();
        let sums = routed(&[route], summed);
        Tolerance::of_sum(F32, 40, 2.0).check(&sums, &a.reduce(&[1], fold::sum));
    }
}

/// burn would run a reduction unfused behind each of these, where it has nothing to fuse.
fn a_reduction_is_claimed_behind_any_operation() {
    let leads: [fn(Tensor<2>) -> Tensor<2>; 5] = [
        |x| x.floor(),
        |x| x.reshape([2, 8]),
        |x| x.flip([0]),
        |x| x.cumsum(0),
        |x| Tensor::cat(vec![x.clone(), x], 0),
    ];
    let a = random(&[4, 4], -2.0, 2.0, F32, 9);
    for (case, lead) in leads.into_iter().enumerate() {
        let expected = read(lead(floats(&a, F32))).reduce_all(fold::max);
        let found = routed(&["max: jet", "max: jet"], || {
            // Its fusion stays open, so that burn searches on until the read.
            let _unrelated = floats::<2>(&a, F32).exp();
            read(lead(floats(&a, F32)).max().floor().max())
        });
        Tolerance::EXACT.check_case(&found, &expected.map(f64::floor), case);
    }
}

fn training_takes_the_kernels_in_both_passes() {
    let [a, b] =
        [[6, 40], [1, 40]].map(|shape| random(&shape, -2.0, 2.0, F32, 10 + shape[0] as u64));
    let (x, scale) = (
        leaf::<2>(&a, F32).detach().set_require_grad(false),
        leaf::<2>(&b, F32),
    );
    let gradient = routed(&["sum: jet", "sum: jet"], || {
        let gradients = (x * scale.clone()).sum().backward();
        read(scale.grad(&gradients).expect("a gradient"))
    });
    Tolerance::of_sum(F32, 6, 2.0).check(&gradient, &a.reduce(&[0], fold::sum));
}

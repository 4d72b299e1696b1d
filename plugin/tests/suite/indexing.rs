//! Lookups and scatters.

use burn::{
    nn::loss::CrossEntropyLossConfig,
    tensor::{DType, DType::*, IndexingUpdateOp, Int, Tensor, module::embedding},
};
use burn_jet_kernels::index::{Form, scatter::Update};

use super::{
    compare::Tolerance,
    harness::{FLOATS, device, routed},
    tensors::{floats, ints, leaf, list, random, read},
};
use crate::reference::Array;

trials! {
    an_index_out_of_range_reads_no_element for FLOATS,
    an_index_out_of_range_writes_no_element,
    ints_and_bools_are_checked_too,
    a_scatter_leaves_other_holders_their_values,
    every_term_of_a_repeated_point_counts,
    an_embedding_sums_its_gradient_in_f32 for [F32, F16],
    a_class_out_of_range_leaves_other_rows_their_gradients,
}

/// Each form, with the start of its names, and indices into a table of [5, 6] of which some miss it.
fn forms() -> [(Form, [&'static str; 2], Array); 3] {
    let indices = |shape: &[usize]| random(shape, -2.0, 8.0, I32, 1);
    [
        (
            Form::Elements(1),
            ["gather: jet", "scatter: jet"],
            indices(&[5, 4]),
        ),
        (
            Form::Slices(0),
            ["select: jet", "select_assign: jet"],
            indices(&[9]),
        ),
        (
            Form::Points,
            ["gather_nd: jet", "scatter_nd: jet"],
            indices(&[3, 4, 2]),
        ),
    ]
}

/// A transposed view with the values of `table`.
fn view(table: &Array, dtype: DType) -> Tensor<2> {
    floats::<2>(&table.permute(&[1, 0]), dtype).permute([1, 0])
}

fn an_index_out_of_range_reads_no_element(dtype: DType) {
    let table = random(&[5, 6], -4.0, 4.0, dtype, 2);
    for (form, [call, _], at) in forms() {
        let x = view(&table, dtype);
        let found = routed(&[call], || {
            read(match form {
                Form::Elements(axis) => x.gather(axis, ints(&at)),
                Form::Slices(axis) => x.select(axis, ints(&at)),
                Form::Points => x.gather_nd::<3, 2>(ints(&at)),
            })
        });
        assert!(found.values.iter().any(|value| value.is_nan()));
        Tolerance::EXACT.check_case(&found, &table.gather(form, &at, f64::NAN), form);
    }
}

fn an_index_out_of_range_writes_no_element() {
    let updates = [
        (IndexingUpdateOp::Add, Update::Add),
        (IndexingUpdateOp::Assign, Update::Assign),
        (IndexingUpdateOp::Mul, Update::Mul),
        (IndexingUpdateOp::Min, Update::Min),
        (IndexingUpdateOp::Max, Update::Max),
    ];
    let table = random(&[5, 6], -4.0, 4.0, F32, 3);
    for (form, [_, call], at) in forms() {
        let terms = random(&table.gather(form, &at, 0.0).shape, -2.0, 2.0, F32, 4);
        for (op, update) in updates {
            let (x, values) = (view(&table, F32), floats::<2>(&terms, F32));
            let found = routed(&[call], || {
                read(match form {
                    Form::Elements(axis) => x.scatter(axis, ints(&at), values, op),
                    Form::Slices(axis) => x.select_assign(axis, ints(&at), values, op),
                    Form::Points => x.scatter_nd::<3, 2>(ints(&at), values, op),
                })
            });
            let expected = table.scatter(form, &at, &terms, update);
            Tolerance::of_sum(F32, 4, 4.0).check_case(&found, &expected, (form, update));
        }
    }
}

fn ints_and_bools_are_checked_too() {
    let (table, at) = (list(&[7.0, 0.0, 0.0]), list(&[0.0, 3.0, -1.0, 1.0, 1.0]));
    let (x, at): (Tensor<1, Int>, Tensor<1, Int>) = (ints(&table), ints(&at));
    let picked = routed(&["select: jet"], || read(x.clone().select(0, at.clone())));
    assert_eq!(picked.values, [7.0, 0.0, 0.0, 0.0, 0.0]);
    let truths = at.clone().greater_scalar(-9);
    let marked = routed(&["scatter: jet"], || {
        read(x.bool().scatter(0, at, truths, IndexingUpdateOp::Add).int())
    });
    assert_eq!(marked.values, [1.0, 1.0, 0.0]);
}

fn a_scatter_leaves_other_holders_their_values() {
    let add = |x: Tensor<2>, terms| {
        x.select_assign(0, ints(&list(&[1.0, 0.0])), terms, IndexingUpdateOp::Add)
    };
    let table = Array::new(&[2, 2], [1.0, 2.0, 3.0, 4.0]);
    let [x, ones] = [&table, &table.map(|_| 1.0)].map(|array| floats::<2>(array, F32));
    let flat = x.clone().reshape([4]);
    assert_eq!(
        read(add(x.clone(), ones.clone())).values,
        [2.0, 3.0, 4.0, 5.0]
    );
    assert_eq!(read(add(x, ones.clone())).values, [2.0, 3.0, 4.0, 5.0]);
    assert_eq!(read(flat).values, table.values);

    let own = floats::<2>(&table, F32);
    assert_eq!(read(add(own.clone(), own)).values, [4.0, 6.0, 4.0, 6.0]);
    let expanded = floats::<2>(&Array::new(&[1, 2], [1.0, 2.0]), F32).expand([2, 2]);
    assert_eq!(read(add(expanded, ones)).values, [2.0, 3.0, 2.0, 3.0]);
}

fn every_term_of_a_repeated_point_counts() {
    let add = |table: Array, at: Array, terms: Array| {
        let (at, terms) = (ints::<3>(&at), floats::<2>(&terms, F32));
        read(floats::<1>(&table, F32).scatter_nd(at, terms, IndexingUpdateOp::Add)).values
    };
    let found = add(
        list(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        Array::new(&[2, 2, 1], [4.0, 0.0, 5.0, 2.0]),
        Array::new(&[2, 2], [10.0, 20.0, 30.0, 40.0]),
    );
    assert_eq!(found, [21.0, 2.0, 43.0, 4.0, 15.0, 36.0]);
    let ones = |shape: &[usize]| Array::from_fn(shape, |_| 1.0);
    assert_eq!(
        add(list(&[0.0; 2]), ones(&[30, 100, 1]), ones(&[30, 100])),
        [0.0, 3000.0]
    );
}

fn an_embedding_sums_its_gradient_in_f32(dtype: DType) {
    let weights = leaf::<2>(&random(&[3, 8], -1.0, 1.0, dtype, 5), dtype);
    let tokens = Array::from_fn(&[4, 1024], |_| 1.0);
    let found = routed(&["select: jet", "select_assign: jet"], || {
        let gradients = embedding(weights.clone(), ints(&tokens)).backward();
        read(weights.grad(&gradients).expect("a gradient"))
    });
    let expected = Array::from_fn(&[3, 8], |at| if at[0] == 1 { 4096.0 } else { 0.0 });
    Tolerance::EXACT.check(&found, &expected);
}

fn a_class_out_of_range_leaves_other_rows_their_gradients() {
    let x = random(&[3, 3], 0.1, 0.9, F32, 6);
    for (logits, smoothing) in [(true, None), (false, None), (true, Some(0.1))] {
        let step = |first: f64| {
            let config = CrossEntropyLossConfig::new().with_logits(logits);
            let module = config.with_smoothing(smoothing).init(&device());
            let input = leaf::<2>(&x, F32);
            let loss = module.forward(input.clone(), ints(&list(&[first, 1.0, 2.0])));
            let gradient = read(input.grad(&loss.backward()).expect("a gradient"));
            (read(loss).values[0], gradient.values[3..].to_vec())
        };
        let (loss, expected) = step(0.0);
        assert!(loss.is_finite());
        for class in [3.0, 7.0, -1.0, 1e9] {
            let (loss, others) = step(class);
            assert!(loss.is_nan(), "{logits} {smoothing:?} {class}: {loss}");
            assert_eq!(others, expected, "{logits} {smoothing:?} {class}");
        }
    }
}

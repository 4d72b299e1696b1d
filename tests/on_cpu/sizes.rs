//! Tensors that take several tiles, splits and pieces, in any view.

use burn::{
    nn::{LayerNormConfig, loss::CrossEntropyLossConfig},
    prelude::*,
    tensor::{
        DType::{self, F32},
        Slice, activation, module,
        ops::AttentionModuleOptions,
    },
};
use proptest::{prelude::*, sample::select};

use super::{
    compare::Tolerance,
    conv2d::{images, operands, options},
    harness::{FLOATS, by_kernels, device, property},
    tensors::{floats, ints, random, read, values},
};
use crate::{
    Jet,
    reference::{Array, Convolution, fold},
};

type Fused = burn_jet::Autodiff<Jet>;

trials! {
    arithmetic_takes_any_mix_of_views for FLOATS,
    reductions_take_any_view for [F32, DType::BF16, DType::F64],
    integer_reductions_are_exact_in_any_view,
    the_first_extreme_wins_across_splits,
    an_extreme_is_found_at_any_place_of_a_row,
    a_long_sum_keeps_its_digits,
    results_too_large_for_the_caches_are_stored_whole,
    softmax_takes_any_view_and_axis for [F32, DType::F16],
    cross_entropy_takes_rows_past_a_tile,
    matmul_takes_any_view for [F32, DType::F16, DType::F64],
    convolutions_take_several_pieces,
    attention_takes_several_parts,
    a_single_row_has_layer_norms_gradients,
}

/// How the tensor behind a view of three axes lies.
#[derive(Debug, Clone)]
struct View {
    order: Vec<usize>,
    /// For each axis, the elements left out before the first, and the step.
    slices: [(usize, isize); 3],
}

fn views() -> impl Strategy<Value = View> {
    let slice = || (0..2usize, select(vec![1isize, 1, 1, -1, 2]));
    (
        Just(vec![0, 1, 2]).prop_shuffle(),
        [slice(), slice(), slice()],
    )
        .prop_map(|(order, slices)| View { order, slices })
}

/// On both sides of a tile's lengths, with up to 150,000 elements.
fn shapes() -> impl Strategy<Value = [usize; 3]> {
    let len = || select(vec![1usize, 2, 3, 16, 17, 65, 130, 1025, 4100, 70_001]);
    [len(), len(), len()].prop_map(|mut shape| {
        while shape.iter().product::<usize>() > 150_000 {
            *shape.iter_mut().max().unwrap() /= 3;
        }
        shape
    })
}

impl View {
    /// `array`, as such a view of a larger tensor.
    fn of(&self, array: &Array, dtype: DType) -> Tensor<Jet, 3> {
        let ends = [0, 1, 2].map(|axis| {
            let (first, step) = self.slices[axis];
            first + (array.shape[axis] - 1) * step.unsigned_abs() + 1
        });
        let mut whole = Array::from_fn(&ends, |at| {
            let place = [0, 1, 2].map(|axis| {
                let (first, step) = self.slices[axis];
                let distance = at[axis].checked_sub(first)?;
                let is_taken = distance.is_multiple_of(step.unsigned_abs());
                is_taken.then(|| {
                    if step < 0 {
                        ends[axis] - 1 - at[axis]
                    } else {
                        distance / step as usize
                    }
                })
            });
            match place {
                [Some(a), Some(b), Some(c)] => array.at(&[a, b, c]),
                _ => 77.0,
            }
        });
        whole = whole.permute(&self.order);
        let back = [0, 1, 2].map(|axis| self.order.iter().position(|&own| own == axis).unwrap());
        let slices = self
            .slices
            .map(|(first, step)| Slice::new(first as isize, None, step));
        floats::<3>(&whole, dtype).permute(back).slice(slices)
    }
}

fn arithmetic_takes_any_mix_of_views(dtype: DType) {
    let case = (shapes(), [views(), views(), views()], any::<[bool; 3]>());
    property(30, case, |(shape, views, repeats)| {
        let small = [0, 1, 2].map(|axis| if repeats[axis] { 1 } else { shape[axis] });
        let arrays = [(shape, 1), (small, 2), (shape, 3)]
            .map(|(shape, seed)| random(&shape, 1.0, 2.0, dtype, seed));
        let [a, b, c] = [0, 1, 2].map(|place| views[place].of(&arrays[place], dtype));
        assert_eq!(read(c.clone()), arrays[2]);
        let product = arrays[0].zip(&arrays[1], |a, b| a * (b + 1.0).sqrt());
        let expected = product.zip(&arrays[2], |product, c| product / c + c);
        let actual = read(a * (b + 1).sqrt() / c.clone() + c);
        Tolerance::of_rounded_sum(dtype, dtype, 5, 4.0).check(&actual, &expected);
    });
}

fn reductions_take_any_view(dtype: DType) {
    property(30, (shapes(), views(), 0..3usize), |(shape, view, axis)| {
        let array = random(&shape, -1.0, 1.0, dtype, 1);
        let x = view.of(&array, dtype);
        for axes in [vec![axis], vec![axis, (axis + 1) % 3], vec![0, 1, 2]] {
            let len = axes.iter().map(|&axis| shape[axis]).product();
            let sums = by_kernels(&["sum"][..usize::from(len > 1)], || {
                read(x.clone().sum_dims(&axes))
            });
            Tolerance::of_sum(dtype, len, 1.0).check(&sums, &array.reduce(&axes, fold::sum));
            assert_eq!(
                read(x.clone().min_dims(&axes)),
                array.reduce(&axes, fold::min)
            );
        }
        let (largest, places) = x.max_dim_with_indices(axis);
        assert_eq!(read(largest), array.reduce(&[axis], fold::max));
        assert_eq!(read(places), array.reduce(&[axis], fold::argmax));
    });
}

fn integer_reductions_are_exact_in_any_view() {
    property(15, (shapes(), views(), 0..3usize), |(shape, view, axis)| {
        let array = random(&shape, -999.0, 999.0, DType::I32, 1);
        let x = view.of(&array, F32).int().flip([axis as isize]);
        assert_eq!(
            read(x.clone().sum_dim(axis)),
            array.reduce(&[axis], fold::sum)
        );
        let any = read(x.equal_elem(7).any_dim(axis));
        assert_eq!(any, array.reduce(&[axis], |row| row.contains(&7.0).into()));
    });
}

fn an_extreme_is_found_at_any_place_of_a_row() {
    const LEN: usize = 300;
    let places = Vec::from_iter((0..LEN).map(|place| place as f64));
    for extreme in [5.0, f64::NAN] {
        let array = Array::from_fn(&[LEN, LEN], |at| if at[1] >= at[0] { extreme } else { 1.0 });
        assert_eq!(values(floats::<2>(&array, F32).argmax(1)), places);
    }
}

fn the_first_extreme_wins_across_splits() {
    const LEN: usize = 200_000;
    for (shape, axis) in [([2, LEN], 1), ([LEN, 2], 0)] {
        for (extreme, usual) in [
            (5.0, 1.0),
            (f64::NAN, 1.0),
            (f64::NEG_INFINITY, f64::NEG_INFINITY),
        ] {
            let places = [70_000, 70_001, 199_999];
            let array = Array::from_fn(&shape, |at| {
                if places.contains(&at[axis]) {
                    extreme
                } else {
                    usual
                }
            });
            let first = if extreme == usual { 0.0 } else { 70_000.0 };
            assert_eq!(values(floats::<2>(&array, F32).argmax(axis)), [first; 2]);
        }
    }
}

fn a_long_sum_keeps_its_digits() {
    let x = floats::<2>(&Array::new(&[1, 1], [0.1]), F32);
    for (shape, axis) in [([1, 1 << 25], 1), ([1 << 21, 3], 0), ([1 << 15, 1024], 0)] {
        let mean = values(x.clone().expand(shape).mean_dim(axis))[0];
        assert!((mean - 0.1).abs() < 2e-7, "{shape:?}: {mean}");
    }
}

/// Rows of this length begin anywhere in a line of the cache.
fn results_too_large_for_the_caches_are_stored_whole() {
    const SIDE: usize = 2903;
    fn check(result: Tensor<Jet, 2>, expected: impl Fn(usize, usize) -> usize) {
        let ([_, columns], data) = (result.dims(), result.into_data().convert::<f32>());
        let mut found = data.as_slice::<f32>().unwrap().iter().enumerate();
        let wrong = found.find(|&(at, &x)| x != expected(at / columns, at % columns) as f32);
        assert_eq!(wrong, None);
    }
    let at = |row: usize, column: usize| row * SIDE + column;
    let data = Vec::from_iter((0..SIDE * SIDE).map(|at| at as f32));
    let x = Tensor::<Jet, 2>::from_data(TensorData::new(data, [SIDE, SIDE]), &device());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build();
    pool.unwrap().install(|| {
        let turned = || x.clone().transpose();
        check(x.clone() + 1, |i, j| at(i, j) + 1);
        check(x.clone().flip([1]) + 1, |i, j| at(i, SIDE - 1 - j) + 1);
        let first_row = x.clone().narrow(0, 0, 1);
        check(x.clone().flip([0]) - first_row, |i, _| at(SIDE - 1 - i, 0));
        check(x.clone().max_pair(turned()), |i, j| at(i, j).max(at(j, i)));
        check((x.clone() + 2).cast(DType::F64), |i, j| at(i, j) + 2);
        check(turned().reshape([1, SIDE * SIDE]), |_, j| {
            at(j % SIDE, j / SIDE)
        });
        let part = turned().narrow(1, 0, SIDE - 5);
        let assigned = x.clone().slice_assign([0..SIDE, 3..SIDE - 2], part);
        check(assigned, |i, j| match (3..SIDE - 2).contains(&j) {
            true => at(j - 3, i),
            false => at(i, j),
        });
    });
}

fn softmax_takes_any_view_and_axis(dtype: DType) {
    let check = |(shape, view, axis): ([usize; 3], View, usize)| {
        let array = random(&shape, -4.0, 4.0, dtype, 1);
        let x = view.of(&array, dtype);
        let actual = by_kernels(&["log_softmax"], || read(activation::log_softmax(x, axis)));
        Tolerance::of_sum(dtype, 4, 4.0).check(&actual, &array.log_softmax(axis));
    };
    property(25, (shapes(), views(), 0..3usize), check);
    for len in [65_536, 65_537] {
        let view = View {
            order: vec![0, 1, 2],
            slices: [(0, 1); 3],
        };
        check(([1, 2, len], view, 2));
    }
}

fn cross_entropy_takes_rows_past_a_tile() {
    for (rows, classes, is_turned) in [(3, 66_000, false), (300, 70, true), (2, 1500, true)] {
        let logits = random(&[rows, classes], -3.0, 3.0, F32, 1);
        let targets = Array::from_fn(&[rows], |at| {
            ((at[0] * 7919 + classes - 1) % classes) as f64
        });
        let x = match is_turned {
            true => floats::<2>(&logits.permute(&[1, 0]), F32).transpose(),
            false => floats::<2>(&logits, F32),
        };
        let x = Tensor::<Fused, 2>::from_inner(x).require_grad();
        let loss = CrossEntropyLossConfig::new().init(&x.device());
        let loss = loss.forward(x.clone(), Tensor::from_inner(ints(&targets, DType::I32)));
        let gradient = read(x.grad(&loss.backward()).unwrap());
        let hits = Array::from_fn(&logits.shape, |at| {
            (targets.values[at[0]] == at[1] as f64).into()
        });
        let expected = logits
            .softmax(1)
            .zip(&hits, |p, hit| (p - hit) / rows as f64);
        Tolerance::of(F32)
            .or_within(1e-9)
            .check(&gradient, &expected);
        let picked = logits
            .log_softmax(1)
            .zip(&hits, |log, hit| -log * hit / rows as f64);
        Tolerance::of_sum(F32, rows, 1.0).check(&read(loss), &picked.reduce_all(fold::sum));
    }
}

fn matmul_takes_any_view(dtype: DType) {
    let len = || select(vec![1usize, 2, 17, 40, 270]);
    let case = (
        [len(), len()],
        1..30usize,
        [1..3usize, 1..3],
        [views(), views()],
    );
    property(25, case, |([rows, columns], depth, batches, views)| {
        let a = random(&[batches[0], rows, depth], -1.0, 1.0, dtype, 1);
        let b = random(&[batches[1], depth, columns], -1.0, 1.0, dtype, 2);
        let expected = a.matmul(&b);
        let actual = read(views[0].of(&a, dtype).matmul(views[1].of(&b, dtype)));
        Tolerance::of_sum(dtype, depth, 1.0).check(&actual, &expected);
    });
}

fn convolutions_take_several_pieces() {
    let plain =
        |channels, filters, kernel| Convolution::plain([3, channels, 31, 29], filters, kernel);
    for sizes in [
        plain(6, 4, 1),
        Convolution {
            padding: [1, 1],
            ..plain(3, 5, 3)
        },
        Convolution {
            groups: 2,
            stride: [1, 2],
            dilation: [2, 1],
            ..plain(4, 6, 3)
        },
        Convolution {
            groups: 20,
            padding: [2, 1],
            stride: [2, 1],
            ..plain(20, 20, 3)
        },
    ] {
        let [input, weight, bias] = operands(&sizes, F32);
        let incoming = random(&sizes.output(), -1.0, 1.0, F32, 4);
        let [x, w] =
            [&input, &weight].map(|array| images::<Fused>(array, F32, false).require_grad());
        let b = Tensor::from_inner(floats(&bias, F32));
        let output = module::conv2d(x.clone(), w.clone(), Some(b), options(&sizes));
        let gradients = (output.clone() * images(&incoming, F32, true)).backward();
        let tolerance = |len| Tolerance::of_sum(F32, len, 1.0);
        tolerance(60).check(&read(output), &sizes.apply(&input, &weight, Some(&bias)));
        let [own, of_weights] = [x, w].map(|x| read(x.grad(&gradients).unwrap()));
        tolerance(60).check(&own, &sizes.input_gradient(&incoming, &weight, None));
        tolerance(3 * 31 * 29).check(&of_weights, &sizes.weight_gradient(&input, &incoming));
    }
}

fn attention_takes_several_parts() {
    // With equal scores, a query gets the mean of the values that it sees.
    for (queries, keys) in [(2100, 2100), (300, 16_500), (4200, 1500)] {
        let [query, key] =
            [queries, keys].map(|len| Tensor::<Jet, 4>::zeros([1, 1, len, 2], &Default::default()));
        let value = floats(&Array::from_fn(&[1, 1, keys, 1], |at| at[2] as f64), F32);
        let options = AttentionModuleOptions {
            is_causal: true,
            ..Default::default()
        };
        let actual = read(module::attention(query, key, value, None, None, options));
        let expected = Array::from_fn(&actual.shape, |at| {
            (at[2] + keys).saturating_sub(queries) as f64 / 2.0
        });
        Tolerance::of_sum(F32, 64, keys as f64).check(&actual, &expected);
    }
}

fn a_single_row_has_layer_norms_gradients() {
    let (norm, array) = (
        LayerNormConfig::new(8).init::<Fused>(&Default::default()),
        random(&[8], -1.0, 1.0, F32, 1),
    );
    let gradients = norm
        .forward(Tensor::from_inner(floats::<1>(&array, F32)))
        .backward();
    let gain = read(norm.gamma.grad(&gradients).unwrap());
    Tolerance::of_sum(F32, 8, 1.0).check(&gain, &array.normalised(0, 1e-5));
}

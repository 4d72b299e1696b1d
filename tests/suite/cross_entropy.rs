//! Cross-entropy, through burn's own module and through `ops::cross_entropy`.

use std::thread;

use burn::{
    backend::{Autodiff, NdArray},
    nn::loss::CrossEntropyLossConfig,
    prelude::*,
    tensor::{
        DType, IndexingUpdateOp,
        activation::{log_softmax, softmax},
        backend::AutodiffBackend,
    },
};
use burn_jet::{
    Config, Family,
    ops::{self, CrossEntropyOptions, Sum, Unreduced},
};

use super::{
    compare::Tolerance,
    harness::{FLOATS, assert_panics, by_kernels, calls_of, device, traced, without},
    tensors::{floats, ints, random, read, row, upload, values},
};
use crate::{
    Jet,
    reference::{self, Array, fold},
};

trials! {
    burns_module_never_computes_the_log_softmax,
    burns_smoothed_module_writes_no_matrix,
    what_only_resembles_smoothing_runs_as_written,
    autodiff_reaches_the_kernel_and_gives_the_gradient,
    one_element_of_each_row_is_picked_along_any_axis for FLOATS,
    a_log_softmax_that_is_kept_or_sent_away_is_still_right,
    near_misses_run_as_written,
    a_class_out_of_range_gives_nan_for_its_row,
    a_padding_token_may_lie_out_of_range,
    the_fused_loss_matches_burns_module,
    the_fused_loss_gives_each_row_and_their_sum for FLOATS,
    large_logits_keep_their_smoothed_loss,
    bad_arguments_panic,
}

const CLASSES: usize = 7;

fn inputs(dtype: DType) -> (Array, Array) {
    (
        random(&[20, CLASSES], -6.0, 6.0, dtype, 1),
        random(&[20], 0.0, CLASSES as f64, DType::I32, 2),
    )
}

/// Without and with padding tokens, and without and with class weights.
pub fn configurations(smoothing: Option<f32>) -> Vec<CrossEntropyLossConfig> {
    let weights = Vec::from_iter((0..CLASSES).map(|class| 0.5 + class as f32));
    let plain = CrossEntropyLossConfig::new().with_smoothing(smoothing);
    let padded = plain.clone().with_pad_tokens(Some(vec![1, 4]));
    let weighted =
        [&plain, &padded].map(|config| config.clone().with_weights(Some(weights.clone())));
    [[plain, padded], weighted].concat()
}

/// The options that mean what `config` does.
pub fn options<B: Backend>(config: &CrossEntropyLossConfig) -> CrossEntropyOptions<B> {
    let options = CrossEntropyOptions::default()
        .smoothing(config.smoothing.unwrap_or(0.0))
        .pad_tokens(config.pad_tokens.clone().unwrap_or_default());
    match config.init::<B>(&Default::default()).weights {
        Some(weights) => options.weights(weights),
        None => options,
    }
}

fn module_loss<B: Backend>(config: &CrossEntropyLossConfig, x: &Array, t: &Array) -> Array {
    let module = config.init::<B>(&Default::default());
    read(module.forward(upload(x, DType::F32), upload(t, DType::I32)))
}

/// The result of `action`, which must be one cross-entropy kernel, and reductions.
#[track_caller]
fn fused<T>(action: impl FnOnce() -> T) -> T {
    let (result, calls) = traced(|| without(Family::Softmax, action));
    let fused = calls
        .iter()
        .filter(|call| call.starts_with("cross_entropy: jet"));
    assert_eq!(fused.count(), 1, "{calls:?}");
    result
}

fn burns_module_never_computes_the_log_softmax() {
    let (x, t) = inputs(DType::F32);
    for config in configurations(None) {
        let actual = fused(|| module_loss::<Jet>(&config, &x, &t));
        Tolerance::of(DType::F32).check_case(
            &actual,
            &module_loss::<NdArray>(&config, &x, &t),
            &config,
        );
    }
}

fn burns_smoothed_module_writes_no_matrix() {
    let (x, t) = inputs(DType::F32);
    for config in [0.2, 1e-3, 0.9].map(Some).map(configurations).concat() {
        let loss = || module_loss::<Jet>(&config, &x, &t);
        let (actual, calls) = calls_of(|family| family == Family::Index, || fused(loss));
        assert!(
            calls.iter().all(|call| call.starts_with("gather")),
            "{calls:?}"
        );
        let expected = Array::new(&[1], [mean_loss(&config, &x, &t)]);
        Tolerance::of(DType::F32).check_case(&actual, &expected, &config);
    }
}

fn what_only_resembles_smoothing_runs_as_written() {
    fn results<B: AutodiffBackend>() -> Vec<Array> {
        type Matrix<B> = Tensor<B, 2>;
        type Chain<B> = fn(Matrix<B>, Matrix<B>) -> Matrix<B>;
        fn smooth<B: Backend>(hot: Matrix<B>) -> Matrix<B> {
            hot * 0.5 + 0.125
        }
        fn mask<B: Backend>(shape: [usize; 2]) -> Tensor<B, 2, Bool> {
            upload::<B, 2, Float>(&random(&shape, 0.0, 1.0, DType::F32, 7), DType::F32)
                .greater_elem(0.5)
        }
        // Each takes the logits and their one-hot targets. The first three are the loss.
        let chains: [Chain<B>; 13] = [
            |x, hot| {
                (log_softmax(x, 1) * smooth(hot))
                    .mask_fill(mask([4, 1]), 0)
                    .sum_dim(1)
            },
            |x, hot| (log_softmax(x, 1) * smooth(hot) * mask([1, 4]).float()).sum_dim(1),
            |x, hot| {
                let (log_p, targets) = (log_softmax(x, 1), smooth(hot));
                (log_p.clone() * targets.clone()).sum_dim(1) + log_p + targets
            },
            |x, hot| (log_softmax(x, 0) * smooth(hot)).sum_dim(1),
            |x, hot| (log_softmax(x, 1) * smooth(hot)).sum_dim(0),
            |x, hot| (log_softmax(x, 1) * (hot * 0.5 + 0.126)).sum_dim(1),
            |x, hot| (log_softmax(x, 1) * (hot * 1.5 + -0.125)).sum_dim(1),
            |x, hot| {
                (log_softmax(x, 1) * smooth(hot))
                    .mask_fill(mask([4, 1]), 1)
                    .sum_dim(1)
            },
            |x, hot| {
                (log_softmax(x, 1) * smooth(hot))
                    .mask_fill(mask([4, 4]), 0)
                    .sum_dim(1)
            },
            |x, hot| (log_softmax(x, 1) * smooth(hot) * mask([4, 1]).float()).sum_dim(1),
            |x, hot| (log_softmax(x.clone(), 1) * smooth(hot) * x.mean_dim(0)).sum_dim(1),
            |x, hot| (log_softmax(x.narrow(0, 0, 1), 1) * smooth(hot)).sum_dim(1),
            |x, hot| (log_softmax(x, 1) * smooth(hot * 2)).sum().unsqueeze(),
        ];
        let of = |chain: Chain<B>| {
            let x = upload::<B, 2, Float>(&random(&[4, 4], -2.0, 2.0, DType::F32, 5), DType::F32);
            let (x, device) = (x.require_grad(), Default::default());
            let classes = upload(&Array::new(&[4, 1], [2.0, 0.0, 2.0, 3.0]), DType::I32);
            let (zeros, ones) = (
                Matrix::<B>::zeros([4, 4], &device),
                Matrix::ones([4, 1], &device),
            );
            let output = chain(
                x.clone(),
                zeros.scatter(1, classes, ones, IndexingUpdateOp::Add),
            );
            let gradients = output.clone().square().sum().backward();
            [read(output), read(x.grad(&gradients).unwrap())]
        };
        chains.into_iter().flat_map(of).collect()
    }
    let expected = results::<Autodiff<NdArray>>();
    for actual in [
        results::<burn_jet::Autodiff<Jet>>(),
        results::<Autodiff<Jet>>(),
    ] {
        for (case, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            Tolerance::of_sum(DType::F32, 16, 8.0).check_case(actual, expected, case / 2);
        }
    }
}

fn autodiff_reaches_the_kernel_and_gives_the_gradient() {
    let (x, t) = inputs(DType::F32);
    for config in configurations(None) {
        let leaf = upload::<Autodiff<Jet>, 2, Float>(&x, DType::F32).require_grad();
        let loss = || {
            config
                .init(&device())
                .forward(leaf.clone() * 1, upload(&t, DType::I32))
        };
        Tolerance::of(DType::F32).check(
            &fused(|| read(loss())),
            &module_loss::<NdArray>(&config, &x, &t),
        );
        let expected = x.slopes(|x| mean_loss(&config, x, &t));
        let gradient = read(leaf.grad(&loss().backward()).unwrap());
        Tolerance::of_sum(DType::F32, 1, 1.0).check_case(&gradient, &expected, &config);
    }
}

/// What burn's module computes, as f64 loops.
pub fn mean_loss(config: &CrossEntropyLossConfig, x: &Array, t: &Array) -> f64 {
    let weights = config.weights.clone().unwrap_or(vec![1.0; x.shape[1]]);
    let weights = Array::new(&[1, x.shape[1]], weights.into_iter().map(f64::from));
    let targets = Array::new(&[x.shape[0], 1], t.values.clone());
    let smoothing = config.smoothing.map_or(0.0, f64::from);
    let pads = config.pad_tokens.clone().unwrap_or_default();
    let losses = reference::cross_entropy(x, 1, &targets, &weights, smoothing).zip(
        &targets,
        |loss, class| {
            if pads.contains(&(class as usize)) {
                0.0
            } else {
                loss
            }
        },
    );
    let weight = |class: f64| weights.values.get(class as usize).copied();
    let missing = if config.weights.is_some() { 0.0 } else { 1.0 };
    fold::sum(&losses.values) / fold::sum(&t.map(|class| weight(class).unwrap_or(missing)).values)
}

fn one_element_of_each_row_is_picked_along_any_axis(dtype: DType) {
    let logits = random(&[3, 21, 16], -6.0, 6.0, dtype, 3);
    for (axis, index_dtype) in [(0, DType::I32), (1, DType::I32), (2, DType::U32)] {
        let mut shape = logits.shape.clone();
        shape[axis] = 1;
        let targets = random(&shape, 0.0, logits.shape[axis] as f64, DType::I32, 4);
        let actual = by_kernels(&["cross_entropy"], || {
            read(
                log_softmax(floats::<3>(&logits, dtype), axis)
                    .gather(axis, ints(&targets, index_dtype)),
            )
        });
        let ones = Array::new(&[1; 3], [1.0]);
        let expected =
            reference::cross_entropy(&logits, axis, &targets, &ones, 0.0).map(|loss| -loss);
        Tolerance::of_sum(dtype, 1, 1.0).check_case(&actual, &expected, axis);
    }
}

fn a_log_softmax_that_is_kept_or_sent_away_is_still_right() {
    let (x, t) = inputs(DType::F32);
    let t = Array::new(&[20, 1], t.values);
    let log_p = log_softmax(floats::<2>(&x, DType::F32), 1);
    let (sent, targets) = (log_p.clone(), ints(&t, DType::I32));
    let picked = thread::spawn(|| read(sent.gather(1, targets)))
        .join()
        .unwrap();
    let expected = x.log_softmax(1);
    let tolerance = Tolerance::of_sum(DType::F32, 1, 1.0);
    let at_target = |at: &[usize]| expected.at(&[at[0], t.at(at) as usize]);
    tolerance.check(&picked, &Array::from_fn(&[20, 1], at_target));
    tolerance.check(&read(log_p), &expected);
}

fn resemblances<B: Backend>() -> Vec<Array> {
    let x = upload::<B, 2, Float>(&random(&[6, 6], -2.0, 2.0, DType::F32, 5), DType::F32);
    let indices = |shape: [usize; 2]| {
        upload::<B, 2, Int>(&random(&shape, 0.0, 6.0, DType::I32, 6), DType::I32)
    };
    vec![
        read(log_softmax(x.clone(), 0).gather(1, indices([6, 1]))),
        read(log_softmax(x.clone(), 1).gather(0, indices([1, 6]))),
        read(log_softmax(x.clone(), 1).gather(1, indices([6, 2]))),
        read((log_softmax(x.clone(), 1) * 2).gather(1, indices([6, 1]))),
        read(softmax(x, 1).gather(1, indices([6, 1]))),
    ]
}

fn near_misses_run_as_written() {
    let ours = without(Family::Loss, resemblances::<Jet>);
    for (case, (actual, expected)) in ours.iter().zip(resemblances::<NdArray>()).enumerate() {
        Tolerance::of_sum(DType::F32, 1, 1.0).check_case(actual, &expected, case);
    }
}

fn a_class_out_of_range_gives_nan_for_its_row() {
    let x = Array::new(&[4, CLASSES], [0.0; 4 * CLASSES]);
    let t = Array::new(&[4], [2.0, CLASSES as f64, -100.0, 2e9]);
    let right = (CLASSES as f64).ln();
    let expected = Array::new(&[4], [right, f64::NAN, f64::NAN, f64::NAN]);
    for smoothing in [0.0, 0.5] {
        let options = CrossEntropyOptions::default()
            .smoothing(smoothing)
            .reduction(Unreduced);
        let rows = ops::cross_entropy(floats(&x, DType::F32), ints(&t, DType::I32), options);
        Tolerance::of(DType::F32).check(&read(rows), &expected);
    }
    for config in [configurations(None), configurations(Some(0.2))].concat() {
        assert!(
            module_loss::<Jet>(&config, &x, &t).values[0].is_nan(),
            "{config:?}"
        );
    }
    let leaf = upload::<Autodiff<Jet>, 2, Float>(&x, DType::F32).require_grad();
    let loss = CrossEntropyLossConfig::new()
        .init(&device())
        .forward(leaf.clone(), upload(&t, DType::I32));
    let spoilt = read(leaf.grad(&loss.backward()).unwrap()).reduce(&[1], fold::sum);
    assert_eq!(
        spoilt.map(|sum| sum.is_nan().into()).values,
        [0.0, 1.0, 1.0, 1.0]
    );
}

fn a_padding_token_may_lie_out_of_range() {
    let (x, mut t) = inputs(DType::F32);
    t.values[3] = 1e9;
    for config in [configurations(None), configurations(Some(0.2))].concat() {
        let config = config.with_pad_tokens(Some(vec![1_000_000_000]));
        let expected = Array::new(&[1], [mean_loss(&config, &x, &t)]);
        let leaf = upload::<Autodiff<Jet>, 2, Float>(&x, DType::F32).require_grad();
        let loss = config
            .init(&device())
            .forward(leaf.clone(), upload(&t, DType::I32));
        Tolerance::of(DType::F32).check_case(&read(loss), &expected, &config);
        let ours = ops::cross_entropy(
            floats(&x, DType::F32),
            ints(&t, DType::I32),
            options(&config),
        );
        Tolerance::of(DType::F32).check_case(&read(ours), &expected, &config);
    }
}

fn the_fused_loss_matches_burns_module() {
    let (x, t) = inputs(DType::F32);
    for config in [configurations(None), configurations(Some(0.2))].concat() {
        let loss = || {
            read(ops::cross_entropy(
                floats(&x, DType::F32),
                ints(&t, DType::I32),
                options(&config),
            ))
        };
        let expected = module_loss::<NdArray>(&config, &x, &t);
        Config::default().install();
        Tolerance::of(DType::F32).check_case(&fused(loss), &expected, &config);
        Config::default().disable(Family::Loss).install();
        Tolerance::of(DType::F32).check_case(&without(Family::Loss, loss), &expected, &config);
    }
}

fn the_fused_loss_gives_each_row_and_their_sum(dtype: DType) {
    let (x, t) = (
        random(&[5, 1003], -6.0, 6.0, dtype, 7),
        random(&[5, 1], 0.0, 1003.0, DType::I32, 8),
    );
    let weights = random(&[1, 1003], 0.5, 2.0, dtype, 9);
    let options = || {
        CrossEntropyOptions::default()
            .smoothing(0.125)
            .weights(row(&weights.values, dtype))
    };
    let (logits, targets) = (
        floats::<2>(&x, dtype),
        ints::<2>(&t, DType::I32).reshape([5]),
    );
    let expected = Array::new(
        &[5],
        reference::cross_entropy(&x, 1, &t, &weights, 0.125).values,
    );
    let tolerance = Tolerance::of(dtype);
    let rows = ops::cross_entropy(
        logits.clone(),
        targets.clone(),
        options().reduction(Unreduced),
    );
    tolerance.check(&read(rows), &expected);
    let sum = ops::cross_entropy(logits, targets, options().reduction(Sum));
    tolerance.check(&read(sum), &expected.reduce_all(fold::sum));
}

fn large_logits_keep_their_smoothed_loss() {
    let logits = row(&[-1e7; 3], DType::F32).reshape([1, 3]);
    let targets = ints(&Array::new(&[1], [1.0]), DType::I32);
    let loss = ops::cross_entropy(
        logits,
        targets,
        CrossEntropyOptions::default().smoothing(0.5),
    );
    Tolerance::of(DType::F32).check(&read(loss), &Array::new(&[1], [3f64.ln()]));
}

fn bad_arguments_panic() {
    let logits = || row(&[0.0; 6], DType::F32).reshape([2, 3]);
    let targets = |rows: usize| ints::<1>(&Array::new(&[rows], vec![0.0; rows]), DType::I32);
    let options = CrossEntropyOptions::<Jet>::default;
    let weighted = |weights| ops::cross_entropy(logits(), targets(2), options().weights(weights));
    assert_panics(&["[2, 3]", "[5]"], || {
        ops::cross_entropy(logits(), targets(5), options())
    });
    assert_panics(&["[2, 3]", "[2]"], || weighted(row(&[1.0; 2], DType::F32)));
    assert_panics(&["f32 and f16"], || weighted(row(&[1.0; 3], DType::F16)));
    assert_panics(&["smoothing", "1.5"], || options().smoothing(1.5));
    assert!(values(weighted(row(&[1.0; 3], DType::F32)))[0] > 1.0);
}

//! Cross-entropy, through burn's own module and through `ops::cross_entropy`.

use std::thread;

use burn::{
    nn::loss::CrossEntropyLossConfig,
    tensor::{DType, backend::AutodiffBackend, module::linear},
};
use burn_jet::ops::{self, CrossEntropyOptions, JetBackend, Sum};

use super::{Balanced, F32, Fused, Split, classified, gradient, leaf, tolerance, with_steps};
use crate::{
    reference::Array,
    suite::{
        cross_entropy::{configurations, mean_loss, options},
        harness::{device, traced},
        tensors::{read, upload},
    },
};

trials! {
    cross_entropy_is_one_step_in_every_configuration,
    the_fused_cross_entropy_is_one_step_under_either_autodiff,
    the_bias_of_the_last_layer_is_added_on_load,
    a_class_out_of_range_spoils_the_gradient_of_its_row,
    class_weights_are_checked_in_a_backward_pass_on_another_thread,
}

const CROSS_ENTROPY: [&str; 2] = ["cross_entropy", "cross_entropy_backward"];

fn cross_entropy_is_one_step_in_every_configuration() {
    fn of<B: AutodiffBackend>(config: &CrossEntropyLossConfig, x: &Array, t: &Array) -> Array {
        gradient::<B, 2, 1>(x, F32, |x| {
            config
                .init(&Default::default())
                .forward(x * 1, upload(t, DType::I32))
        })
    }
    let (x, t) = classified();
    for config in [None, Some(0.2)].map(configurations).concat() {
        let expected = x.slopes(|x| mean_loss(&config, x, &t));
        for of in [of::<Fused>, of::<Balanced>] {
            let actual = with_steps(&CROSS_ENTROPY, || of(&config, &x, &t));
            tolerance(F32).check_case(&actual, &expected, &config);
        }
    }
}

fn the_fused_cross_entropy_is_one_step_under_either_autodiff() {
    fn of<B: AutodiffBackend + JetBackend>(
        config: &CrossEntropyLossConfig,
        x: &Array,
        t: &Array,
    ) -> Array {
        gradient::<B, 2, 1>(x, F32, |x| {
            ops::cross_entropy(x, upload(t, DType::I32), options(config))
        })
    }
    let (x, mut t) = classified();
    t.values[5] = 1e9;
    for config in [configurations(None), configurations(Some(0.2))].concat() {
        let config = config.with_pad_tokens(Some(vec![1, 1_000_000_000]));
        let expected = x.slopes(|x| mean_loss(&config, x, &t));
        for of in [of::<Fused>, of::<Split>] {
            let actual = with_steps(&CROSS_ENTROPY, || of(&config, &x, &t));
            tolerance(F32).check_case(&actual, &expected, &config);
        }
    }
}

fn a_class_out_of_range_spoils_the_gradient_of_its_row() {
    let x = Array::new(&[4, 7], [0.0; 28]);
    let t = Array::new(&[4], [6.0, 7.0, -100.0, 2e9]);
    for config in configurations(None) {
        let config = config.with_pad_tokens(Some(vec![2_000_000_000]));
        let actual = gradient::<Fused, 2, 1>(&x, F32, |x| {
            let loss = config.init(&device()).forward(x, upload(&t, DType::I32));
            assert!(read(loss.clone()).values[0].is_nan(), "{config:?}");
            loss
        });
        // Such a class has weight 0, which leaves its row as it does a padded one.
        let rows = &actual.values[7..21];
        match config.weights {
            None => assert!(rows.iter().all(|x| x.is_nan()), "{config:?}"),
            Some(_) => assert_eq!(rows, [0.0; 14], "{config:?}"),
        }
        assert!(
            actual.values[0] > 0.0 && actual.values[6] < 0.0,
            "{config:?}"
        );
        assert_eq!(actual.values[21..], [0.0; 7], "{config:?}");
    }
}

fn class_weights_are_checked_in_a_backward_pass_on_another_thread() {
    let x = leaf::<Fused, 2>(&Array::new(&[2, 2], [0.0; 4]), F32);
    let options = CrossEntropyOptions::default()
        .weights(upload(&Array::new(&[2], [1.0, 4.0]), F32))
        .pad_tokens([1_000_000_000])
        .reduction(Sum);
    let targets = upload(&Array::new(&[2], [1.0, 1e9]), DType::I32);
    let loss = ops::cross_entropy(x.clone(), targets, options);
    let backward = thread::spawn(move || read(x.grad(&loss.backward()).unwrap()));
    assert_eq!(backward.join().unwrap().values, [2.0, -2.0, 0.0, 0.0]);
}

fn the_bias_of_the_last_layer_is_added_on_load() {
    let ((x, t), config) = (classified(), CrossEntropyLossConfig::new());
    let identity = Array::from_fn(&[7, 7], |at| f64::from(at[0] == at[1]));
    let bias = Array::from_fn(&[7], |at| at[0] as f64 / 4.0);
    // Eighths, which a matmul in TF32 keeps too.
    let x = x.map(|x| (x * 8.0).round() / 8.0);
    let (actual, calls) = traced(|| {
        gradient::<Fused, 1, 1>(&bias, F32, |bias| {
            let targets = upload(&t, DType::I32);
            let logits = linear::<Fused, 2>(leaf(&x, F32), leaf(&identity, F32), Some(bias));
            config.init(&device()).forward(logits, targets)
        })
    });
    let logits = |bias: &Array| Array::from_fn(&x.shape, |at| x.at(at) + bias.values[at[1]]);
    tolerance(F32).check(
        &actual,
        &bias.slopes(|bias| mean_loss(&config, &logits(bias), &t)),
    );
    let forward = |call: &&String| call.starts_with("cross_entropy:");
    assert!(
        calls
            .iter()
            .find(forward)
            .unwrap()
            .ends_with("1 operation on load"),
        "{calls:?}"
    );
}

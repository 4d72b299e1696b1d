//! `module::attention`.

use burn::tensor::{DType, DType::*, module::attention, ops::AttentionModuleOptions};
use burn_jet_plugin::Config;

use super::{
    compare::Tolerance,
    harness::{FLOATS, assert_panics, device_limits, routed},
    tensors::{floats, ints, random, read},
};
use crate::reference::Array;

trials! {
    every_option_follows_the_formula for FLOATS,
    a_few_queries_go_to_burn_unless_we_have_tensor_cores,
    a_softcap_of_zero_is_named,
}

const DEPTH: usize = 16;

/// Attention as burn and as the formula give it. Every fifth query sees nothing through the mask.
fn both(
    [queries, keys]: [usize; 2],
    dtype: DType,
    options: AttentionModuleOptions,
    has_tensors: bool,
) -> [Array; 2] {
    let sizes = [[queries, DEPTH], [keys, DEPTH], [keys, 9], [queries, keys]];
    let [q, k, v, bias] =
        [0, 1, 2, 3].map(|at| random(&[[2, 3], sizes[at]].concat(), -1.0, 1.0, dtype, at as u64));
    let hides = |at: &[usize]| has_tensors && (at[2] % 5 == 4 || (at[2] + at[3]) % 3 == 1);
    let mask = Array::from_fn(&bias.shape, |at| hides(at).into());
    let found = attention(
        floats::<4>(&q.permute(&[0, 2, 1, 3]), dtype).swap_dims(1, 2),
        floats(&k, dtype),
        floats(&v, dtype),
        has_tensors.then(|| ints(&mask).bool()),
        has_tensors.then(|| floats(&bias, dtype)),
        options,
    );

    let products = q.matmul(&k.permute(&[0, 1, 3, 2]));
    let scores = Array::from_fn(&products.shape, |at| {
        let score = products.at(at) * options.scale.unwrap_or((DEPTH as f64).sqrt().recip());
        let score = options
            .softcap
            .map_or(score, |cap| cap * (score / cap).tanh());
        match hides(at) || options.is_causal && at[3] + queries > at[2] + keys {
            true => f64::NEG_INFINITY,
            false => score + f64::from(has_tensors) * bias.at(at),
        }
    });
    let weights = scores.softmax(3).map(|x| if x.is_nan() { 0.0 } else { x });
    [read(found), weights.matmul(&v)]
}

fn every_option_follows_the_formula(dtype: DType) {
    Config::default().strict(true).tf32(false).install();
    let options = |scale, softcap, is_causal| AttentionModuleOptions {
        scale,
        softcap,
        is_causal,
    };
    for case @ (options, has_tensors) in [
        (options(None, None, false), false),
        (options(Some(0.5), None, true), false),
        (options(None, Some(0.7), true), true),
    ] {
        let [found, expected] = routed(&["attention: jet"], || {
            both([37, 50], dtype, options, has_tensors)
        });
        Tolerance::of_rounded_sum(dtype, dtype, 50, 1.0).check_case(&found, &expected, case);
    }
}

fn a_few_queries_go_to_burn_unless_we_have_tensor_cores() {
    let route = match device_limits().tensor_cores {
        true => "attention: jet: mma",
        false => "attention: burn: ours is not known to be faster",
    };
    let [found, expected] = routed(&[route], || both([1, 50], F32, Default::default(), false));
    Tolerance::of_rounded_sum(F32, F16, 4, 1.0).check(&found, &expected);
}

fn a_softcap_of_zero_is_named() {
    let options = AttentionModuleOptions {
        softcap: Some(0.0),
        ..Default::default()
    };
    assert_panics(&["softcap", "positive"], || {
        both([20, 20], F32, options, false)
    });
}

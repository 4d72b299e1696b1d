//! Unchanged models reach attention's kernel, and mean what they meant.

use burn::{
    backend::{Autodiff, NdArray},
    module::{ModuleMapper, Param},
    nn::attention::{
        CrossAttentionConfig, MhaInput, MultiHeadAttentionConfig, generate_autoregressive_mask,
    },
    prelude::*,
    tensor::{
        DType, Distribution, activation::softmax, backend::AutodiffBackend, module::attention,
        ops::AttentionModuleOptions,
    },
};
use burn_jet::{Config, Family};

use crate::{
    Jet,
    reference::Array,
    suite::{
        compare::Tolerance,
        harness::{
            Skippable, allocated, assert_panics, calls_of, device, layout_calls, limits, without,
        },
        tensors::{random, read, upload},
    },
};

trials! {
    a_call_with_every_option_is_one_kernel_each_way,
    burns_modules_never_store_their_weights,
    dropout_draws_evenly_and_independently,
    weights_that_are_used_are_right_and_have_gradients,
    a_chain_by_hand_is_one_kernel,
    grouped_heads_are_read_in_place,
    grouped_heads_are_right_for_any_other_use,
    a_chain_that_only_resembles_it_means_what_it_says,
    a_query_that_sees_nothing_gets_its_formulas_result,
    a_training_step_keeps_memory_in_proportion_to_the_length,
    gradients_repeat_bit_for_bit,
    a_call_in_16_bits_agrees_on_any_view,
    scores_of_any_size_give_their_softmax,
    a_growing_cache_is_right_at_each_length,
    a_length_of_65536_trains,
    operands_that_do_not_fit_panic_at_the_call,
}

const F32: DType = DType::F32;
const F16: DType = DType::F16;
type Fused = burn_jet::Autodiff<Jet>;
type Reference = Autodiff<NdArray>;

fn tensor<B: Backend, const D: usize>(shape: [usize; D], seed: u64) -> Tensor<B, D> {
    upload(&random(&shape, -1.0, 1.0, F32, seed), F32)
}

/// Queries, keys and values, of which the last two are shared by both heads.
fn operands<B: Backend>() -> [Tensor<B, 4>; 3] {
    [([2, 2, 19, 8], 1), ([2, 1, 23, 8], 2), ([2, 1, 23, 12], 3)]
        .map(|(shape, seed)| tensor(shape, seed).require_grad())
}

fn mask<B: Backend, const D: usize>(shape: [usize; D]) -> Tensor<B, D, Bool> {
    tensor::<B, D>(shape, 4).greater_elem(0.5)
}

/// `output`, and then the gradient of each of the `inputs`.
fn with_gradients<B: AutodiffBackend, const D: usize, const E: usize>(
    output: Tensor<B, D>,
    inputs: &[Tensor<B, E>],
) -> Vec<Array> {
    let gradients = (output.clone() * tensor(output.dims(), 5)).sum().backward();
    let of_inputs = inputs
        .iter()
        .map(|input| read(input.grad(&gradients).unwrap()));
    [read(output)].into_iter().chain(of_inputs).collect()
}

/// The results of `action`, which must be near those `expected`, by these kernels of attention and softmax.
#[track_caller]
fn check(kernels: &[&str], action: impl FnOnce() -> Vec<Array>, expected: Vec<Array>) {
    let (actual, calls) = calls_of(
        |family| matches!(family, Family::Attention | Family::Softmax),
        action,
    );
    let names = calls
        .iter()
        .map(|call| call.split_once(": jet").map_or(&call[..], |(name, _)| name));
    assert_eq!(Vec::from_iter(names), kernels, "{calls:?}");
    assert!(
        !calls.iter().any(|call| call.contains("by parts")),
        "{calls:?}"
    );
    assert_eq!(actual.len(), expected.len());
    for (case, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        Tolerance::of_rounded_sum(F32, DType::F16, 24, 1.0).check_case(actual, expected, case);
    }
}

const BOTH: [&str; 2] = ["attention", "attention_backward"];

fn called<B: AutodiffBackend>() -> Vec<Array> {
    let ([q, k, v], bias) = (
        operands::<B>(),
        tensor::<B, 4>([1, 2, 19, 23], 6).require_grad(),
    );
    let options = AttentionModuleOptions {
        scale: Some(0.7),
        softcap: Some(2.0),
        is_causal: true,
    };
    let hidden = Some(mask([2, 1, 19, 23]).expand([2, 2, 19, 23]));
    let (keys, values) = (
        k.clone().expand([2, 2, 23, 8]),
        v.clone().expand([2, 2, 23, 12]),
    );
    let spread = Some(bias.clone().expand([2, 2, 19, 23]));
    with_gradients(
        attention(q.clone(), keys, values, hidden, spread, options),
        &[q, k, v, bias],
    )
}

fn a_call_with_every_option_is_one_kernel_each_way() {
    check(&BOTH, called::<Fused>, called::<Reference>());
    Config::default().disable(Family::Attention).install();
    let actual = without(Family::Attention, called::<Fused>);
    check(&[], || actual, called::<Reference>());
}

/// Gives each parameter values that follow from its place.
struct Seeded(u64);

impl<B: Backend> ModuleMapper<B> for Seeded {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        self.0 += 1;
        param.map(|own| tensor::<B, D>(own.dims(), self.0) / 3)
    }
}

/// Self-attention under both masks and then cross-attention, and the first's weights.
fn modules<B: Backend>(x: Tensor<B, 3>, dropout: f64) -> (Tensor<B, 3>, Tensor<B, 4>) {
    let device = x.device();
    let own = MultiHeadAttentionConfig::new(16, 2)
        .with_dropout(dropout)
        .init(&device)
        .map(&mut Seeded(10));
    let cross = CrossAttentionConfig::new(16, 16, 4, 2, 4)
        .with_dropout(dropout)
        .init(&device)
        .map(&mut Seeded(20));
    let input = MhaInput::self_attn(x.clone()).mask_pad(mask([2, 20]));
    let first = own.forward(input.mask_attn(generate_autoregressive_mask(2, 20, &device)));
    (
        cross.forward(first.context, x, Some(mask([2, 20]))),
        first.weights,
    )
}

fn burns_modules_never_store_their_weights() {
    fn infer<B: Backend>() -> Vec<Array> {
        vec![read(modules::<B>(tensor([2, 20, 16], 7), 0.0).0)]
    }
    fn train<B: AutodiffBackend>(dropout: f64) -> Vec<Array> {
        let x = tensor::<B, 3>([2, 20, 16], 7).require_grad();
        let (output, _weights) = modules(x.clone(), dropout);
        with_gradients(output, &[x])
    }
    let twice = [BOTH[0], BOTH[0], BOTH[1], BOTH[1]];
    check(&twice[..2], infer::<Jet>, infer::<NdArray>());
    check(&twice, || train::<Fused>(0.0), train::<Reference>(0.0));

    // The same seed drops the same scores, with the kernel and without.
    let dropped = || {
        Jet::seed(&device(), 1);
        train::<Fused>(0.25)
    };
    Config::default().disable(Family::Attention).install();
    let expected = dropped();
    Config::default().install();
    let is_drawn = |call: &String| call.starts_with("bernoulli");
    let (_, calls) = calls_of(
        |family| family == Family::Elementwise,
        || check(&twice, dropped, expected),
    );
    assert!(!calls.iter().any(is_drawn), "{calls:?}");
}

/// Each difference is within five of its standard deviations.
fn dropout_draws_evenly_and_independently() {
    const SHAPE: [usize; 4] = [2, 3, 150, 256];
    for keep in [0.1, 0.5, 0.9] {
        let draw = || Tensor::<Jet, 4>::random(SHAPE, Distribution::Bernoulli(keep), &device());
        Jet::seed(&device(), 7);
        let (first, next) = (read(draw()), read(draw()));
        Jet::seed(&device(), 7);
        assert_eq!(read(draw()), first);
        assert!(first.values.iter().all(|value| [0.0, 1.0].contains(value)));

        let [first, next] =
            [first, next].map(|own| own.map(|x| (x - keep) / (keep - keep * keep).sqrt()).values);
        let is_near_zero =
            |terms: &[f64]| terms.iter().sum::<f64>().abs() < 5.0 * (terms.len() as f64).sqrt();
        let products =
            |others: &[f64]| Vec::from_iter(first.iter().zip(others).map(|(a, b)| a * b));
        assert!(is_near_zero(&first) && is_near_zero(&products(&next)));
        assert!(first.chunks(SHAPE[3]).all(is_near_zero));
        for lag in (1..=17).chain([255, 256, 257, 512, 4096, 150 * 256, 65536]) {
            assert!(
                is_near_zero(&products(&first[lag..])),
                "{keep} at a lag of {lag}"
            );
        }
    }
}

fn weights_that_are_used_are_right_and_have_gradients() {
    fn infer<B: Backend>() -> Vec<Array> {
        let (output, weights) = modules::<B>(tensor([2, 20, 16], 7), 0.0);
        vec![read(output), read(weights)]
    }
    fn train<B: AutodiffBackend>() -> Vec<Array> {
        let x = tensor::<B, 3>([2, 20, 16], 7).require_grad();
        let (output, weights) = modules(x.clone(), 0.0);
        with_gradients(output + weights.square().sum().unsqueeze() / 10, &[x])
    }
    check(
        &["softmax", "attention", "attention"],
        infer::<Jet>,
        infer::<NdArray>(),
    );
    let kernels = [
        "softmax",
        "softmax_backward",
        BOTH[0],
        BOTH[0],
        BOTH[1],
        BOTH[1],
    ];
    check(&kernels, train::<Fused>, train::<Reference>());
}

fn a_chain_by_hand_is_one_kernel() {
    fn train<B: AutodiffBackend>() -> Vec<Array> {
        let [q, k, v] = operands::<B>();
        let bias = tensor::<B, 4>([1, 2, 1, 23], 6);
        let scores = bias + q.clone().matmul(k.clone().transpose()) * -0.5;
        let weights = softmax(scores.mask_fill(mask([1, 1, 19, 23]), 0.5), 3);
        with_gradients(weights.matmul(v.clone()), &[q, k, v])
    }
    check(&BOTH, train::<Fused>, train::<Reference>());
}

/// Queries of six heads, and keys and values of two and of three as a projection leaves them. Then the last two
/// with each head repeated, in either way.
fn grouped<B: Backend>() -> ([Tensor<B, 4>; 3], [Tensor<B, 4>; 2]) {
    let [q, k, v] = [([2, 6, 19, 8], 1), ([2, 23, 2, 8], 2), ([2, 23, 3, 16], 3)]
        .map(|(shape, seed)| tensor::<B, 4>(shape, seed).require_grad());
    let apart = |x: &Tensor<B, 4>| x.clone().swap_dims(1, 2).unsqueeze_dim::<5>(2);
    let keys = apart(&k).expand([2, 2, 3, 23, 8]).reshape([2, 6, 23, 8]);
    let values = apart(&v).repeat_dim(2, 2).reshape([2, 6, 23, 16]);
    ([q, k, v], [keys, values])
}

fn grouped_heads_are_read_in_place() {
    fn outputs<B: Backend>() -> [([Tensor<B, 4>; 3], Tensor<B, 4>); 2] {
        [false, true].map(|by_hand| {
            let (inputs, [k, v]) = grouped::<B>();
            let q = inputs[0].clone();
            let output = match by_hand {
                true => softmax(q.matmul(k.transpose()) * 0.5, 3).matmul(v),
                false => attention(q, k, v, None, None, Default::default()),
            };
            (inputs, output)
        })
    }
    fn train<B: AutodiffBackend>() -> Vec<Array> {
        let results = outputs::<B>().map(|(inputs, output)| with_gradients(output, &inputs));
        results.concat()
    }
    let twice = [BOTH[0], BOTH[0], BOTH[1], BOTH[1]];
    check(&twice, train::<Fused>, train::<Reference>());
    let (_, copies) = layout_calls(|| (outputs::<Jet>(), outputs::<Fused>()));
    assert_eq!(copies, [""; 0]);
}

fn grouped_heads_are_right_for_any_other_use() {
    fn uses<B: Backend>() -> Vec<Array> {
        type Use<B> = fn(Tensor<B, 4>, Tensor<B, 4>) -> Tensor<B, 4>;
        let uses: [Use<B>; 6] = [
            |_, k| k,
            |_, k| k.transpose() * 2,
            |_, k| k.clone().transpose().transpose() + k.swap_dims(1, 2).swap_dims(1, 2),
            |q, k| q.matmul(k.transpose()) + 1,
            |q, k| k.matmul(q.transpose()),
            |q, k| softmax(q.matmul(k.clone().transpose()), 3).matmul(k.clone()) + k.sum_dim(2),
        ];
        let of = |own: Use<B>| {
            let ([q, ..], [k, _]) = grouped::<B>();
            read(own(q, k))
        };
        uses.map(of).into()
    }
    check(&BOTH[..1], uses::<Jet>, uses::<NdArray>());
}

fn a_chain_that_only_resembles_it_means_what_it_says() {
    fn near_misses<B: AutodiffBackend>() -> Vec<Array> {
        type Chain<B> = fn(Tensor<B, 4>, Tensor<B, 4>) -> Tensor<B, 4>;
        let chains: [Chain<B>; 7] = [
            |s, v| softmax(s, 2).matmul(v),
            |s, v| softmax(s.clone() * s, 3).matmul(v),
            |s, v| softmax(tensor([2, 2, 19, 23], 8) - s, 3).matmul(v),
            |s, v| (softmax(s, 3) * 2).matmul(v),
            |s, v| v.transpose().matmul(softmax(s, 3).transpose()),
            |s, v| softmax(s.clone(), 3).matmul(v) + s.sum_dim(3),
            |s, v| softmax(s + v.clone().sum_dim(3).transpose(), 3).matmul(v),
        ];
        let results = |chain: Chain<B>| {
            let [q, k, v] = operands::<B>();
            let scores = |q: Tensor<B, 4>| q.matmul(k.clone().transpose()) / 2;
            let untracked = chain(scores(q.clone()).detach(), v.clone().detach());
            let mut all = with_gradients(chain(scores(q.clone()), v.clone()), &[q, k, v]);
            all.push(read(untracked));
            all
        };
        chains.into_iter().flat_map(results).collect()
    }
    let expected = near_misses::<Reference>();
    for actual in [near_misses::<Fused>(), near_misses::<Autodiff<Jet>>()] {
        for (case, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
            Tolerance::of_rounded_sum(F32, DType::F16, 24, 8.0).check_case(actual, expected, case);
        }
    }
}

fn a_query_that_sees_nothing_gets_its_formulas_result() {
    let hidden = || Tensor::<Fused, 4, Bool>::full([1, 1, 19, 1], true, &device());
    let [q, k, v] = operands::<Fused>();
    let output = attention(
        q.clone(),
        k.clone(),
        v.clone(),
        Some(hidden()),
        None,
        Default::default(),
    );
    for array in with_gradients(output, &[q, k, v]) {
        assert!(array.values.iter().all(|&value| value == 0.0));
    }
    for fill in [f32::NEG_INFINITY, f32::MIN, -1e4] {
        let [q, k, v] = operands::<Fused>();
        let scores = q
            .clone()
            .matmul(k.clone().transpose())
            .mask_fill(hidden(), fill);
        let results = with_gradients(softmax(scores, 3).matmul(v.clone()), &[q, k, v.clone()]);
        let mean = read(v.mean_dim(2)).map(|mean| if fill.is_finite() { mean } else { f64::NAN });
        let expected = results[0].zip(&mean, |_, mean| mean);
        Tolerance::of_rounded_sum(F32, DType::F16, 1, 1.0).check(&results[0], &expected);
        assert!(
            results[1..]
                .iter()
                .all(|gradient| gradient.values.iter().all(|value| value.is_finite()))
        );
    }
}

/// A causal call on one head, and its inputs.
fn long(len: usize, dtype: DType) -> (Tensor<Fused, 4>, [Tensor<Fused, 4>; 3]) {
    let of = |seed| upload(&random(&[1, 1, len, 16], -1.0, 1.0, dtype, seed), dtype);
    let inputs: [Tensor<Fused, 4>; 3] = [1, 2, 3].map(|seed| Tensor::require_grad(of(seed)));
    (causal(inputs.clone()), inputs)
}

fn causal<B: Backend>([q, k, v]: [Tensor<B, 4>; 3]) -> Tensor<B, 4> {
    let options = AttentionModuleOptions {
        is_causal: true,
        ..Default::default()
    };
    attention(q, k, v, None, None, options)
}

fn a_training_step_keeps_memory_in_proportion_to_the_length() {
    for len in [100, 1000] {
        let before = allocated();
        let _step = long(len, F32);
        Jet::sync(&device()).unwrap();
        assert!(allocated() - before <= 5 * 16 * 4 * len as u64);
    }
}

fn gradients_repeat_bit_for_bit() {
    for dtype in [F32, F16] {
        let [first, second] = [(); 2].map(|()| {
            let (output, inputs) = long(300, dtype);
            with_gradients(output.cast(F32), &inputs)
        });
        assert_eq!(first, second);
    }
}

/// Values that f16 holds, in `dtype`.
fn halves<B: Backend>(shape: [usize; 4], seed: u64, dtype: DType) -> Tensor<B, 4> {
    upload(&random(&shape, -1.0, 1.0, F16, seed), dtype)
}

fn a_call_in_16_bits_agrees_on_any_view() {
    fn train<B: AutodiffBackend>(dtype: DType) -> Vec<Array> {
        let inputs = [([2, 70, 2, 16], 1), ([1, 1, 90, 16], 2), ([2, 2, 1, 16], 3)]
            .map(|(shape, seed)| halves::<B>(shape, seed, dtype).require_grad());
        let [q, k, v] = inputs.clone();
        let (q, k) = (q.swap_dims(1, 2), k.expand([2, 2, 90, 16]));
        let repeated = causal([q.clone(), k.clone(), v.expand([2, 2, 90, 16])]);
        let output = repeated + causal([q, k.clone(), k.flip([2])]);
        with_gradients(output.cast(F32) / 8, &inputs)
    }
    let kernels = [BOTH[0], BOTH[0], BOTH[1], BOTH[1]];
    check(&kernels, || train::<Fused>(F16), train::<Reference>(F32));
}

/// Products of whole numbers are exact, so the weights fall on the greatest alone once the scale is large.
fn scores_of_any_size_give_their_softmax() {
    let [q, k] = [1, 2].map(|seed| random(&[1, 1, 150, 8], -40.0, 40.0, F16, seed).map(f64::round));
    let v = random(&[1, 1, 150, 8], -1.0, 1.0, F16, 3);
    for scale in [0.003, 0.3, 3e3, 3e9] {
        let scores = q
            .matmul(&k.permute(&[0, 1, 3, 2]))
            .map(|product| product * scale);
        let options = AttentionModuleOptions {
            scale: Some(scale),
            ..Default::default()
        };
        let [queries, keys, values] = [&q, &k, &v].map(|array| upload(array, F16));
        let output = read(attention::<Jet>(queries, keys, values, None, None, options));
        Tolerance::of_rounded_sum(F16, F16, 4, 1.0).check_case(
            &output,
            &scores.softmax(3).matmul(&v),
            scale,
        );
    }
}

fn a_growing_cache_is_right_at_each_length() {
    fn decode<B: Backend>(len: usize, dtype: DType) -> Array {
        let cache = [2, 3].map(|seed| halves::<B>([1, 2, 1100, 16], seed, dtype));
        let [k, v] = cache.map(|own| own.slice_dim(2, 0..len));
        read(causal([halves([1, 2, 1, 16], 1, dtype) * 4, k, v]))
    }
    for len in [1, 127, 129, 1100] {
        let tolerance = Tolerance::of_rounded_sum(F16, F16, 4, 1.0);
        tolerance.check_case(&decode::<Jet>(len, F16), &decode::<NdArray>(len, F32), len);
    }
}

/// The scores alone would take 8 GiB. The last queries are compared, and each query's weights add up to 1 in the
/// values' gradient.
fn a_length_of_65536_trains() -> Skippable {
    const LEN: usize = 65536;
    if !limits().tensor_cores {
        return Err("it takes too long without tensor cores");
    }
    let before = allocated();
    let (output, inputs) = long(LEN, F16);
    let gradients = output.clone().cast(F32).sum().backward();
    let [of_queries, _, of_values] = inputs
        .each_ref()
        .map(|input| input.grad(&gradients).unwrap());
    Jet::sync(&device()).unwrap();
    assert!(allocated() - before <= 16 * 2 * 16 * LEN as u64);

    let [q, k, v] = inputs.map(|input| upload::<Reference, 4, Float>(&read(input), F32));
    let last = q.slice_dim(2, LEN - 2..).require_grad();
    let expected = causal([last.clone(), k, v]);
    let of_last = last.grad(&expected.clone().sum().backward()).unwrap();
    let tolerance = Tolerance::of_rounded_sum(F16, F16, 4, 0.02);
    tolerance.check(&read(output.slice_dim(2, LEN - 2..)), &read(expected));
    tolerance.check(&read(of_queries.slice_dim(2, LEN - 2..)), &read(of_last));
    Tolerance::of(F16).check(&read(of_values.cast(F32).mean()), &Array::new(&[1], [1.0]));
    Ok(())
}

fn operands_that_do_not_fit_panic_at_the_call() {
    let call = |k: [usize; 4], v: [usize; 4]| {
        attention::<Jet>(
            tensor([1, 2, 3, 4], 1),
            tensor(k, 2),
            tensor(v, 3),
            None,
            None,
            Default::default(),
        )
    };
    assert_panics(&["[1, 2, 5, 6]"], || call([1, 2, 5, 6], [1, 2, 5, 4]));
    assert_panics(&["[1, 2, 7, 4]"], || call([1, 2, 5, 4], [1, 2, 7, 4]));
    assert_panics(&["[1, 3, 5, 4]"], || call([1, 3, 5, 4], [1, 3, 5, 4]));
}

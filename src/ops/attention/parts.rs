//! Attention as burn's formula on our other kernels, for some queries at a time. burn-flex's own gives
//! zeros for a row whose scores are all NaN, and a GPU's is slow without autotuning.

use burn_backend::{
    Slice, TensorMetadata,
    ops::{AttentionModuleOptions, FloatTensorOps, attention::attention_fallback},
};

use crate::{
    graph::{Inner, Jet, JetTensor},
    runtime::Engine,
    workarounds::halves::{narrowed, widened},
};

/// The most scores at a time, on the CPU and on a GPU.
const MOST_SCORES: [usize; 2] = [1 << 22, 1 << 27];
/// The queries that are taken whatever their scores come to.
const LEAST_QUERIES: usize = 64;

pub(super) fn by_parts<B: Inner>(
    operands: [JetTensor<B>; 3],
    [mask, bias]: [Option<JetTensor<B>>; 2],
    options: AttentionModuleOptions,
) -> JetTensor<B> {
    let is_gpu = B::Engine::IS_GPU;
    // Tensor cores take 16 bits as they are.
    let widened = |x| if is_gpu { x } else { widened(x) };
    let (dtype, [query, key, value]) = (operands[0].dtype(), operands.map(widened));
    let ([batch, heads, queries, _], keys, bias) =
        (query.shape().dims(), key.dims()[2], bias.map(widened));
    let step = (MOST_SCORES[usize::from(is_gpu)] / (batch * heads * keys)).max(LEAST_QUERIES);
    let part = |first: usize| {
        let rows = first..queries.min(first + step);
        // A causal mask aligns the last query with the last key.
        let seen = match options.is_causal {
            true => (keys + rows.end).saturating_sub(queries),
            false => keys,
        };
        if seen == 0 {
            return query.zeros_as([batch, heads, rows.len(), value.dims()[3]]);
        }
        let cut = |x: &JetTensor<B>, [down, across]: [Slice; 2]| {
            let along = |axis: usize, slice| {
                if x.dims()[axis] > 1 {
                    slice
                } else {
                    Slice::full()
                }
            };
            let slices = [
                Slice::full(),
                Slice::full(),
                along(2, down),
                along(3, across),
            ];
            Jet::<B>::float_slice(x.clone(), &slices)
        };
        let [rows, seen, all] = [rows.into(), (0..seen).into(), Slice::full()];
        let [mask, bias] = [&mask, &bias].map(|x| x.as_ref().map(|x| cut(x, [rows, seen])));
        let [key, value] = [&key, &value].map(|x| cut(x, [seen, all]));
        attention_fallback::<Jet<B>>(cut(&query, [rows, all]), key, value, mask, bias, options)
    };
    let mut parts = Vec::from_iter((0..queries).step_by(step).map(part));
    let whole = match parts.len() {
        1 => parts.remove(0),
        _ => Jet::<B>::float_cat(parts, 2),
    };
    narrowed(whole, dtype)
}

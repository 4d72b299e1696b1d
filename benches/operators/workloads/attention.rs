//! Attention: burn's call, its gradients, decoding, and the chain that burn's modules write.

use anyhow::Result;
use burn::{
    nn::attention::generate_autoregressive_mask,
    tensor::{
        Distribution, Tensor, activation::softmax, backend::AutodiffBackend, module::attention,
        ops::AttentionModuleOptions,
    },
};

use super::{
    Outputs, Work, Workload, gradient,
    inputs::{CENTRED, Inputs, LOGITS},
    leaf,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};

/// The queries, the keys and the values on the host.
struct Operands {
    hosts: [Host; 3],
    is_causal: bool,
}

impl Operands {
    /// The queries and the keys of a head, and its size.
    fn sizes(&self) -> [usize; 3] {
        let [queries, keys] = [0, 1].map(|at| self.hosts[at].shape());
        [queries[2], keys[2], keys[3]]
    }

    /// The product of a `row` of `a` and a `line` of `b`, each counted over all heads.
    fn dot(&self, a: &Host, row: usize, b: &Host, line: usize) -> f64 {
        let depth = self.sizes()[2];
        (0..depth)
            .map(|k| a.at(row * depth + k) * b.at(line * depth + k))
            .sum()
    }

    /// The first key of a query's head, and its weights from there on.
    fn weights(&self, row: usize) -> (usize, Vec<f64>) {
        let ([queries, keys, depth], [q, k, _]) = (self.sizes(), &self.hosts);
        let (first, seen) = (
            row / queries * keys,
            if self.is_causal {
                row % queries + 1
            } else {
                keys
            },
        );
        let exponential = |key| (self.dot(q, row, k, first + key) / (depth as f64).sqrt()).exp();
        let all = Vec::from_iter((0..seen).map(exponential));
        let sum: f64 = all.iter().sum();
        (first, all.iter().map(|own| own / sum).collect())
    }

    /// An element of the sum of the `lines`, each times its factor.
    fn weighted(&self, (first, factors): (usize, Vec<f64>), lines: &Host, at: usize) -> Reference {
        let depth = self.sizes()[2];
        Reference::sum(factors.len(), |key| {
            factors[key] * lines.at((first + key) * depth + at % depth)
        })
    }

    fn sampled(&self, name: &'static str, element: impl Fn(usize) -> Reference) -> Expected {
        let ([_, keys, depth], queries) = (self.sizes(), &self.hosts[0]);
        Expected::sampled(
            name,
            queries.dtype(),
            queries.shape(),
            keys * depth,
            element,
        )
        .or_tf32()
    }

    fn output(&self) -> Expected {
        self.sampled("output", |at| {
            self.weighted(self.weights(at / self.sizes()[2]), &self.hosts[2], at)
        })
    }

    /// The gradient in the queries, given `m` in the output.
    fn of_queries(&self, m: &Host) -> Expected {
        self.sampled("queries' gradient", |at| {
            let (depth, [_, k, v]) = (self.sizes()[2], &self.hosts);
            let (first, weights) = self.weights(at / depth);
            let slopes = Vec::from_iter(
                (0..weights.len()).map(|key| self.dot(m, at / depth, v, first + key)),
            );
            let mean: f64 = weights
                .iter()
                .zip(&slopes)
                .map(|(weight, slope)| weight * slope)
                .sum();
            let factors = weights
                .iter()
                .zip(slopes)
                .map(|(weight, slope)| weight * (slope - mean));
            let element = self.weighted((first, factors.collect()), k, at);
            // The mean comes from the rounded output.
            let scale = element.scale + weights[0] * mean.abs();
            Reference { scale, ..element }.times((depth as f64).sqrt().recip())
        })
    }

    /// A gradient along the keys takes a whole head in f64. But its sum over them is that of `total`, or else
    /// 0, which gives the first key's from the others.
    fn balanced(&self, name: &'static str, own: &Host, total: Option<&Host>) -> Expected {
        let [_, keys, depth] = self.sizes();
        let sample = |column: usize| {
            let at = own.elements() - keys * depth + column;
            let others = Reference::sum(keys - 1, |key| own.at(at + (key + 1) * depth));
            let all = Reference::sum(keys, |row| {
                total.map_or(0.0, |total| total.at(at + row * depth))
            });
            let size = others.scale + own.at(at).abs();
            // Zeros would balance too.
            let value = if size == 0.0 {
                f64::NAN
            } else {
                all.value - others.value
            };
            // The terms of the total are rounded as operands, even where they cancel.
            let scale = size + all.scale;
            (at, Reference { value, scale })
        };
        Expected::new(
            name,
            own.dtype(),
            own.shape(),
            (0..depth).map(sample).collect(),
        )
        .or_tf32()
    }
}

pub fn attend<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let (shape @ [batch, heads, len, depth], [causal]) = (case.dims()?, case.params()?);
    let (op, is_causal) = (case.op.as_str(), causal == 1);
    let queries = if op == "attention_decode" { 1 } else { len };
    let mut heads_of =
        |len, values: Distribution| inputs.stored([batch, heads, len, depth], [0, 2, 1, 3], values);
    let [(q, host_q), (k, host_k), (v, host_v)] =
        [(queries, LOGITS), (len, LOGITS), (len, CENTRED)]
            .map(|(len, values)| heads_of(len, values));
    let operands = Operands {
        hosts: [host_q, host_k, host_v],
        is_causal,
    };
    let options = AttentionModuleOptions {
        is_causal,
        ..Default::default()
    };
    let flops = (batch * heads * len * len * depth * (4 - 2 * causal)) as f64;
    Ok(match op {
        "attention_train" => {
            let (m, host_m) = inputs.float(shape, CENTRED);
            let call = move || -> Outputs {
                let leaves = [&q, &k, &v].map(leaf::<A, 4>);
                let [q, k, v] = leaves.clone();
                let output = attention(q, k, v, None, None, options);
                let all = (output.clone() * Tensor::from_inner(m.clone()))
                    .sum()
                    .backward();
                let mut outputs: Outputs = vec![Box::new(output.inner())];
                outputs.extend(leaves.iter().map(|leaf| gradient(leaf, &all)));
                outputs
            };
            Workload::new(Work::Flops(3.5 * flops), call, move |outputs| {
                vec![
                    operands.output(),
                    operands.of_queries(&host_m),
                    operands.balanced("keys' gradient", &outputs[2], None),
                    operands.balanced("values' gradient", &outputs[3], Some(&host_m)),
                ]
            })
        }
        "attention_masked" => {
            let mask = generate_autoregressive_mask(batch, len, &inputs.device);
            let call = move || {
                let scores = q.clone().matmul(k.clone().transpose()) / (depth as f32).sqrt();
                let scores = scores.mask_fill(mask.clone().reshape([batch, 1, len, len]), -1e4);
                softmax(scores, 3).matmul(v.clone())
            };
            Workload::single(Work::Flops(flops), call, move || operands.output())
        }
        _ => {
            let work = if queries == 1 {
                inputs.traffic()
            } else {
                Work::Flops(flops)
            };
            let call = move || attention(q.clone(), k.clone(), v.clone(), None, None, options);
            Workload::single(work, call, move || operands.output())
        }
    })
}

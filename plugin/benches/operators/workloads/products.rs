//! The cases of `benches/matmul.tsv` and `benches/attention.tsv` that have one call.

use anyhow::{Result, ensure};
use burn::tensor::{activation::gelu, module, ops::AttentionModuleOptions};

use super::{Inputs, Workload, single};
use crate::cases::Case;

pub(super) fn matmul(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    Ok(match case.sizes()?[..] {
        [batch, rows, depth, columns] => {
            product(op, [batch, rows, depth], [batch, depth, columns], inputs)
        }
        _ => {
            let [rows, depth, columns] = case.dims()?;
            product(op, [rows, depth], [depth, columns], inputs)
        }
    })
}

fn product<const D: usize>(op: &str, a: [usize; D], b: [usize; D], inputs: &Inputs) -> Workload {
    let operand = |mut shape: [usize; D], is_transposed| match is_transposed {
        true => {
            shape.swap(D - 2, D - 1);
            inputs.uniform(shape, -1.0, 1.0).transpose()
        }
        false => inputs.uniform(shape, -1.0, 1.0),
    };
    let (a, b) = (
        operand(a, op == "product_tn"),
        operand(b, op == "product_nt"),
    );
    single(move || a.clone().matmul(b.clone()))
}

pub(super) fn linear_gelu(case: &Case, inputs: &Inputs) -> Result<Workload> {
    let [rows, depth, columns] = case.dims()?;
    let bound = (depth as f64).sqrt().recip();
    let x = inputs.uniform([rows, depth], -1.0, 1.0);
    let weight = inputs.uniform([depth, columns], -bound, bound);
    let bias = inputs.uniform([columns], -1.0, 1.0);
    Ok(single(move || {
        gelu(module::linear(
            x.clone(),
            weight.clone(),
            Some(bias.clone()),
        ))
    }))
}

pub(super) fn attention(op: &str, case: &Case, inputs: &Inputs) -> Result<Workload> {
    ensure!(!inputs.trains, "burn splits attention under autodiff");
    let ([batch, heads, keys, size], [is_causal]) = (case.dims()?, case.params()?);
    let queries = if op == "attention" { keys } else { 1 };
    let [query, key, value] = [queries, keys, keys].map(|len| {
        let projected = inputs.uniform([batch, len, heads, size], -1.0, 1.0);
        projected.swap_dims(1, 2)
    });
    let options = AttentionModuleOptions {
        is_causal: is_causal == 1,
        ..Default::default()
    };
    Ok(single(move || {
        module::attention(
            query.clone(),
            key.clone(),
            value.clone(),
            None,
            None,
            options,
        )
    }))
}

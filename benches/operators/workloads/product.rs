//! Products of matrices, and linear layers.

use anyhow::{Result, bail};
use burn::tensor::{
    Tensor,
    activation::gelu,
    backend::{AutodiffBackend, Backend},
    module::linear,
    quantization::QuantScheme,
};
use burn_jet::Config;

use super::{
    Outputs, Work, Workload, gradient,
    inputs::{CENTRED, Inputs},
    layers::gelu as exact_gelu,
    leaf,
};
use crate::{
    cases::Case,
    check::{Expected, Reference},
    host::Host,
};

/// A product of up to so many rows takes the time of reading its operands.
const DECODING: usize = 16;

/// An element of the products of matrices in `a` and `b`, whose sizes are rows, depth and columns.
fn element(a: &Host, b: &Host, [rows, depth, columns]: [usize; 3], at: usize) -> Reference {
    let (row, column) = (at / columns, at % columns);
    let matrix = row / rows * depth * columns;
    Reference::sum(depth, |k| {
        a.at(row * depth + k) * b.at(matrix + k * columns + column)
    })
}

fn flops(sizes: &[usize]) -> Work {
    Work::Flops(2.0 * sizes.iter().product::<usize>() as f64)
}

/// Keeps TF32 off while it lives.
struct FullPrecision(Config);

impl Drop for FullPrecision {
    fn drop(&mut self) {
        self.0.clone().install();
    }
}

pub fn product<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let sizes = case.sizes()?;
    let (batch, sizes @ [rows, depth, columns]) = match sizes[..] {
        [rows, depth, columns] => (1, [rows, depth, columns]),
        [batch, rows, depth, columns] => (batch, [rows, depth, columns]),
        _ => bail!("{} takes a shape of rank 3 or 4", case.op),
    };
    let (op, usual) = (case.op.as_str(), Config::from_env()?);
    let full = op.ends_with("_full").then(|| {
        usual.clone().tf32(false).install();
        FullPrecision(usual)
    });
    let order = |transposed: bool| if transposed { [0, 2, 1] } else { [0, 1, 2] };
    let (a, host_a) = inputs.stored([batch, rows, depth], order(op.contains("_tn")), CENTRED);
    let (b, host_b) = inputs.stored([batch, depth, columns], order(op.contains("_nt")), CENTRED);
    let (dtype, is_full) = (inputs.dtype, full.is_some());
    let expect = move || {
        let element = |at| element(&host_a, &host_b, sizes, at);
        let expected = Expected::sampled("product", dtype, &[batch, rows, columns], depth, element);
        if is_full {
            expected
        } else {
            expected.or_tf32()
        }
    };
    let call = move || -> Tensor<B, 3> {
        let _ = &full;
        Tensor::matmul(a.clone(), b.clone())
    };
    let work = match rows <= DECODING {
        true => inputs.traffic(),
        false => flops(&[batch, rows, depth, columns]),
    };
    Ok(Workload::single(work, call, expect))
}

pub fn with_gelu<B: Backend>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload> {
    let sizes @ [rows, depth, columns] = case.dims()?;
    let (x, host_x) = inputs.float([rows, depth], CENTRED);
    let (weight, host_weight) = inputs.float([depth, columns], CENTRED);
    let (bias, host_bias) = inputs.float([columns], CENTRED);
    // Eight bits round these weights about as bf16 does.
    let weight = match case.op.ends_with("_quantized") {
        true => weight.quantize_dynamic(&QuantScheme::default()),
        false => weight,
    };
    let dtype = inputs.dtype;
    let expect = move || {
        let element = |at: usize| {
            let sum = element(&host_x, &host_weight, sizes, at);
            let value = exact_gelu(sum.value + host_bias.at(at % columns));
            Reference { value, ..sum }
        };
        Expected::sampled("result", dtype, &[rows, columns], depth, element).or_tf32()
    };
    let call = move || gelu(linear(x.clone(), weight.clone(), Some(bias.clone())));
    Ok(Workload::single(flops(&sizes), call, expect))
}

/// `(linear(x) * m).sum()` and every gradient.
pub fn train<A: AutodiffBackend>(
    case: &Case,
    mut inputs: Inputs<A::InnerBackend>,
) -> Result<Workload> {
    let [batch, length, depth, columns] = case.dims()?;
    let (x, host_x) = inputs.float([batch, length, depth], CENTRED);
    let (weight, host_weight) = inputs.float([depth, columns], CENTRED);
    let (bias, host_bias) = inputs.float([columns], CENTRED);
    let (m, host_m) = inputs.float([batch, length, columns], CENTRED);
    let (rows, dtype) = (batch * length, inputs.dtype);
    let call = move || -> Outputs {
        let (x, weight, bias) = (leaf::<A, 3>(&x), leaf::<A, 2>(&weight), leaf::<A, 1>(&bias));
        let output = linear(x.clone(), weight.clone(), Some(bias.clone()));
        let loss = (output * Tensor::from_inner(m.clone())).sum();
        let all = loss.backward();
        vec![
            Box::new(loss.inner()),
            gradient(&x, &all),
            gradient(&weight, &all),
            gradient(&bias, &all),
        ]
    };
    let expect = move |outputs: &[Host]| {
        let of_x = |at: usize| {
            let (row, k) = (at / depth, at % depth);
            Reference::sum(columns, |j| {
                host_m.at(row * columns + j) * host_weight.at(k * columns + j)
            })
        };
        let of_weight = |at: usize| {
            let (k, column) = (at / columns, at % columns);
            Reference::sum(rows, |i| {
                host_x.at(i * depth + k) * host_m.at(i * columns + column)
            })
        };
        let of_bias = |column| Reference::sum(rows, |i| host_m.at(i * columns + column));
        // The loss is linear in the parameters, so it is their sum times their gradients.
        let loss = Reference::sum((depth + 1) * columns, |at| {
            match at.checked_sub(depth * columns) {
                None => host_weight.at(at) * outputs[2].at(at),
                Some(at) => host_bias.at(at) * outputs[3].at(at),
            }
        });
        vec![
            Expected::scalar("loss", dtype, loss).or_tf32(),
            Expected::sampled(
                "input gradient",
                dtype,
                &[batch, length, depth],
                columns,
                of_x,
            )
            .or_tf32(),
            Expected::sampled("weight gradient", dtype, &[depth, columns], rows, of_weight)
                .or_tf32(),
            Expected::sampled("bias gradient", dtype, &[columns], rows, of_bias),
        ]
    };
    Ok(Workload::new(
        flops(&[3, rows, depth, columns]),
        call,
        expect,
    ))
}

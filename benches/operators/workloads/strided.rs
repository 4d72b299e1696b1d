//! Copies of permuted views, and sums and products of a tensor and a view.

use anyhow::{Result, bail, ensure};
use burn::tensor::{Distribution, Element, Numeric, Slice, Tensor, backend::Backend};

use super::{Outputs, Work, Workload, inputs::Inputs};
use crate::{
    cases::Case,
    check::{Expected, Reference},
};

/// The fewest elements of a case that times the GPU.
const LARGE: usize = 1 << 20;
const VALUES: Distribution = Distribution::Uniform(1.0, 100.0);

pub fn build<B: Backend, K: Numeric<B> + 'static>(
    case: &Case,
    inputs: Inputs<B>,
) -> Result<Workload>
where
    K::Elem: Element,
{
    match case.op.as_str() {
        "permute" => permute::<B, K>(case, inputs),
        op if op.starts_with("matmul") => product::<B, K>(case, inputs),
        _ => sum::<B, K>(case, inputs),
    }
}

fn permute<B: Backend, K: Numeric<B> + 'static>(
    case: &Case,
    mut inputs: Inputs<B>,
) -> Result<Workload>
where
    K::Elem: Element,
{
    let axes = case.params::<4>()?;
    ensure!(
        (0..4).all(|axis| axes.contains(&axis)),
        "the params are no permutation"
    );
    let (x, host) = inputs.random::<4, K>(case.dims()?, VALUES);
    let (host, dtype) = (host.permute(&axes), inputs.dtype);
    let expect = move || {
        let element = |i| Reference::exact(host.at(i));
        Expected::sampled("copy", dtype, &[host.elements()], 1, element)
    };
    let call = move || x.clone().permute(axes).reshape([-1]);
    Ok(Workload::single(inputs.traffic(), call, expect))
}

/// The shape of `b`, a view of it, and the element of `b` at a row and a column of that.
type Viewed<B, K> = (
    [usize; 2],
    fn(Tensor<B, 2, K>, [usize; 2]) -> Tensor<B, 2, K>,
    fn([usize; 2], [usize; 2]) -> usize,
);

/// The view of `shape` that the case's op names.
fn viewed<B: Backend, K: Numeric<B>>(case: &Case, shape: [usize; 2]) -> Result<Viewed<B, K>> {
    let [rows, columns] = shape;
    Ok(match case.op.rsplit('_').next() {
        Some("add" | "matmul") => (shape, |b, _| b, |[y, x], [_, columns]| y * columns + x),
        Some("transposed") => (
            [columns, rows],
            |b, _| b.transpose(),
            |[y, x], [rows, _]| x * rows + y,
        ),
        Some("broadcast") => ([1, columns], |b, _| b, |[_, x], _| x),
        Some("expanded") => ([1, columns], Tensor::expand, |[_, x], _| x),
        Some("sliced") => (
            [rows, columns + 1],
            |b, _| b.slice([Slice::from(..), Slice::from(1..)]),
            |[y, x], [_, columns]| y * (columns + 1) + x + 1,
        ),
        Some("flipped" | "flip") => (
            shape,
            |b, _| b.flip([1]),
            |[y, x], [_, columns]| (y + 1) * columns - 1 - x,
        ),
        _ => bail!("there is no op `{}`", case.op),
    })
}

/// `a.matmul(view(b))`, where the view is square.
fn product<B: Backend, K: Numeric<B> + 'static>(
    case: &Case,
    mut inputs: Inputs<B>,
) -> Result<Workload>
where
    K::Elem: Element,
{
    let shape @ [rows, columns] = case.dims()?;
    let square = [columns; 2];
    let (own, view, source) = viewed::<B, K>(case, square)?;
    let [(a, host_a), (b, host_b)] = [shape, own].map(|shape| inputs.random::<2, K>(shape, VALUES));
    let dtype = inputs.dtype;
    let expect = move || {
        let element = |i: usize| {
            let (y, x) = (i / columns, i % columns);
            Reference::sum(columns, |k| {
                host_a.at(y * columns + k) * host_b.at(source([k, x], square))
            })
        };
        Expected::sampled("product", dtype, &shape, columns, element).or_tf32()
    };
    let call = move || a.clone().matmul(view(b.clone(), square));
    let flops = 2 * rows * columns * columns;
    Ok(Workload::single(Work::Flops(flops as f64), call, expect))
}

/// `a + view(b)`, or for `flip` the view alone.
fn sum<B: Backend, K: Numeric<B> + 'static>(case: &Case, mut inputs: Inputs<B>) -> Result<Workload>
where
    K::Elem: Element,
{
    let shape @ [rows, columns] = case.dims()?;
    let (own, view, source) = viewed::<B, K>(case, shape)?;
    let (b, host_b) = inputs.random::<2, K>(own, VALUES);
    let (mut a, host_a) = (case.op != "flip")
        .then(|| inputs.random::<2, K>(shape, VALUES))
        .unzip();
    let dtype = inputs.dtype;
    let expect = move || {
        let element = |i: usize| {
            let viewed = host_b.at(source([i / columns, i % columns], shape));
            Reference::relative(viewed + host_a.as_ref().map_or(0.0, |a| a.at(i)))
        };
        Expected::sampled("result", dtype, &shape, 2, element)
    };
    let call = move || -> Outputs {
        let result = match a.clone() {
            None => view(b.clone(), shape),
            Some(a) => a + view(b.clone(), shape),
        };
        // burn would fuse a batch of like sums, and read their operands once. So each large sum
        // starts from the one before, through a view that burn cannot fuse.
        if let Some(a) = a.as_mut().filter(|_| rows * columns >= LARGE) {
            *a = result.clone().permute([1, 0]).permute([1, 0]);
        }
        vec![Box::new(result)]
    };
    Ok(Workload::new(inputs.traffic(), call, move |_| {
        vec![expect()]
    }))
}

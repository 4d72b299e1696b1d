//! Copies of permuted views, and sums of a tensor and a view.

use anyhow::{Result, ensure};
use burn::tensor::{Distribution, Element, Numeric, Slice, Tensor, backend::Backend};

use super::{Outputs, Workload, inputs::Inputs};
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
        _ => of_matrices::<B, K>(case, inputs),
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

/// `a + view(b)`, or for `flip` the view alone.
fn of_matrices<B: Backend, K: Numeric<B> + 'static>(
    case: &Case,
    mut inputs: Inputs<B>,
) -> Result<Workload>
where
    K::Elem: Element,
{
    /// The shape of `b`, the view, and the element of `b` at a row and a column of that.
    type Viewed<B, K> = (
        [usize; 2],
        fn(Tensor<B, 2, K>) -> Tensor<B, 2, K>,
        fn([usize; 2], [usize; 2]) -> usize,
    );
    let shape @ [rows, columns] = case.dims()?;
    let (own, view, source): Viewed<B, K> = match case.op.as_str() {
        "add_transposed" => ([columns, rows], Tensor::transpose, |[y, x], [rows, _]| {
            x * rows + y
        }),
        "add_broadcast" => ([1, columns], |b| b, |[_, x], _| x),
        "add_sliced" => (
            [rows, columns + 1],
            |b| b.slice([Slice::from(..), Slice::from(1..)]),
            |[y, x], [_, columns]| y * (columns + 1) + x + 1,
        ),
        "add_flipped" | "flip" => (
            shape,
            |b| b.flip([1]),
            |[y, x], [_, columns]| (y + 1) * columns - 1 - x,
        ),
        _ => (shape, |b| b, |[y, x], [_, columns]| y * columns + x),
    };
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
            None => view(b.clone()),
            Some(a) => a + view(b.clone()),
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

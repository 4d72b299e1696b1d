//! Sorts and `topk`. burn sorts on the host, where the sign of a NaN decides its place, and its `topk`
//! ignores strides and NaN.

use burn_jet_kernels::{
    Limits, View,
    sort::{self as kernel, Problem},
};
use cubecl::{Runtime, client::ComputeClient};

use super::{
    Fallback, check,
    job::{Job, Launch, Launched},
    stream::{self, element},
};
use crate::{
    Family,
    backend::{Inner, Ready, shared::*},
    deferred::{JetTensor, queue},
    workarounds::empty,
};

/// What a call keeps of each sorted row.
#[derive(Clone, Copy)]
pub(crate) enum Kept {
    /// All of it, descending or not.
    All { descending: bool },
    /// So many of its largest elements.
    Largest(usize),
}

/// The sorted elements of `input`.
pub(crate) fn values<B: Inner>(input: JetTensor<B>, axis: usize, kept: Kept) -> JetTensor<B> {
    call(input, axis, kept, DType::U32).0
}

/// The sorted elements of `input`, and their indices in `dtype`.
pub(crate) fn call<B: Inner>(
    input: JetTensor<B>,
    axis: usize,
    kept: Kept,
    dtype: DType,
) -> (JetTensor<B>, JetTensor<B>) {
    let name = match kept {
        Kept::All { .. } => "sort",
        Kept::Largest(_) => "topk",
    };
    check::has_axis(name, &input, axis);
    let mut shape = input.shape();
    let (descending, keep) = match kept {
        Kept::All { descending } => (descending, shape[axis]),
        Kept::Largest(k) => (true, k),
    };
    assert!(
        keep <= shape[axis],
        "burn-jet: {name} cannot take {keep} elements along axis {axis} of shape {:?}",
        &shape[..]
    );
    shape[axis] = keep;
    if let Some(nothing) = empty::result(&input, &shape) {
        return (nothing, empty::zeros(&input, shape, dtype));
    }
    queue::flush();
    if Fallback::of_sizes::<B>(Family::Index, name, &input, &shape) {
        let (values, indices) = by_burn::<B>(input.into_ready(), axis, kept, dtype);
        return (JetTensor::ready(values), JetTensor::ready(indices));
    }
    let job = Sorting(Problem {
        axis,
        descending,
        keep,
        positions: element(dtype),
    });
    let outputs = vec![(shape.clone(), input.dtype()), (shape, dtype)];
    let mut both =
        stream::register::<B>(Family::Index, name, vec![input.into_ready()], outputs, job);
    let (indices, values) = (both.remove(1), both.remove(0));
    (JetTensor::ready(values), JetTensor::ready(indices))
}

fn by_burn<B: Inner>(x: Ready<B>, axis: usize, kept: Kept, dtype: DType) -> (Ready<B>, Ready<B>) {
    match (kept, x.dtype.is_float()) {
        (Kept::All { descending }, true) => {
            B::float_sort_with_indices(x, axis, descending, dtype.into())
        }
        (Kept::All { descending }, false) => B::int_sort_with_indices(x, axis, descending),
        (Kept::Largest(k), true) => (
            B::float_topk(x.clone(), axis, k),
            B::float_argtopk(x, axis, k, dtype.into()),
        ),
        (Kept::Largest(k), false) => (B::int_topk(x.clone(), axis, k), B::int_argtopk(x, axis, k)),
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Sorting(Problem);

impl<R: Runtime> Job<R> for Sorting {
    fn launch(&self, client: &ComputeClient<R>, limits: &Limits, inputs: Vec<View>) -> Launched {
        let outputs = kernel::launch(client, limits, &self.0, &inputs[0])?;
        Ok(Launch::new(outputs.into(), "merges"))
    }
}

//! Sorts and `topk`. burn sorts on the host, where the sign of a NaN decides its place, and its `topk`
//! ignores strides and NaN.

use burn_backend::{DType, IntDType, Slice, TensorMetadata, ops::*};
use burn_jet_kernels::{
    Limits, View,
    sort::{self as kernel, Problem},
};
use cubecl::{Runtime, client::ComputeClient};

#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Family,
    graph::{Fallback, Inner, Jet, JetTensor, check, launch, queue},
    runtime::{Engine, Job, Launch, Launched, element},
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
        return (nothing, input.zeros(shape, dtype));
    }
    queue::flush();
    if Fallback::of_sizes(Family::Index, name, &input, &shape) {
        return sort_by_burn(input, axis, kept, dtype);
    }
    let job = Sorting(Problem {
        axis,
        descending,
        keep,
        positions: element(dtype),
    });
    let outputs = vec![(shape.clone(), input.dtype()), (shape, dtype)];
    let mut both = launch(Family::Index, name, vec![input], outputs, job);
    (both.remove(0), both.remove(0))
}

fn sort_by_burn<B: Inner>(
    x: JetTensor<B>,
    axis: usize,
    kept: Kept,
    dtype: DType,
) -> (JetTensor<B>, JetTensor<B>) {
    let (y, to) = (x.clone(), IntDType::from(dtype));
    match (kept, x.dtype().is_float()) {
        (Kept::All { descending }, true) => {
            by_burn!(float_sort_with_indices(x, axis, descending, to))
        }
        (Kept::All { descending }, false) => by_burn!(int_sort_with_indices(x, axis, descending)),
        // burn-flex has no `topk`.
        (Kept::Largest(k), _) if !B::Engine::IS_GPU => {
            let mut kept = vec![Slice::full(); axis];
            kept.push((0..k).into());
            let (values, places) = sort_by_burn(x, axis, Kept::All { descending: true }, dtype);
            (
                Jet::float_slice(values, &kept),
                Jet::int_slice(places, &kept),
            )
        }
        (Kept::Largest(k), true) => (
            by_burn!(float_topk(x, axis, k)),
            by_burn!(float_argtopk(y, axis, k, to)),
        ),
        (Kept::Largest(k), false) => (
            by_burn!(int_topk(x, axis, k)),
            by_burn!(int_argtopk(y, axis, k)),
        ),
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Sorting(Problem);

impl Job for Sorting {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let outputs = kernel::launch(client, limits, &self.0, &inputs[0])?;
        Ok(Launch::new(outputs.into(), "merges"))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        Ok(Launch::new(
            cpu::sort(&self.0, &inputs[0])?.into(),
            "row by row",
        ))
    }
}

//! What a kernel of ours is asked for, and what it gives.

use std::{any::Any, hash::Hash};

use burn_backend::{DType, Shape};
use burn_jet_kernels::{Error, Layout, Limits, View};
use burn_std::{Metadata, Strides, tensor::contiguous_strides};
use cubecl::{Runtime, client::ComputeClient};

#[cfg(feature = "cpu")]
use super::cpu::{Ran, Tensor};
use super::{Outcome, engine::strides_for_burn};
use crate::{Family, Route, report::Counter};

pub type Launched = Result<Launch<View>, Error>;

/// What a kernel is asked for. Equal jobs on inputs that are laid out alike must launch alike.
pub trait Job: Any + Hash + Eq + Send + Sync {
    /// Whether it writes to its first input. On a GPU it gets a copy of one that is shared or overlaps.
    const UPDATES_FIRST: bool = false;

    /// The bits of numbers that reach its kernels as arguments, and decide nothing. Jobs that differ only in those
    /// share their launches, as an optimiser's do from step to step.
    #[cfg(feature = "gpu")]
    fn numbers(&mut self) -> &mut [u32] {
        &mut []
    }

    /// Launches it on a GPU.
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched;

    /// Runs it on the CPU, if it is not for GPUs alone.
    #[cfg(feature = "cpu")]
    fn run(&self, _inputs: Vec<Tensor>) -> Ran {
        Err(Error::Plan("the CPU has no such kernel".into()))
    }
}

/// The tensors of a job, and its name in the report.
pub struct Request<T> {
    pub family: Family,
    pub operator: &'static str,
    pub inputs: Vec<T>,
    /// Of each input, and of the results.
    pub operands: Vec<Outcome>,
    pub outcome: Outcome,
    /// The shape and the type of each result.
    pub outputs: Vec<(Shape, DType)>,
}

/// What a job gives.
pub struct Launch<T> {
    pub(super) outputs: Vec<T>,
    /// The report's name for the kernel.
    kernel: String,
    copies: usize,
    /// Pairs of an input and an output that may share a buffer.
    #[cfg_attr(not(feature = "gpu"), allow(dead_code))]
    pub(super) overwritable: Vec<(usize, usize)>,
}

impl<T> Launch<T> {
    pub fn new(outputs: Vec<T>, kernel: impl ToString) -> Self {
        Self {
            outputs,
            kernel: kernel.to_string(),
            copies: 0,
            overwritable: Vec::new(),
        }
    }

    /// Tells the report how many tensors it copies into another layout.
    pub fn with_copies(self, copies: usize) -> Self {
        Self { copies, ..self }
    }

    /// Lets each of these outputs take the buffer of its input, where nothing else has that.
    pub fn overwriting(self, overwritable: Vec<(usize, usize)>) -> Self {
        Self {
            overwritable,
            ..self
        }
    }

    /// The rows of the report that it adds one to.
    pub(super) fn counters(
        &self,
        family: Family,
        operator: &'static str,
    ) -> impl Iterator<Item = Counter> {
        let copy = move |_| {
            Counter::of(
                Family::Layout,
                "copy",
                Route::Kernel(format!("for {operator}")),
            )
        };
        let own = Counter::of(family, operator, Route::Kernel(self.kernel.clone()));
        (0..self.copies).map(copy).chain([own])
    }
}

/// The shape and strides that burn gets for a result of this `shape`, which a kernel has stored in `own`.
pub(super) fn result_layout(own: &Layout, shape: &Shape) -> Metadata {
    // A row-major result may have come with other axes.
    let (shape, mut strides) = match own.is_row_major() {
        true => (shape.clone(), contiguous_strides(shape)),
        false => (Shape::from(&own.shape[..]), Strides::new(&own.strides)),
    };
    strides_for_burn(&shape, &mut strides);
    Metadata { shape, strides }
}

//! Elementwise work over several tensors, on store in the anchor that makes one of them.

use std::fmt::Display;

use burn_backend::{DType, Shape};
use burn_jet_kernels::{
    View,
    gemm::Fused,
    transform::{Expression, Value},
};
use cubecl::server::Handle;

use super::{Inner, JetTensor, Loaded};
use crate::runtime::element;

/// An anchor whose kernel can apply such work to its result.
pub trait Host<B: Inner> {
    /// Whether it takes only a function of its result, which is stored in that one's place and type.
    fn takes_functions_alone(&self) -> bool {
        false
    }

    /// Launches it on its operands and then the other `tensors` of `on_store`, and gives that one's outputs.
    fn compute_with(&self, tensors: Vec<JetTensor<B>>, on_store: OnStore) -> Vec<JetTensor<B>>;
}

/// The work that a [`Host`] applies.
#[derive(PartialEq, Eq, Hash)]
pub struct OnStore {
    pub(crate) source: Loaded,
    /// The place of the host's result among the tensors of the source.
    pub(crate) place: usize,
    /// How many others there are.
    pub(crate) tensors: usize,
    /// The steps that are stored, each in its type.
    pub(crate) outputs: Vec<(Value, DType)>,
}

impl OnStore {
    /// The shape and the type of each output.
    pub(crate) fn kinds(&self) -> Vec<(Shape, DType)> {
        let shape = &self.source.shape;
        Vec::from_iter(self.outputs.iter().map(|output| (shape.clone(), output.1)))
    }

    /// The kernel's epilogue over these `views` of the other tensors, and their buffers.
    pub(crate) fn fused(&self, views: Vec<View>) -> (Fused, Vec<Handle>) {
        let (source, handles) = self.source.over(views);
        let outputs = self
            .outputs
            .iter()
            .map(|&(step, dtype)| (step, element(dtype)));
        let fused = Fused {
            expression: source.expression,
            product: self.place,
            tensors: source.tensors,
            outputs: outputs.collect(),
        };
        (fused, handles)
    }

    /// The steps, and how many operations those are.
    pub(crate) fn function(&self) -> (&Expression, usize) {
        (&self.source.expression, self.source.operations)
    }

    /// The report's name for a host that runs by `plan`.
    pub(crate) fn describe(&self, plan: impl Display) -> String {
        let name = format!("{plan}, {} on store", self.source.operations);
        match self.outputs.len() {
            1 => name,
            outputs => format!("{name}, {outputs} outputs"),
        }
    }
}

use burn_backend::{DType, TensorMetadata};
use burn_jet_kernels::{
    View,
    transform::{Expression, Source},
};
use cubecl::{ir::ElemType, server::Handle};

use super::stream::element;
use crate::{
    backend::{Inner, Ready},
    deferred::{JetTensor, Load, WeakTensor},
};

/// A kernel's [`Source`], but for the strides, which are known only in the fusion stream.
pub(super) struct PartialSource {
    shape: Vec<usize>,
    dtype: ElemType,
    expression: Expression,
    transformed: bool,
}

impl PartialSource {
    /// The source of `input` as `load` reads it, and the tensors that it reads, computed.
    pub fn new<B: Inner>(input: JetTensor<B>, load: Load<B>) -> (Self, Vec<Ready<B>>) {
        let transformed = !load.tensors[0].is(&input);
        let dtype = match input.dtype() {
            // A deferred truth value comes from floats.
            DType::Bool(_) if transformed => DType::F32,
            dtype => dtype,
        };
        let source = Self {
            shape: input.dims().to_vec(),
            dtype: element(dtype),
            expression: load.expression,
            transformed,
        };
        drop(input);
        load.unfused.iter().for_each(WeakTensor::compute_if_held);
        (
            source,
            load.tensors
                .into_iter()
                .map(JetTensor::into_ready)
                .collect(),
        )
    }

    pub fn expression_mut(&mut self) -> &mut Expression {
        &mut self.expression
    }

    pub fn complete(&self, views: Vec<View>) -> (Source, Vec<Handle>) {
        let (tensors, handles) = views
            .into_iter()
            .map(|view| (view.layout, view.handle))
            .unzip();
        let source = Source {
            shape: self.shape.clone(),
            dtype: self.dtype,
            tensors,
            expression: self.expression.clone(),
        };
        (source, handles)
    }

    /// The report's name for a kernel that reads this source by `plan`.
    pub fn describe(&self, plan: impl ToString) -> String {
        plan.to_string()
            + if self.transformed {
                ", transform on load"
            } else {
                ""
            }
    }
}

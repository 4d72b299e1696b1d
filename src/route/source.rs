use std::fmt::Display;

use burn_backend::DType;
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
#[derive(PartialEq, Eq, Hash)]
pub(super) struct PartialSource {
    shape: Vec<usize>,
    dtype: ElemType,
    channels: Vec<usize>,
    expression: Expression,
    operations: usize,
    on_store: usize,
}

impl PartialSource {
    /// The source of a value of `shape` and `dtype`, and the tensors that `load` reads, computed.
    ///
    /// The caller lets go of its inputs first, so that one that is needed no more is never written.
    pub fn new<B: Inner>(
        shape: &[usize],
        dtype: DType,
        mut load: Load<B>,
    ) -> (Self, Vec<Ready<B>>) {
        load.finish();
        let dtype = match dtype {
            // A deferred truth value comes from floats.
            DType::Bool(_) if load.operations > 0 => DType::F32,
            dtype => dtype,
        };
        let source = Self {
            shape: shape.to_vec(),
            dtype: element(dtype),
            channels: load.channels,
            expression: load.expression,
            operations: load.operations,
            on_store: load.on_store,
        };
        load.unfused.iter().for_each(WeakTensor::compute_if_held);
        let tensors = load.tensors.into_iter().map(JetTensor::into_ready);
        (source, tensors.collect())
    }

    pub fn expression_mut(&mut self) -> &mut Expression {
        &mut self.expression
    }

    /// The source over `views`. One of a lower rank lies along the last axes, or the channels.
    pub fn complete(&self, views: Vec<View>) -> (Source, Vec<Handle>) {
        let parts = |(place, View { mut layout, handle })| {
            if self.channels.contains(&place) {
                layout.shape.resize(self.shape.len() - 1, 1);
                layout.strides.resize(self.shape.len() - 1, 0);
            }
            while layout.shape.len() < self.shape.len() {
                layout.shape.insert(0, 1);
                layout.strides.insert(0, 0);
            }
            (layout, handle)
        };
        let (tensors, handles) = views.into_iter().enumerate().map(parts).unzip();
        let source = Source {
            shape: self.shape.clone(),
            dtype: self.dtype,
            tensors,
            expression: self.expression.clone(),
        };
        (source, handles)
    }

    /// The report's name for a kernel that reads this source by `plan`.
    pub fn describe(&self, plan: impl Display) -> String {
        let loaded = match self.operations {
            0 => plan.to_string(),
            1 => format!("{plan}, 1 operation on load"),
            operations => format!("{plan}, {operations} operations on load"),
        };
        match self.on_store {
            0 => loaded,
            operations => format!("{loaded}, {operations} on store"),
        }
    }
}

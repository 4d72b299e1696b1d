use burn_backend::DType;
use burn_ir::TensorIr;

use super::{Name, Router};
use crate::{Config, Route, graph::is_kernel_float, report::Counter};

/// Why a call goes to burn's own operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fallback {
    #[error("the family is disabled")]
    Disabled,
    #[error("no kernel for {}", .0.name())]
    Dtype(DType),
    #[error("no kernel for {0}")]
    Missing(&'static str),
    #[error("there are no elements")]
    Empty,
    /// We have a kernel, which strict mode takes.
    #[error("ours is not known to be faster for {0}")]
    Slower(&'static str),
}

impl Fallback {
    /// Notes the fallback in the report, or panics if strict mode forbids it. burn makes that panic
    /// the error of every tensor that the run writes.
    pub fn record(self, (family, operator): Name, config: &Config) {
        assert!(
            !config.strict || matches!(self, Self::Disabled | Self::Empty),
            "burn-jet: {operator} would go to burn, which strict mode forbids: {self}"
        );
        Counter::of(family, operator, Route::Burn(self.to_string())).count();
    }
}

impl Router<'_> {
    /// What every family asks of the tensors that a call spans.
    pub(super) fn admit(&self, (family, _): Name, tensors: &[&TensorIr]) -> Result<(), Fallback> {
        if self.config.is_disabled(family) {
            return Err(Fallback::Disabled);
        }
        tensors
            .iter()
            .try_for_each(|tensor| match self.graph.shape(tensor).iter().product() {
                0 => Err(Fallback::Empty),
                elements if self.limits.address_type(elements).is_ok() => Ok(()),
                _ => Err(Fallback::Missing(
                    "2^31 elements or more with this device's 32-bit indices",
                )),
            })
    }

    /// The same for a family that computes in f32.
    pub(super) fn admit_floats(&self, name: Name, tensors: &[&TensorIr]) -> Result<(), Fallback> {
        self.admit(name, tensors)?;
        let mut dtypes = tensors.iter().map(|tensor| tensor.dtype);
        let other = dtypes.find(|&dtype| !is_kernel_float(dtype));
        other.map_or(Ok(()), |dtype| Err(Fallback::Dtype(dtype)))
    }

    /// The same for a family whose floats have one type.
    pub(super) fn admit_alike(&self, name: Name, tensors: &[&TensorIr]) -> Result<(), Fallback> {
        self.admit_floats(name, tensors)?;
        match tensors
            .iter()
            .all(|tensor| tensor.dtype == tensors[0].dtype)
        {
            true => Ok(()),
            false => Err(Fallback::Missing("operands of different types")),
        }
    }

    /// Leaves a call to burn if it `is` of a kind that burn may do better.
    pub(super) fn defer_if(&self, is: bool, kind: &'static str) -> Result<(), Fallback> {
        match is && !self.config.strict {
            true => Err(Fallback::Slower(kind)),
            false => Ok(()),
        }
    }

    /// Leaves a call to burn if it has tensor cores for that, and we have none.
    pub(super) fn defer_for_tensor_cores(&self, burn_has_them: bool) -> Result<(), Fallback> {
        self.defer_if(
            burn_has_them && !self.limits.tensor_cores,
            "tensor cores, which it takes only on CUDA and with the plugin's feature `cuda`",
        )
    }
}

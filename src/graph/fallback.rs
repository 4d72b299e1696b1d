//! When a call of one of our families goes to burn.

use burn_backend::{DType, Shape};
use burn_jet_kernels::Limits;

use super::{Layer, Node, check};
use crate::{Config, Family, Route, report::Counter, runtime::Engine};

/// Why a call goes to burn's own operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Fallback {
    #[error("the family is disabled")]
    Disabled,
    #[error("no kernel for {}", .0.name())]
    Dtype(DType),
    #[error("no kernel for 2^31 elements or more with this device's 32-bit indices")]
    Addressing,
    #[error("no kernel for an empty input with an output that is not")]
    Empty,
    #[cfg(feature = "autodiff")]
    #[error("no kernel for the gradient of its targets or weights")]
    Gradient,
    /// We have a kernel, which strict mode takes.
    #[error("ours is not known to be faster for {0}")]
    Slower(&'static str),
}

/// Whether the kernels of `family` take the floats of `tensor`. Nothing is reported.
pub(crate) fn is_ours<L: Layer>(family: Family, operator: &str, tensor: &Node<L>) -> bool {
    Fallback::for_floats(family, operator, tensor, &Config::current()).is_none()
}

impl Fallback {
    /// The fallback, if any, that every family shares, for tensors of up to `elements` elements.
    ///
    /// Panics where burn could not index them either.
    pub fn common(
        family: Family,
        operator: &str,
        limits: &Limits,
        elements: usize,
        config: &Config,
    ) -> Option<Self> {
        if config.is_disabled(family) {
            return Some(Self::Disabled);
        }
        let error = limits.address_type(elements).err()?;
        assert!(
            u32::try_from(elements).is_ok(),
            "burn-jet: {operator}: {error}"
        );
        Some(Self::Addressing)
    }

    fn for_floats<L: Layer>(
        family: Family,
        operator: &str,
        input: &Node<L>,
        config: &Config,
    ) -> Option<Self> {
        let (limits, dtype) = (input.device().limits(), input.dtype());
        Self::common(
            family,
            operator,
            limits,
            input.dims().num_elements(),
            config,
        )
        .or((!check::is_kernel_float(dtype)).then_some(Self::Dtype(dtype)))
        .or(input.is_empty().then_some(Self::Empty))
    }

    /// Whether an operator on the floats of `input` goes to burn, which is then in the report.
    pub fn of_floats<L: Layer>(family: Family, operator: &'static str, input: &Node<L>) -> bool {
        let config = Config::current();
        Self::for_floats(family, operator, input, &config)
            .inspect(|why| why.record(family, operator, &config))
            .is_some()
    }

    /// Whether an operator that takes every dtype goes to burn, which is then in the report. It
    /// reads `input`, and writes or reads a tensor of another `shape`.
    pub fn of_sizes<L: Layer>(
        family: Family,
        operator: &'static str,
        input: &Node<L>,
        shape: &Shape,
    ) -> bool {
        let config = Config::current();
        let elements = input.dims().num_elements().max(shape.num_elements());
        Self::common(family, operator, input.device().limits(), elements, &config)
            .inspect(|why| why.record(family, operator, &config))
            .is_some()
    }

    /// Whether the kernels of `family` can index `input`. Nothing is reported.
    pub fn takes_sizes<L: Layer>(family: Family, input: &Node<L>) -> bool {
        let elements = input.dims().num_elements();
        !Config::current().is_disabled(family)
            && input.device().limits().address_type(elements).is_ok()
    }

    /// Panics if strict mode forbids the fallback.
    pub fn allow(self, operator: &str, config: &Config) {
        assert!(
            !config.strict || self == Self::Disabled,
            "burn-jet: {operator} would go to burn, which strict mode forbids: {self}"
        );
    }

    /// Notes the fallback in the report, or panics if strict mode forbids it.
    pub fn record(self, family: Family, operator: &'static str, config: &Config) {
        self.allow(operator, config);
        Counter::of(family, operator, Route::Burn(self.to_string())).count();
    }
}

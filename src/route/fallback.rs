use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::Limits;

use super::{check, device};
use crate::{
    Config, Family, Route,
    backend::Inner,
    deferred::{Deferred, JetTensor, Layer},
    report::Counter,
};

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
pub(crate) fn is_ours<B: Inner>(
    family: Family,
    operator: &str,
    tensor: &Deferred<impl Layer<Place = B::Device>>,
) -> bool {
    let (device, shape, dtype) = (tensor.device(), tensor.dims(), tensor.dtype());
    Fallback::for_floats::<B>(family, operator, device, shape, dtype, &Config::current()).is_none()
}

impl Fallback {
    /// The fallback, if any, that every family shares, for tensors of up to `elements` elements.
    ///
    /// Panics where burn could not index them either.
    pub fn common<B: Inner>(
        family: Family,
        operator: &str,
        device: &B::Device,
        elements: usize,
        config: &Config,
    ) -> Option<Self> {
        if config.is_disabled(family) {
            return Some(Self::Disabled);
        }
        if elements < Limits::NARROW_ELEMENTS {
            return None;
        }
        let error = device::limits::<B>(device).address_type(elements).err()?;
        assert!(
            u32::try_from(elements).is_ok(),
            "burn-jet: {operator}: {error}"
        );
        Some(Self::Addressing)
    }

    /// The fallback, if any, of an operator on floats of the given shape and type.
    pub fn for_floats<B: Inner>(
        family: Family,
        operator: &str,
        device: &B::Device,
        shape: &Shape,
        dtype: DType,
        config: &Config,
    ) -> Option<Self> {
        Self::common::<B>(family, operator, device, shape.num_elements(), config)
            .or((!check::is_kernel_float(dtype)).then_some(Self::Dtype(dtype)))
            .or(shape.contains(&0).then_some(Self::Empty))
    }

    /// Whether an operator on the floats of `input` goes to burn, which is then in the report.
    pub fn of_floats<B: Inner>(
        family: Family,
        operator: &'static str,
        input: &JetTensor<B>,
    ) -> bool {
        let (config, device) = (Config::current(), input.device());
        Self::for_floats::<B>(
            family,
            operator,
            device,
            input.dims(),
            input.dtype(),
            &config,
        )
        .inspect(|why| why.record(family, operator, &config))
        .is_some()
    }

    /// Whether an operator that takes every dtype goes to burn, which is then in the report. It
    /// reads `input`, and writes or reads a tensor of another `shape`.
    pub fn of_sizes<B: Inner>(
        family: Family,
        operator: &'static str,
        input: &JetTensor<B>,
        shape: &Shape,
    ) -> bool {
        let config = Config::current();
        let elements = input.dims().num_elements().max(shape.num_elements());
        Self::common::<B>(family, operator, input.device(), elements, &config)
            .inspect(|why| why.record(family, operator, &config))
            .is_some()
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

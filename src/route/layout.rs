//! Elementwise arithmetic that keeps the layout of its input. burn's fused kernels write row-major.

use burn_backend::TensorMetadata;

use super::{
    Fallback,
    rows::{Call, Extent},
};
use crate::{
    Config, Family,
    backend::Inner,
    deferred::{JetTensor, Load, Op},
};

const NAME: &str = "elementwise";

/// Computes `tensor` with its axes in the order of its largest operand, if it is deferred
/// arithmetic. A convolution's incoming gradient then stays channels-last.
pub(crate) fn keep<B: Inner>(tensor: &JetTensor<B>) {
    if !matches!(tensor.recorded(), Some(Op::Elementwise(_))) {
        return;
    }
    let (config, shape, dtype) = (Config::current(), tensor.shape(), tensor.dtype());
    let device = tensor.device();
    if Fallback::for_floats::<B>(Family::Layout, NAME, device, &shape, dtype, &config).is_some() {
        return;
    }
    let mut load = Load::new(&config);
    load.read(tensor, 0);
    let has_order = load.tensors.iter().any(|read| *read.dims() == shape);
    if load.operations == 0 || !has_order {
        return;
    }
    tensor.claim();
    let call = Call {
        family: Family::Layout,
        operator: NAME,
        shape,
        dtype,
        extent: Extent::Elementwise,
        totals: None,
    };
    tensor.downgrade().supply(call.launch(load).0);
}

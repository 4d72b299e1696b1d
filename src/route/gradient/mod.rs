//! The backward kernels. Each applies what leads to its incoming gradient as it loads.

mod extreme;
mod layer_norm;
mod loss;
mod softmax;

use burn_backend::TensorMetadata;

pub(crate) use self::{
    extreme::extreme,
    layer_norm::LayerNorm,
    loss::{bce, cross_entropy},
    softmax::{Slope, softmax},
};
use super::rows::{Call, Extent};
use crate::{
    Config, Family,
    backend::Inner,
    deferred::{JetTensor, Load},
};

/// A load that is about to take in `gradient`.
fn load_for<B: Inner>(gradient: &JetTensor<B>) -> Load<B> {
    gradient.claim();
    Load::new(&Config::current())
}

/// The call that stores a gradient like `tensor`.
fn call<B: Inner>(
    family: Family,
    operator: &'static str,
    tensor: &JetTensor<B>,
    extent: Extent,
) -> Call {
    Call {
        family,
        operator,
        shape: tensor.shape(),
        dtype: tensor.dtype(),
        extent,
        totals: None,
    }
}

//! Kernels of burn's that ignore some strides.

use crate::graph::{Inner, JetTensor};

/// The `bias` of one of burn's convolutions, which take it to be compact.
pub(crate) fn bias<B: Inner>(bias: Option<JetTensor<B>>) -> Option<JetTensor<B>> {
    bias.map(|bias| bias.row_major("a bias"))
}

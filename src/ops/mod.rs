//! Fused losses that burn has no call for.

mod bce;
mod cross_entropy;
mod reduction;

pub use bce::{BceOptions, bce};
pub use cross_entropy::{CrossEntropyOptions, cross_entropy};
pub use reduction::{Mean, Reduction, Sum, Unreduced};

use self::sealed::Losses;
use crate::{
    backend::{Inner, Jet},
    deferred::JetTensor,
    route::{self, bce::Elements, cross_entropy::Rows},
};

/// A backend of burn-jet, alone or under either `Autodiff`.
pub trait JetBackend: Losses {}

impl<B: Losses> JetBackend for B {}

pub(crate) mod sealed {
    use burn_backend::{
        Backend,
        tensor::{FloatTensor, IntTensor},
    };

    use super::{Elements, Rows};

    /// The kernels behind this module. Each gives nothing if burn's operations are to be used.
    pub trait Losses: Backend {
        fn fused_bce(loss: Elements<FloatTensor<Self>>) -> Option<FloatTensor<Self>>;

        fn fused_cross_entropy(
            loss: Rows<FloatTensor<Self>, IntTensor<Self>>,
        ) -> Option<FloatTensor<Self>>;
    }
}

impl<B: Inner> Losses for Jet<B> {
    fn fused_bce(loss: Elements<JetTensor<B>>) -> Option<JetTensor<B>> {
        (!route::bce::falls_back(&loss)).then(|| loss.defer())
    }

    fn fused_cross_entropy(loss: Rows<JetTensor<B>, JetTensor<B>>) -> Option<JetTensor<B>> {
        (!loss.falls_back()).then(|| loss.forward(false).0)
    }
}

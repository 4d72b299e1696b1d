//! Dropout's draws for tensors of four axes. They wait as a seed, from which attention makes them in its registers.

use burn_backend::{DType, Distribution, Shape};
use burn_jet_kernels::{
    Limits, View,
    attention::{self as kernel, Number, SEED_LEN},
    transform::Expression,
};
use cubecl::{Runtime, client::ComputeClient};

use crate::{
    Config, Family,
    graph::{Anchor, Inner, Jet, JetNode, JetTensor, Node, check, launch},
    runtime::{Engine, Job, Launch, Launched, element},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Draws {
    keep: Number,
    shape: [usize; 4],
    dtype: DType,
}

/// A random tensor of this `kind`. `by_burn` makes any other than such draws, and their seed.
pub(crate) fn random<B: Inner>(
    (shape, dtype): (Shape, DType),
    distribution: Distribution,
    by_burn: impl Fn(Shape, Distribution, DType) -> JetTensor<B>,
) -> JetTensor<B> {
    if let Distribution::Bernoulli(keep) = distribution
        && let Ok(sizes) = <[usize; 4]>::try_from(&shape[..])
        && !shape.contains(&0)
        && (0.0..1.0).contains(&(keep as f32))
        && B::Engine::IS_GPU
        && check::is_kernel_float(dtype)
        && !Config::current().is_disabled(Family::Elementwise)
    {
        let seed = by_burn(Shape::new([SEED_LEN]), Distribution::Default, DType::F32);
        let draws = Draws {
            keep: (keep as f32).into(),
            shape: sizes,
            dtype,
        };
        return JetTensor::anchored(draws, vec![seed], (shape, dtype));
    }
    by_burn(shape, distribution, dtype)
}

/// The share that `tensor` keeps and its seed, if it is draws of this `shape` that have yet to be made.
pub(crate) fn waiting<B: Inner>(
    tensor: &JetNode<B>,
    shape: &Shape,
) -> Option<(Number, JetTensor<B>)> {
    let (draws, seed) = tensor
        .anchor::<Draws>()
        .filter(|_| tensor.dims() == shape)?;
    Some((draws.keep, seed[0].held()))
}

impl<B: Inner> Anchor<B> for Draws {
    fn compute(
        &self,
        seed: Vec<JetTensor<B>>,
        _: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let outputs = vec![(result.dims().clone(), result.dtype())];
        launch(Family::Elementwise, "bernoulli", seed, outputs, *self).remove(0)
    }

    fn may_wait(&self) -> bool {
        true
    }
}

impl Job for Draws {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        seed: Vec<View>,
    ) -> Launched {
        let kind = (self.shape, element(self.dtype));
        let draws = kernel::bernoulli(client, limits, &seed[0], self.keep.get(), kind)?;
        Ok(Launch::new(vec![draws], "hashed"))
    }
}

use crate::{
    backend::{Inner, Jet, shared::*},
    deferred::JetTensor,
    route,
};

impl<B: Inner> ModuleOps<Self> for Jet<B> {
    fn conv2d(
        x: JetTensor<B>,
        weight: JetTensor<B>,
        bias: Option<JetTensor<B>>,
        options: ConvOptions<2>,
    ) -> JetTensor<B> {
        route::conv2d::forward(x, weight, bias, options)
    }

    fn layer_norm(
        tensor: JetTensor<B>,
        gamma: JetTensor<B>,
        beta: Option<JetTensor<B>>,
        epsilon: f64,
    ) -> JetTensor<B> {
        match route::layer_norm::is_fused(&tensor, &gamma, beta.as_ref()) {
            true => route::layer_norm::forward(tensor, gamma, beta, epsilon, false).0,
            false => route::layer_norm::by_parts(tensor, gamma, beta, epsilon),
        }
    }

    shared_module!(B);
}

//! Products of float matrices on the CPU. On a GPU they are burn's.

use burn_backend::ops::FloatTensorOps;
use burn_jet_kernels::{Limits, View};
use cubecl::{Runtime, client::ComputeClient};

#[cfg(feature = "cpu")]
use crate::runtime::{Launch, cpu};
use crate::{
    Family,
    graph::{Fallback, Inner, JetTensor, burn::count, check, launch, queue},
    runtime::{Engine, Job, Launched},
    workarounds::empty,
};

const NAME: &str = "matmul";

/// The product of the matrices in the last two axes, whose other axes broadcast.
pub(crate) fn call<B: Inner>(a: JetTensor<B>, b: JetTensor<B>) -> JetTensor<B> {
    if let Some(zeros) = empty::matmul(&a, &b) {
        return zeros;
    }
    queue::flush();
    if B::Engine::IS_GPU {
        count(NAME);
        return by_burn!(float_matmul(a, b));
    }
    check::same_dtype(NAME, &a, &b);
    let shape = check::multiplied(&a, &b);
    if Fallback::of_sizes(Family::Matmul, NAME, &a, &shape) {
        return by_burn!(float_matmul(a, b));
    }
    let outputs = vec![(shape, a.dtype())];
    launch(Family::Matmul, NAME, vec![a, b], outputs, Multiplying).remove(0)
}

#[derive(PartialEq, Eq, Hash)]
struct Multiplying;

impl Job for Multiplying {
    fn launch<R: Runtime>(&self, _: &ComputeClient<R>, _: &Limits, _: Vec<View>) -> Launched {
        unreachable!("it goes to burn there")
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        Ok(Launch::new(
            vec![cpu::matmul(&inputs[0], &inputs[1])?],
            "gemm",
        ))
    }
}

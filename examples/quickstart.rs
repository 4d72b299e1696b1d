//! Swaps burn-jet in for burn's backend, and shows which kernels ran.

use burn::tensor::{Tensor, activation::softmax};

type B = burn_jet::Wgpu; // or burn_jet::Cuda

fn main() {
    let logits = Tensor::<B, 2>::from_floats([[1., 2., 3.], [0., 0., 0.]], &Default::default());
    let probabilities = softmax(logits, 1);
    println!("{probabilities}");
    println!("sum: {}", probabilities.sum().into_scalar());
    println!("{}", burn_jet::report());
}

//! The input of a loss: a matrix, which in training is reshaped from three axes as a model's is.

use burn::tensor::{
    Distribution, Tensor,
    backend::{AutodiffBackend, Backend},
};

use super::{Output, Outputs, Pass, inputs::Inputs, leaf};
use crate::host::Host;

/// The rows are those of this many sequences, or of the most that divide them.
const SEQUENCES: usize = 8;

pub enum Logits<B: Backend> {
    Matrix(Tensor<B, 2>),
    Sequences(Tensor<B, 3>),
}

impl<B: Backend> Logits<B> {
    /// Random logits, and their copy on the host, which is a matrix in either pass.
    pub fn new(
        inputs: &mut Inputs<B>,
        shape: [usize; 2],
        values: Distribution,
        pass: Pass,
    ) -> (Self, Host) {
        if pass == Pass::Forward {
            let (x, host) = inputs.float(shape, values);
            return (Self::Matrix(x), host);
        }
        let [rows, classes] = shape;
        let count = (1..=SEQUENCES)
            .rfind(|&count| rows.is_multiple_of(count))
            .unwrap_or(1);
        let (x, host) = inputs.float([count, rows / count, classes], values);
        (Self::Sequences(x), host.flatten())
    }

    /// The `plain` loss of a matrix, or the `tracked` loss of sequences and its gradient.
    pub fn loss<A: AutodiffBackend<InnerBackend = B>>(
        &self,
        plain: impl FnOnce(Tensor<B, 2>) -> Tensor<B, 1>,
        tracked: impl FnOnce(Tensor<A, 2>) -> Tensor<A, 1>,
    ) -> Outputs {
        let x = match self {
            Self::Matrix(x) => return vec![Box::new(plain(x.clone()))],
            Self::Sequences(x) => leaf::<A, 3>(x),
        };
        let loss = tracked(x.clone().flatten(0, 1));
        let gradient = x.grad(&loss.backward());
        let gradient = Rows(gradient.expect("the loss depends on the leaf"));
        vec![Box::new(loss.inner()), Box::new(gradient)]
    }
}

/// Sequences that are read as a matrix.
struct Rows<B: Backend>(Tensor<B, 3>);

impl<B: Backend> Output for Rows<B> {
    fn bytes(&self) -> usize {
        self.0.bytes()
    }

    fn read(self: Box<Self>) -> Host {
        Host::new(self.0.into_data()).flatten()
    }
}

//! Keys and values that are repeated for each query head of a group: `[batch, heads, 1, length, size]`,
//! expanded, and reshaped to four axes. No strides say that, so the copy waits, and attention reads past it.

use burn_backend::{Shape, TensorMetadata};
use burn_jet_kernels::transform::Expression;

use crate::{
    graph::{Anchor, Inner, Jet, JetTensor, Node},
    runtime::Engine,
};

const TRANSPOSED: [usize; 4] = [0, 1, 3, 2];

/// The heads of its operand, each so many `times` in a row.
#[derive(Clone, Copy)]
struct Repeated {
    times: usize,
    is_transposed: bool,
}

impl Repeated {
    fn of<B: Inner>(self, heads: JetTensor<B>) -> JetTensor<B> {
        let mut shape = heads.shape();
        shape[1] *= self.times;
        if self.is_transposed {
            shape[..].swap(2, 3);
        }
        let kind = (shape, heads.dtype());
        let repeated = JetTensor::anchored(self, vec![heads], kind);
        repeated.prefer(3 - usize::from(self.is_transposed));
        repeated
    }
}

impl<B: Inner> Anchor<B> for Repeated {
    fn compute(
        &self,
        mut operands: Vec<JetTensor<B>>,
        _: Expression,
        _: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let [batch, heads, len, size] = operands[0].dims().dims();
        let apart = |times| Shape::new([batch, heads, times, len, size]);
        let all = (operands.remove(0).reshaped(apart(1))).expanded(apart(self.times));
        let copy = all.reshaped(Shape::new([batch, heads * self.times, len, size]));
        match self.is_transposed {
            true => copy.permuted(&TRANSPOSED),
            false => copy,
        }
    }

    fn may_wait(&self) -> bool {
        true
    }
}

/// `tensor` under another `shape`, as a waiting copy if that repeats its heads.
pub(crate) fn reshape<B: Inner>(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
    if let [batch, heads, times, len, size] = tensor.dims()[..]
        && heads.min(times) > 1
        && shape[..] == [batch, heads * times, len, size]
        && B::Engine::IS_GPU
        && let Some(own) = tensor.unexpanded(2)
    {
        let repeated = Repeated {
            times,
            is_transposed: false,
        };
        return repeated.of(own.reshaped(Shape::new([batch, heads, len, size])));
    }
    tensor.reshaped(shape)
}

/// `tensor` with its axes rearranged, if that transposes such a copy, which then goes on waiting.
pub(crate) fn transposed<B: Inner>(tensor: &JetTensor<B>, axes: &[usize]) -> Option<JetTensor<B>> {
    let (repeated, heads) = tensor.anchor::<Repeated>().filter(|_| axes == TRANSPOSED)?;
    let turned = Repeated {
        is_transposed: !repeated.is_transposed,
        ..*repeated
    };
    Some(turned.of(heads[0].held()))
}

pub(crate) fn is_waiting<B: Inner>(tensor: &JetTensor<B>) -> bool {
    tensor.anchor::<Repeated>().is_some()
}

/// The heads that `tensor` is waiting to repeat, or else `tensor`.
pub(crate) fn distinct<B: Inner>(tensor: &JetTensor<B>) -> JetTensor<B> {
    match tensor.anchor::<Repeated>() {
        Some((repeated, heads)) if !repeated.is_transposed => heads[0].held(),
        _ => tensor.clone(),
    }
}

//! Turns the operations that follow a reduction into a transform on store.
//!
//! burn fuses `x.sum_dim(1) / n` or `(mean + eps).sqrt()` into its own reduction. On a small tensor
//! the launches are all of the cost, so ours must not need more of them.

use burn_backend::TensorMetadata;
use burn_jet_kernels::transform::Expression;

use super::{Elementwise, JetTensor, Op};
use crate::{
    backend::Inner,
    route::{reduce::Reduce, stream::element},
};

impl<B: Inner> Elementwise<B> {
    /// The only tensor of a function that may follow a reduction in its kernel.
    fn sole_operand(&self) -> Option<&JetTensor<B>> {
        match self {
            Self::Unary(_, x, _) | Self::Clamp(x, ..) => Some(x),
            Self::Scalar(op, x, _) if !op.is_comparison() => Some(x),
            _ => None,
        }
    }

    /// The operand, if it is a deferred reduction, or a function of one alone.
    pub(super) fn reduced_operand(&self) -> Option<&JetTensor<B>> {
        self.sole_operand()
            .filter(|operand| match operand.recorded() {
                Some(Op::Reduce(_)) => true,
                Some(Op::Elementwise(op)) => op.reduced_operand().is_some(),
                _ => false,
            })
    }

    /// The reduction that leads to this operation, and the steps from its result to this one's.
    /// None if anything else holds a value on the way.
    pub(super) fn as_reduction(&self) -> Option<(Reduce<B>, Expression)> {
        let mut expression = Expression::identity();
        let reduce = self.trace(&mut expression, 1)?;
        Some((reduce, expression))
    }

    /// `holders` is how many copies of this operation there are, each of which holds its operand.
    fn trace(&self, expression: &mut Expression, holders: usize) -> Option<Reduce<B>> {
        let operand = self
            .sole_operand()
            .filter(|operand| operand.holders() == holders)?;
        let reduce = match operand.recorded()? {
            Op::Reduce(reduce) if reduce.takes_transform_on_store() => reduce,
            Op::Elementwise(copy) => copy.trace(expression, 2)?,
            _ => return None,
        };
        let input = expression.round(expression.result(), element(operand.dtype()));
        self.add_steps(expression, &[input]);
        Some(reduce)
    }
}

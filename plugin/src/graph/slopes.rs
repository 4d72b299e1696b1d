//! Follows the steps of a divisor's gradient in f16, `g * (-a / (b * b))`, so that one run holds them.
//!
//! burn may offer the negation and the square in either order.

use burn_backend::DType;
use burn_ir::{OperationIr, TensorId};
use burn_jet_kernels::transform::Binary;

use super::{Kind, Link};

#[derive(Debug, Clone, Default)]
pub(crate) struct Slopes {
    /// Results that may be a negation, or are a square.
    parts: Vec<TensorId>,
    quotients: Vec<TensorId>,
    /// Whether the latest operation was a step. A sum may follow the last.
    is_under_way: bool,
}

impl Slopes {
    /// Takes in an operation, and tells whether it continues such a gradient.
    pub fn advance(&mut self, operation: &OperationIr, kind: &Kind) -> bool {
        let was_under_way = self.is_under_way;
        let result = operation.outputs().find(|x| x.dtype == DType::F16);
        let (Some(result), Kind::Link(link)) = (result, kind) else {
            self.is_under_way &= matches!(kind, Kind::Drop | Kind::View);
            return self.is_under_way;
        };
        let inputs = Vec::from_iter(operation.inputs().map(|input| input.id));
        self.is_under_way = true;
        match (link, &inputs[..]) {
            (Link::Scalar(Binary::Mul, _), _) => self.parts.push(result.id),
            (Link::Binary(Binary::Mul), [a, b]) if a == b => self.parts.push(result.id),
            (Link::Binary(Binary::Mul), [_, factor]) if self.quotients.contains(factor) => {}
            (Link::Binary(Binary::Div), _) if inputs.iter().all(|x| self.parts.contains(x)) => {
                self.quotients.push(result.id)
            }
            _ => self.is_under_way = false,
        }
        was_under_way && self.is_under_way
    }

    pub fn is_under_way(&self) -> bool {
        self.is_under_way
    }

    pub fn has_quotient(&self) -> bool {
        !self.quotients.is_empty()
    }
}

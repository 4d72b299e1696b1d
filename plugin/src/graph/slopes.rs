//! Follows the steps of a divisor's gradient in f16, `g * (-a / (b * b))`, from the square on.

use burn_backend::DType;
use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};
use burn_jet_kernels::transform::Binary;

use super::{Kind, Link, Node};

#[derive(Debug, Clone, Default)]
pub(crate) struct Slopes {
    /// The results in f16 so far, and the steps among them.
    results: Vec<TensorId>,
    steps: Vec<TensorId>,
    /// The result of the latest operation, if that was a step.
    latest: Option<TensorId>,
    may_hold_one: bool,
}

impl Slopes {
    /// Takes in an operation, and tells whether it is a step or reads the one just before it.
    pub fn advance(&mut self, operation: &OperationIr, kind: &Kind) -> bool {
        if *kind == Kind::Drop {
            return self.is_under_way();
        }
        let latest = self.latest.take();
        let result = operation.outputs().find(|x| x.dtype == DType::F16);
        if let (Some(result), Kind::Link(Link::Binary(op @ (Binary::Mul | Binary::Div)))) =
            (result, kind)
            && let [a, b] = Vec::from_iter(operation.inputs())[..]
        {
            // Nothing tells a fuser whether another run has made `b` as a step.
            let is_handed_over =
                b.status == TensorStatus::ReadWrite && !self.results.contains(&b.id);
            let is_step = match op {
                Binary::Mul => a.id == b.id || self.steps.contains(&b.id),
                _ => is_handed_over || self.steps.contains(&b.id),
            };
            self.may_hold_one |= is_step || is_handed_over;
            self.latest = is_step.then_some(result.id);
            self.steps.extend(self.latest);
        }
        self.results.extend(result.map(|result| result.id));
        self.is_under_way() || operation.inputs().any(|input| Some(input.id) == latest)
    }

    pub fn is_under_way(&self) -> bool {
        self.latest.is_some()
    }

    pub fn may_hold_one(&self) -> bool {
        self.may_hold_one
    }
}

impl Node {
    /// Its right operand, if it is a product or a quotient in f16. Each step reads the one before there.
    pub fn step_operand(&self) -> Option<&TensorIr> {
        let suits = matches!(
            self.kind,
            Kind::Link(Link::Binary(Binary::Mul | Binary::Div))
        );
        self.inputs
            .get(1)
            .filter(|x| suits && x.dtype == DType::F16)
    }
}

//! Follows a stream of operations, so that a run does not end in the middle of a chain.

use burn_ir::{OperationIr, TensorId};
use burn_jet_kernels::{
    index::Form,
    transform::{Binary, Unary},
};

use super::{Kind, Link, View, Wanted};
use crate::operator::Operator;

#[derive(Debug, Clone, Default)]
pub(crate) struct Progress {
    softmax: Stage,
    /// A reduction's result and what was made of it, while each operation since has read one of them.
    reduced: Vec<TensorId>,
    /// Whether nothing but elementwise work and concatenations have come since a product that can apply work on store.
    follows_host: bool,
    /// The result of the latest operation, if that was a swap that may lead to a row for each channel.
    swapped: Option<TensorId>,
    /// Whether anything has come but reductions, views and drops.
    is_mixed: bool,
}

/// How far the latest operations have come in a softmax, by their kinds alone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    None,
    Max,
    Shifted,
    Exponential,
    Sum,
    Log,
    /// A cross-entropy would gather from it next.
    LogSoftmax,
}

impl Progress {
    /// Takes in an operation, and tells whether it continues a chain.
    pub fn advance(&mut self, operation: &OperationIr, kind: &Kind) -> bool {
        let ends_swap = self.ends_swap(operation, kind);
        if *kind != Kind::Drop {
            let swapped = operation.outputs().next().map(|output| output.id);
            self.swapped = swapped.filter(|_| *kind == Kind::View(View::Swap));
        }
        match kind {
            Kind::Drop | Kind::View(_) => ends_swap || self.is_under_way(),
            _ => {
                let is_hosted = self.follows_host && matches!(kind, Kind::Link(_) | Kind::Cat(_));
                self.follows_host = is_hosted || kind.is_host();
                is_hosted | self.advance_softmax(kind) | self.advance_reduction(operation, kind)
            }
        }
    }

    pub fn is_under_way(&self) -> bool {
        self.softmax != Stage::None
            || !self.reduced.is_empty()
            || self.follows_host
            || self.swapped.is_some()
    }

    /// Whether `operation` makes such rows.
    pub fn ends_swap(&self, operation: &OperationIr, kind: &Kind) -> bool {
        *kind == Kind::View(View::Matrix)
            && operation
                .inputs()
                .any(|input| Some(input.id) == self.swapped)
    }

    fn advance_softmax(&mut self, kind: &Kind) -> bool {
        use {Binary::*, Kind::*};
        let (next, continues) = match (self.softmax, kind) {
            (_, Reduce(Operator::Max, Some(_), Wanted::Values | Wanted::Both)) => {
                (Stage::Max, false)
            }
            (Stage::Max, Link(self::Link::Binary(Sub))) => (Stage::Shifted, true),
            (Stage::Shifted, Link(self::Link::Unary(Unary::Exp))) => (Stage::Exponential, true),
            (Stage::Exponential, Reduce(Operator::Sum, Some(_), _)) => (Stage::Sum, true),
            (Stage::Sum, Link(self::Link::Unary(Unary::Log))) => (Stage::Log, true),
            (Stage::Log, Link(self::Link::Binary(Sub))) => (Stage::LogSoftmax, true),
            (Stage::Sum, Link(self::Link::Binary(Div)))
            | (Stage::LogSoftmax, Lookup(Form::Elements(_))) => (Stage::None, true),
            _ => (Stage::None, false),
        };
        self.softmax = next;
        continues
    }

    /// A mean along an axis may begin a norm. Reductions in a row share a run, which saves the host
    /// a few microseconds for each. No other keeps a run open: in a search that goes on past a loss,
    /// burn cuts the backward pass into more kernels, or finds no order and fuses nothing.
    fn advance_reduction(&mut self, operation: &OperationIr, kind: &Kind) -> bool {
        self.is_mixed |= !matches!(kind, Kind::Reduce(..));
        let begins = !self.is_mixed || matches!(kind, Kind::Reduce(Operator::Mean, Some(_), _));
        let mut inputs = operation.inputs();
        let continues = matches!(kind, Kind::Link(_) | Kind::Reduce(_, Some(_), _))
            && inputs.any(|input| self.reduced.contains(&input.id));
        if !continues {
            self.reduced.clear();
        }
        if continues || begins {
            self.reduced
                .extend(operation.outputs().map(|output| output.id));
        }
        continues
    }
}

//! The steps of an expression, and what can be told from them before a kernel is compiled.

use cubecl::ir::ElemType;

use super::{Binary, Unary};

/// The result of a step of an [`Expression`](super::Expression).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(u16);

impl Value {
    /// Every launch builds and hashes its steps, so those are kept small.
    pub(super) fn at(place: usize) -> Self {
        Self(place.try_into().expect("no kernel has so many steps"))
    }

    /// The place of its step.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// One operation of an [`Expression`](super::Expression).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Input(usize),
    Constant(usize),
    /// A constant that an f32 cannot hold, by its place among those of its kind.
    Exact(Exact, usize),
    /// One of the row's totals, counted over all stages.
    Total(usize),
    /// 1 at the row's picked position, and 0 elsewhere.
    Hit,
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    Select(Value, Value, Value),
    Clamp(Value, Value, Value),
    /// The binary cross-entropy of a probability and its target, with a weight of positives and a
    /// floor of the logarithms.
    Bce(Value, Value, Option<Value>, Option<Value>),
    Round(ElemType, Value),
    /// An earlier value again.
    Same(Value),
    /// A value that is never above zero, in a form that fast math cannot reorder with its uses.
    NonPositive(Value),
}

/// The kinds of constants other than f32.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Exact {
    /// An integer of up to 32 bits, of either sign.
    Word,
    /// The same of 64 bits.
    Long,
    Double,
}

/// The value of a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Literal {
    /// The bits of an f64.
    Float(u64),
    /// In two's complement.
    Integer(u64),
}

/// The totals that one reading of a row gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stage {
    pub lead: Option<Lead>,
    pub sum: Value,
}

/// A total that comes before a stage's sum, and on which that sum's terms depend.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lead {
    /// A value's maximum. The terms are the exponentials of the distances from it.
    Max(Value),
    /// A value's sum. The terms are the squares of the distances from its mean.
    Sum(Value),
}

impl Stage {
    /// The value that must be known of an element before any of the totals is.
    pub(crate) fn input(self) -> Value {
        match self.lead {
            Some(Lead::Max(x) | Lead::Sum(x)) => x,
            None => self.sum,
        }
    }

    pub(crate) fn has_max(self) -> bool {
        matches!(self.lead, Some(Lead::Max(_)))
    }

    pub(crate) fn has_mean(self) -> bool {
        matches!(self.lead, Some(Lead::Sum(_)))
    }
}

impl Step {
    pub fn operands(self) -> impl Iterator<Item = usize> {
        let operands = match self {
            Self::Input(_) | Self::Constant(_) | Self::Exact(..) | Self::Total(_) | Self::Hit => {
                [None; 4]
            }
            Self::Unary(_, a) | Self::Round(_, a) | Self::Same(a) | Self::NonPositive(a) => {
                [Some(a), None, None, None]
            }
            Self::Binary(_, a, b) => [Some(a), Some(b), None, None],
            Self::Select(a, b, c) | Self::Clamp(a, b, c) => [Some(a), Some(b), Some(c), None],
            Self::Bce(a, b, c, d) => [Some(a), Some(b), c, d],
        };
        operands.into_iter().flatten().map(Value::index)
    }
}

/// Whether the steps read `tensor`.
pub(crate) fn reads(steps: &[Step], tensor: usize) -> bool {
    steps.contains(&Step::Input(tensor))
}

/// For each step, whether it has one value throughout a row, given which tensors have.
pub(crate) fn uniform(steps: &[Step], is_fixed: impl Fn(usize) -> bool) -> Vec<bool> {
    let mut uniform: Vec<bool> = Vec::with_capacity(steps.len());
    for step in steps {
        uniform.push(match *step {
            Step::Input(tensor) => is_fixed(tensor),
            Step::Hit => false,
            _ => step.operands().all(|operand| uniform[operand]),
        });
    }
    uniform
}

use cubecl::ir::ElemType;

use super::{Binary, Unary};

/// The result of a step of an [`Expression`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(pub(super) usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Input(usize),
    Constant(usize),
    Unary(Unary, Value),
    Binary(Binary, Value, Value),
    Select(Value, Value, Value),
    Clamp(Value, Value, Value),
    /// The binary cross-entropy of a probability and its target.
    Bce(Value, Value),
    Round(ElemType, Value),
}

/// Elementwise arithmetic on some tensors, as a list of steps. Its value is the last step's.
///
/// The steps are compiled into the kernel. The constants are launch arguments, so a new one
/// compiles nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Expression {
    pub(super) steps: Vec<Step>,
    pub(super) constants: Vec<f32>,
}

impl Expression {
    /// The expression that reads tensor 0 as it is.
    pub fn identity() -> Self {
        let mut expression = Self::default();
        expression.input(0);
        expression
    }

    /// The value of the whole expression so far.
    pub fn result(&self) -> Value {
        Value(self.steps.len() - 1)
    }

    /// An element of a tensor.
    pub fn input(&mut self, tensor: usize) -> Value {
        self.push(Step::Input(tensor))
    }

    /// A number.
    pub fn constant(&mut self, value: f32) -> Value {
        self.constants.push(value);
        self.push(Step::Constant(self.constants.len() - 1))
    }

    /// `op(x)`.
    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        self.push(Step::Unary(op, x))
    }

    /// `op(a, b)`.
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.push(Step::Binary(op, a, b))
    }

    /// `then` where `condition` is not zero, and `otherwise` elsewhere.
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Value {
        self.push(Step::Select(condition, then, otherwise))
    }

    /// `x`, brought within `low` and `high`.
    pub fn clamp(&mut self, x: Value, low: Value, high: Value) -> Value {
        self.push(Step::Clamp(x, low, high))
    }

    /// `x` as it would be after a store to a tensor of `dtype`. Only floats and signed integers of
    /// fewer than 32 bits change it.
    pub fn round(&mut self, x: Value, dtype: ElemType) -> Value {
        match dtype.size() < 4 && !dtype.is_unsigned_int() {
            true => self.push(Step::Round(dtype, x)),
            false => x,
        }
    }

    /// Whether the steps hold a logarithm, which takes about as long as the load of its operand.
    pub(crate) fn is_costly(&self) -> bool {
        use Unary::{Log, Log1p, LogSigmoid};
        let is_log = |step: &Step| {
            matches!(
                step,
                Step::Bce(..) | Step::Unary(Log | Log1p | LogSigmoid, _)
            )
        };
        self.steps.iter().any(is_log)
    }

    /// The tensors that the steps read.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().filter_map(|step| match step {
            Step::Input(tensor) => Some(*tensor),
            _ => None,
        })
    }

    pub(crate) fn push(&mut self, step: Step) -> Value {
        self.steps.push(step);
        self.result()
    }
}

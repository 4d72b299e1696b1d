use cubecl::ir::ElemType;

use super::{Binary, Exact, Lead, Literal, Stage, Step, Unary, Value, step::uniform};

/// Arithmetic on some tensors, as a list of steps. Its value is the last step's.
///
/// The steps are compiled into the kernel. The constants are launch arguments, so a new one
/// compiles nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Expression {
    pub(super) steps: Vec<Step>,
    /// The bits of each f32, so that NaN equals itself and the zeros differ.
    pub(super) constants: Vec<u32>,
    /// The bits of the other constants.
    pub(super) exact: Vec<(Exact, u64)>,
    stages: Vec<Stage>,
    picks: Option<usize>,
}

/// The parts of a softmax of `x`.
pub(crate) struct Exponentials {
    /// `x` less its row's maximum.
    pub shifted: Value,
    pub exponential: Value,
    /// The row's sum of those exponentials.
    pub sum: Value,
}

impl Expression {
    /// The expression that reads tensor 0 as it is.
    pub fn identity() -> Self {
        let mut expression = Self::default();
        expression.input(0);
        expression
    }

    /// Whether it is that one.
    pub fn is_identity(&self) -> bool {
        matches!(self.steps[..], [Step::Input(0)]) && self.picks.is_none()
    }

    /// The value of the whole expression so far.
    pub fn result(&self) -> Value {
        Value::at(self.steps.len() - 1)
    }

    /// `x` as the value of the whole expression so far.
    pub fn last(&mut self, x: Value) -> Value {
        match x == self.result() {
            true => x,
            false => self.push(Step::Same(x)),
        }
    }

    /// An element of a tensor.
    pub fn input(&mut self, tensor: usize) -> Value {
        self.push(Step::Input(tensor))
    }

    /// A number.
    pub fn constant(&mut self, value: f32) -> Value {
        self.constants.push(value.to_bits());
        self.push(Step::Constant(self.constants.len() - 1))
    }

    /// The bits of those numbers.
    pub fn constants_mut(&mut self) -> &mut [u32] {
        &mut self.constants
    }

    /// An integer of `dtype`, in two's complement.
    pub fn integer(&mut self, bits: u64, dtype: ElemType) -> Value {
        match dtype.size() {
            8 => self.exact(Exact::Long, bits),
            _ => self.exact(Exact::Word, bits),
        }
    }

    /// A number in an expression over f64.
    pub fn double(&mut self, value: f64) -> Value {
        self.exact(Exact::Double, value.to_bits())
    }

    fn exact(&mut self, kind: Exact, bits: u64) -> Value {
        let place = self.exact.iter().filter(|(own, _)| *own == kind).count();
        self.exact.push((kind, bits));
        self.push(Step::Exact(kind, place))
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

    /// `x` as it would be after a store to a tensor of `dtype`. Only types of fewer than 32 bits
    /// change it.
    pub fn round(&mut self, x: Value, dtype: ElemType) -> Value {
        match dtype.size() < 4 {
            true => self.push(Step::Round(dtype, x)),
            false => x,
        }
    }

    /// What to store in a tensor of `dtype` for `x`. The store rounds, and CUDA does that four times
    /// as fast there.
    pub(crate) fn for_store(&self, x: Value, dtype: ElemType) -> Value {
        match self.steps[x.index()] {
            Step::Round(to, unrounded) if to == dtype && dtype.is_float() => unrounded,
            _ => x,
        }
    }

    /// `x` times a number.
    pub fn scaled(&mut self, x: Value, factor: f32) -> Value {
        let factor = self.constant(factor);
        self.binary(Binary::Mul, x, factor)
    }

    /// The mean of `len` values, given their `sum`.
    pub(crate) fn mean(&mut self, sum: Value, len: usize) -> Value {
        let len = self.constant(len as f32);
        self.binary(Binary::Div, sum, len)
    }

    /// `x` less that mean.
    pub(crate) fn centred(&mut self, x: Value, sum: Value, len: usize) -> Value {
        let mean = self.mean(sum, len);
        self.binary(Binary::Sub, x, mean)
    }

    /// `1 / sqrt(variance + epsilon)`.
    pub(crate) fn inverse_deviation(&mut self, variance: Value, epsilon: f32) -> Value {
        let epsilon = self.constant(epsilon);
        let variance = self.binary(Binary::Add, variance, epsilon);
        let deviation = self.unary(Unary::Sqrt, variance);
        self.unary(Unary::Recip, deviation)
    }

    /// `1 - x`.
    pub(crate) fn complement(&mut self, x: Value) -> Value {
        let one = self.constant(1.0);
        self.binary(Binary::Sub, one, x)
    }

    /// `x`, or `floor` where that is greater. NaN stays.
    pub(crate) fn at_least(&mut self, x: Value, floor: Value) -> Value {
        let below = self.binary(Binary::Lower, x, floor);
        self.select(below, floor, x)
    }

    /// Names the integer `tensor` that picks a position in each row.
    pub fn pick_by(&mut self, tensor: usize) {
        self.picks = Some(tensor);
    }

    /// 1 at each row's picked position, and 0 elsewhere.
    pub fn hit(&mut self) -> Value {
        self.push(Step::Hit)
    }

    /// The sum of `x` over its row.
    pub fn row_sum(&mut self, x: Value) -> Value {
        let total = self.totals();
        self.stages.push(Stage { lead: None, sum: x });
        self.push(Step::Total(total))
    }

    /// The exponentials of `x` less its row's maximum, by `exp`. One reading gives both totals.
    pub(crate) fn exponentials(&mut self, x: Value, exp: Unary) -> Exponentials {
        let first = self.totals();
        let max = self.push(Step::Total(first));
        let shifted = self.binary(Binary::Sub, x, max);
        let exponential = self.unary(exp, shifted);
        self.stages.push(Stage {
            lead: Some(Lead::Max(x)),
            sum: exponential,
        });
        Exponentials {
            shifted,
            exponential,
            sum: self.push(Step::Total(first + 1)),
        }
    }

    /// `x` less the mean of its row of `len`, and the row's sum of the squares of that. One reading gives both totals.
    pub(crate) fn deviations(&mut self, x: Value, len: usize) -> [Value; 2] {
        let first = self.totals();
        let sum = self.push(Step::Total(first));
        let centred = self.centred(x, sum, len);
        let square = self.binary(Binary::Mul, centred, centred);
        self.stages.push(Stage {
            lead: Some(Lead::Sum(x)),
            sum: square,
        });
        [centred, self.push(Step::Total(first + 1))]
    }

    /// Applies `later`, an expression of floats and of one tensor, to the result so far.
    pub fn then(&mut self, later: &Self) -> Value {
        let (input, mut values) = (self.result(), Vec::<Value>::new());
        for &step in &later.steps {
            let own = |x: Value| values[x.index()];
            let value = match step {
                Step::Input(_) => input,
                Step::Constant(place) => self.constant(f32::from_bits(later.constants[place])),
                Step::Unary(op, x) => self.unary(op, own(x)),
                Step::Binary(op, a, b) => self.binary(op, own(a), own(b)),
                Step::Clamp(x, low, high) => self.clamp(own(x), own(low), own(high)),
                Step::Round(dtype, x) => self.round(own(x), dtype),
                Step::Select(when, a, b) => self.select(own(when), own(a), own(b)),
                Step::Same(x) => own(x),
                _ => panic!("{step:?} is no step of an epilogue"),
            };
            values.push(value);
        }
        self.last(values[values.len() - 1])
    }

    /// The steps, each after its operands.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The value of a step that is a constant.
    pub fn literal(&self, step: Step) -> Literal {
        let exact = |wanted: Exact, place: usize| {
            let own = self.exact.iter().filter(|(kind, _)| *kind == wanted);
            own.map(|constant| constant.1)
                .nth(place)
                .expect("it is one of these")
        };
        match step {
            Step::Constant(place) => {
                Literal::Float(f64::from(f32::from_bits(self.constants[place])).to_bits())
            }
            Step::Exact(Exact::Double, place) => Literal::Float(exact(Exact::Double, place)),
            Step::Exact(kind, place) => Literal::Integer(exact(kind, place)),
            _ => panic!("{step:?} is no constant"),
        }
    }

    /// The value of one of the totals.
    pub fn total(&self, total: usize) -> Value {
        let place = self
            .steps
            .iter()
            .position(|step| *step == Step::Total(total));
        Value::at(place.expect("it has that total"))
    }

    /// The readings of a row, in their order.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// The number of totals that each row has.
    pub fn totals(&self) -> usize {
        let totals = |stage: &Stage| 1 + usize::from(stage.lead.is_some());
        self.stages.iter().map(totals).sum()
    }

    /// The tensor that picks a position in each row.
    pub fn picks(&self) -> Option<usize> {
        self.picks
    }

    /// Whether each element depends on its own place in the tensors alone.
    pub(crate) fn is_elementwise(&self) -> bool {
        self.stages.is_empty() && self.picks.is_none()
    }

    /// The most values of one element that must wait while a total is combined.
    pub(crate) fn values_across_totals(&self, is_fixed: impl Fn(usize) -> bool) -> usize {
        let (steps, uniform) = (&self.steps, uniform(&self.steps, is_fixed));
        let waiting = |total: usize| {
            let used_later = |value| {
                steps[total..]
                    .iter()
                    .any(|step| step.operands().any(|operand| operand == value))
            };
            (0..total)
                .filter(|&value| !uniform[value] && used_later(value))
                .count()
        };
        let totals = (0..steps.len()).filter(|&at| matches!(steps[at], Step::Total(_)));
        totals.map(waiting).max().unwrap_or(0)
    }

    /// About how many instructions an element takes on a GPU.
    pub(crate) fn instructions(&self) -> usize {
        let each = |step: &Step| match step {
            Step::Constant(_) | Step::Exact(..) | Step::Same(_) => 0,
            Step::Unary(Unary::Abs | Unary::NonZero, _) => 1,
            Step::Unary(Unary::QuickExp, _) => 4,
            Step::Unary(..) | Step::Binary(Binary::Div | Binary::Pow | Binary::Atan2, ..) => 16,
            _ => 1,
        };
        self.steps.iter().map(each).sum()
    }

    /// The tensors that the steps read.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().filter_map(|step| match step {
            Step::Input(tensor) => Some(*tensor),
            _ => None,
        })
    }

    pub(crate) fn push(&mut self, step: Step) -> Value {
        // Every launch builds one, and growing by doubling would take three allocations more.
        if self.steps.capacity() == 0 {
            self.steps.reserve(32);
        }
        self.steps.push(step);
        self.result()
    }
}

//! Turns the deferred operations behind a kernel's inputs into a transform on load.

use burn_backend::TensorMetadata;
use burn_jet_kernels::transform::{Expression, Value};

use super::{Elementwise, JetTensor, Op, WeakTensor, chains};
use crate::{
    Config, Family,
    backend::Inner,
    route::{
        Fallback, bce,
        stream::{self, element},
    },
};

/// The most tensors that one kernel reads: attention's scores, dropout, bias and two masks, and
/// one more.
const MAX_TENSORS: usize = 6;
/// The most operations that a kernel applies, which bounds its compile time.
const MAX_OPERATIONS: usize = 32;

/// What a kernel computes, as an expression over the tensors that it reads from memory.
#[derive(Clone)]
pub(crate) struct Load<B: Inner> {
    pub tensors: Vec<JetTensor<B>>,
    pub expression: Expression,
    /// The name of the loss among the operations, if there is one.
    pub loss: Option<&'static str>,
    /// The casts from ints and bools among the operations. burn cannot fuse them, so one that a
    /// backward pass still holds is best computed at once, not in the middle of that pass.
    pub unfused: Vec<WeakTensor<B>>,
    /// How many deferred operations it has taken in.
    pub operations: usize,
    /// How many it applies to the result of a row, where that tells a reader something.
    pub on_store: usize,
    /// The tensors already turned into steps.
    visited: Vec<(JetTensor<B>, Value)>,
    /// Losses that stay with burn because their family is disabled.
    declined: Vec<&'static str>,
    config: Config,
    exact: bool,
}

impl<B: Inner> Load<B> {
    /// A load of nothing yet.
    pub fn new(config: &Config) -> Self {
        Self {
            tensors: Vec::new(),
            expression: Expression::default(),
            loss: None,
            unfused: Vec::new(),
            operations: 0,
            on_store: 0,
            visited: Vec::new(),
            declined: Vec::new(),
            config: config.clone(),
            exact: false,
        }
    }

    /// The load of a reduction's `input`.
    ///
    /// With `exact`, it takes only operations that give burn's very bits: a program may look for
    /// the maximum of a tensor among its elements.
    pub fn of(input: &JetTensor<B>, exact: bool, config: &Config) -> Self {
        let mut load = Self {
            exact,
            ..Self::new(config)
        };
        load.read_unless_shared(input, 0);
        load
    }

    /// As [`read`](Self::read). But a result that is held elsewhere will be written in any case,
    /// and is then less to read than the two or more whole tensors behind it.
    pub fn read_unless_shared(&mut self, input: &JetTensor<B>, later: usize) -> Value {
        let (shared, earlier) = (input.holders() > 1, self.tensors.len());
        let whole = |tensor: &&JetTensor<B>| tensor.dims() == input.dims();
        self.read_while(input, later, |load| {
            !shared || load.tensors[earlier..].iter().filter(whole).count() <= 1
        })
    }

    /// The value of `input`, with as many of its deferred operations as leave room for `later`
    /// more tensors.
    pub fn read(&mut self, input: &JetTensor<B>, later: usize) -> Value {
        self.read_while(input, later, |_| true)
    }

    /// The value of `input`, computed beforehand.
    pub fn read_stored(&mut self, input: &JetTensor<B>) -> Value {
        self.visit(input, 0)
    }

    /// Adds a tensor that the expression names by its place, which this returns.
    pub fn bind(&mut self, tensor: &JetTensor<B>) -> usize {
        self.tensors.push(tensor.clone());
        self.tensors.len() - 1
    }

    /// Lets go of the tensors that it has looked into.
    pub fn finish(&mut self) {
        self.visited.clear();
        for loss in self.declined.drain(..) {
            Fallback::Disabled.record(Family::Loss, loss, &self.config);
        }
    }

    fn read_while(
        &mut self,
        input: &JetTensor<B>,
        later: usize,
        pays: impl Fn(&Self) -> bool,
    ) -> Value {
        if !input.is_recorded() {
            return self.read_stored(input);
        }
        // A kernel may bind each tensor twice, beside three buffers of its own.
        let room = (stream::limits::<B>(input.device()).buffers - 3) / 2;
        for depth in [usize::MAX, 8, 4, 2, 1] {
            let mut load = self.clone();
            let value = load.visit(input, depth);
            if !load.tensors.is_empty()
                && load.tensors.len() + later <= room.min(MAX_TENSORS)
                && load.operations <= MAX_OPERATIONS
                && pays(&load)
            {
                *self = load;
                return value;
            }
        }
        self.read_stored(input)
    }

    fn visit(&mut self, tensor: &JetTensor<B>, depth: usize) -> Value {
        if let Some((_, value)) = self.visited.iter().find(|(seen, _)| seen.is(tensor)) {
            return *value;
        }
        let value = match self.apply(tensor, depth) {
            Some(value) => {
                self.operations += 1;
                value
            }
            None => {
                let place = self.bind(tensor);
                self.expression.input(place)
            }
        };
        self.visited.push((tensor.clone(), value));
        value
    }

    /// Adds the steps of the operation behind `tensor`, unless it is to be read from memory.
    fn apply(&mut self, tensor: &JetTensor<B>, depth: usize) -> Option<Value> {
        let depth = depth.checked_sub(1)?;
        let op = match tensor.recorded()? {
            Op::Elementwise(op) => op,
            Op::Ones(_) => return Some(self.expression.constant(1.0)),
            Op::Bce(loss) if !self.exact => {
                // Our own backward pass reads its targets as they were given.
                let unfused = self.unfused.len();
                let value = self.add_loss(&loss, depth);
                self.unfused.truncate(unfused);
                return Some(value);
            }
            _ => return None,
        };
        if let Some(loss) = chains::loss(tensor).filter(|_| !self.exact) {
            if self.config.is_disabled(Family::Loss) {
                self.declined.push(loss.name());
                return None;
            }
            return Some(self.add_loss(&loss, depth));
        }
        // The reduction behind it computes such an operation once for each of its results.
        if op.reduced_operand().is_some() {
            return None;
        }
        if self.exact && !op.gives_burns_bits() {
            return None;
        }
        let operands = op.operands().into_iter();
        let values: Vec<Value> = operands.map(|operand| self.visit(operand, depth)).collect();
        if matches!(&op, Elementwise::Cast(x) if !x.dtype().is_float()) {
            self.unfused.push(tensor.downgrade());
        }
        let value = op.add_steps(&mut self.expression, &values);
        // One over a count may be too small for f16, while the gradient that it scales is not.
        Some(match op {
            Elementwise::Spread(..) => value,
            _ => self.expression.round(value, element(tensor.dtype())),
        })
    }

    fn add_loss(&mut self, loss: &bce::Elements<JetTensor<B>>, depth: usize) -> Value {
        self.loss = Some(loss.name());
        let ([input, target], weight) = loss.values(self, |load, tensor| load.visit(tensor, depth));
        let value = loss
            .formula
            .forward(&mut self.expression, input, target, weight);
        self.expression.round(value, element(loss.input.dtype()))
    }
}

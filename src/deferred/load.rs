//! Turns the deferred operations behind a kernel's input into a transform on load.

use burn_backend::TensorMetadata;
use burn_jet_kernels::{
    loss,
    transform::{Expression, Value},
};

use super::{Elementwise, JetTensor, Op, WeakTensor, chains};
use crate::{
    Config, Family,
    backend::Inner,
    route::{Fallback, stream::element},
};

/// The most tensors that one kernel reads. WebGPU guarantees 8 buffers, and a softmax in three
/// passes adds two of its own to its output and its scalars.
const MAX_TENSORS: usize = 4;
/// The most operations that a kernel applies, which bounds its compile time.
const MAX_OPERATIONS: usize = 32;

/// A loss that a transform computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Loss {
    Probabilities,
    Logits,
}

impl Loss {
    pub fn name(self) -> &'static str {
        match self {
            Self::Probabilities => "bce",
            Self::Logits => "bce_with_logits",
        }
    }
}

/// A kernel's input, as an expression over the tensors that it reads from memory.
pub(crate) struct Load<B: Inner> {
    pub tensors: Vec<JetTensor<B>>,
    pub expression: Expression,
    /// The loss among the operations, if there is one.
    pub loss: Option<Loss>,
    /// The casts from ints and bools among the operations. burn cannot fuse them, so one that a
    /// backward pass still holds is best computed at once, not in the middle of that pass.
    pub unfused: Vec<WeakTensor<B>>,
    /// The tensors already turned into steps.
    visited: Vec<(JetTensor<B>, Value)>,
    /// Losses that stay with burn because their family is disabled.
    declined: Vec<Loss>,
    takes_losses: bool,
    exact: bool,
}

impl<B: Inner> Load<B> {
    /// The load of `input` that takes in as many of its deferred operations as pays.
    ///
    /// With `exact`, it takes only those that give burn's very bits: a program may look for the
    /// maximum of a tensor among its elements.
    pub fn of(input: &JetTensor<B>, exact: bool, config: &Config) -> Self {
        let shared = input.holders() > 1;
        let attempt = |depth| {
            let mut load = Self {
                tensors: Vec::new(),
                expression: Expression::default(),
                loss: None,
                unfused: Vec::new(),
                visited: Vec::new(),
                declined: Vec::new(),
                exact,
                takes_losses: !config.is_disabled(Family::Loss),
            };
            load.visit(input, depth);
            load
        };
        let pays = |load: &Self| {
            // A result that is held elsewhere will be written in any case, and is then less to
            // read than the two or more whole tensors behind it.
            let whole = load
                .tensors
                .iter()
                .filter(|tensor| tensor.dims() == input.dims());
            load.tensors.len() <= MAX_TENSORS
                && load.visited.len() - load.tensors.len() <= MAX_OPERATIONS
                && !(shared && whole.count() > 1)
        };
        let mut loads = [usize::MAX, 8, 4, 2, 1, 0].into_iter().map(attempt);
        let mut load = loads.find(pays).expect("a tensor can be read as it is");
        load.visited.clear();
        for loss in &load.declined {
            Fallback::Disabled.record(Family::Loss, loss.name(), config);
        }
        load
    }

    fn visit(&mut self, tensor: &JetTensor<B>, depth: usize) -> Value {
        if let Some((_, value)) = self.visited.iter().find(|(seen, _)| seen.is(tensor)) {
            return *value;
        }
        let value = match self.apply(tensor, depth) {
            Some(value) => self.expression.round(value, element(tensor.dtype())),
            None => {
                self.tensors.push(tensor.clone());
                self.expression.input(self.tensors.len() - 1)
            }
        };
        self.visited.push((tensor.clone(), value));
        value
    }

    /// Adds the steps of the operation behind `tensor`, unless it is to be read from memory.
    fn apply(&mut self, tensor: &JetTensor<B>, depth: usize) -> Option<Value> {
        let depth = depth.checked_sub(1)?;
        if let Some((loss, operands)) = chains::loss(tensor).filter(|_| !self.exact) {
            if !self.takes_losses {
                self.declined.push(loss);
                return None;
            }
            self.loss = Some(loss);
            let [input, target] = operands.map(|operand| self.visit(&operand, depth));
            return Some(match loss {
                Loss::Probabilities => loss::bce(&mut self.expression, input, target),
                Loss::Logits => loss::bce_with_logits(&mut self.expression, input, target),
            });
        }
        let Op::Elementwise(op) = tensor.recorded()? else {
            return None;
        };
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
        Some(op.add_steps(&mut self.expression, &values))
    }
}

//! Turns the deferred operations behind a kernel's inputs into a transform on load.

use burn_backend::{DType, TensorMetadata};
use burn_jet_kernels::transform::{Expression, Value};

use super::{Elementwise, JetTensor, Layer, Op, WeakTensor, chains};
use crate::{
    Config, Family,
    backend::{Inner, Jet},
    route::{Fallback, bce, device, stream::element},
};

/// The most tensors that one kernel reads: attention's scores, dropout, bias and two masks, and
/// one more.
const MAX_TENSORS: usize = 6;
/// The same where no unit holds a row: two normalised branches of a residual block, and two more.
const MAX_MAPPED_TENSORS: usize = 12;
/// The most operations that a kernel applies, which bounds its compile time.
const MAX_OPERATIONS: usize = 32;

/// What a kernel computes, as an expression over the tensors that it reads from memory.
#[derive(Clone)]
pub(crate) struct Load<B: Inner> {
    pub tensors: Vec<JetTensor<B>>,
    /// The places of those that have one axis, and lie along the channels.
    pub channels: Vec<usize>,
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
    mapped: bool,
}

impl<B: Inner> Load<B> {
    /// A load of nothing yet.
    pub fn new(config: &Config) -> Self {
        Self {
            tensors: Vec::new(),
            channels: Vec::new(),
            expression: Expression::default(),
            loss: None,
            unfused: Vec::new(),
            operations: 0,
            on_store: 0,
            visited: Vec::new(),
            declined: Vec::new(),
            config: config.clone(),
            exact: false,
            mapped: false,
        }
    }

    /// The same for a kernel that binds each tensor once, and holds none in registers.
    pub fn for_map(config: &Config) -> Self {
        Self {
            mapped: true,
            ..Self::new(config)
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

    /// The value of a tensor of one axis, which lies along the channels.
    pub fn read_channels(&mut self, tensor: &JetTensor<B>) -> Value {
        let mut known = self.channels.iter().copied();
        let place = known.find(|&place| self.tensors[place].is(tensor));
        let place = place.unwrap_or_else(|| {
            self.channels.push(self.tensors.len());
            self.bind(tensor)
        });
        self.expression.input(place)
    }

    /// The result of an elementwise `op` or a normalisation, which has `dtype`.
    pub fn read_operation(&mut self, op: &Op<B>, dtype: DType) -> Value {
        let add = |load: &mut Self, depth: usize| {
            load.operations += 1;
            load.add_steps(op, dtype, depth - 1)
        };
        let device = Jet::<B>::operands(op)[0].device();
        let fitted = self.fit(device, 0, add, |_| true);
        fitted.unwrap_or_else(|| add(self, 1))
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
        let add = |load: &mut Self, depth| load.visit(input, depth);
        let fitted = self.fit(input.device(), later, add, pays);
        fitted.unwrap_or_else(|| self.read_stored(input))
    }

    /// Calls `add` with the greatest depth of operations that the kernel has room for.
    fn fit(
        &mut self,
        device: &B::Device,
        later: usize,
        add: impl Fn(&mut Self, usize) -> Value,
        pays: impl Fn(&Self) -> bool,
    ) -> Option<Value> {
        let buffers = device::limits::<B>(device).buffers;
        let room = match self.mapped {
            true => (buffers - 1).min(MAX_MAPPED_TENSORS),
            // The kernel may bind each tensor twice, beside three buffers of its own.
            false => ((buffers - 3) / 2).min(MAX_TENSORS),
        };
        [usize::MAX, 8, 4, 2, 1].into_iter().find_map(|depth| {
            let mut load = self.clone();
            let value = add(&mut load, depth);
            let fits = !load.tensors.is_empty()
                && load.tensors.len() + later <= room
                && load.operations <= MAX_OPERATIONS
                && pays(&load);
            fits.then(|| {
                *self = load;
                value
            })
        })
    }

    fn visit(&mut self, tensor: &JetTensor<B>, depth: usize) -> Value {
        if let Some((_, value)) = self.visited.iter().find(|(seen, _)| seen.is(tensor)) {
            return *value;
        }
        let value = match tensor.recorded() {
            Some(Op::Channels(channels)) => self.read_channels(&channels),
            op => match op.and_then(|op| self.apply(tensor, op, depth.checked_sub(1)?)) {
                Some(value) => {
                    self.operations += 1;
                    value
                }
                None => {
                    let place = self.bind(tensor);
                    self.expression.input(place)
                }
            },
        };
        self.visited.push((tensor.clone(), value));
        value
    }

    /// Adds the steps of `op`, whose result is `tensor`, unless that is to be read from memory.
    fn apply(&mut self, tensor: &JetTensor<B>, op: Op<B>, depth: usize) -> Option<Value> {
        let elementwise = match &op {
            Op::Elementwise(op) => op,
            Op::Ones(_) => return Some(self.expression.constant(1.0)),
            Op::Normalise(_) if !self.exact => {
                return Some(self.add_steps(&op, tensor.dtype(), depth));
            }
            Op::Bce(loss) if !self.exact => {
                // Our own backward pass reads its targets as they were given.
                let unfused = self.unfused.len();
                let value = self.add_loss(loss, depth);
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
        if elementwise.reduced_operand().is_some() {
            return None;
        }
        if self.exact && !elementwise.gives_burns_bits() {
            return None;
        }
        let value = self.add_steps(&op, tensor.dtype(), depth);
        if matches!(elementwise, Elementwise::Cast(x) if !x.dtype().is_float()) {
            self.unfused.push(tensor.downgrade());
        }
        Some(value)
    }

    fn add_steps(&mut self, op: &Op<B>, dtype: DType, depth: usize) -> Value {
        let value = match op {
            Op::Elementwise(op) => {
                let operands = op.operands().into_iter();
                let values = Vec::from_iter(operands.map(|operand| self.visit(operand, depth)));
                op.add_steps(&mut self.expression, &values)
            }
            Op::Normalise(op) => op.add_steps(self),
            _ => unreachable!("the operation is not elementwise"),
        };
        match op {
            // One over a count may be too small for f16, while the gradient that it scales is not.
            Op::Elementwise(Elementwise::Spread(..)) => value,
            _ => self.expression.round(value, element(dtype)),
        }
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

//! Turns the waiting operations behind a kernel's inputs into a transform on load.

use std::{
    fmt::Display,
    mem,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use burn_backend::{DType, Shape};
use burn_jet_kernels::{
    View,
    dtype::{F32, widened},
    map::Span,
    transform::{Expression, Source, Value},
};
use cubecl::{ir::ElemType, server::Handle};
use smallvec::SmallVec;

use super::{
    Elementwise, Host, Inner, Jet, JetNode, JetTensor, Node, Nodes, Op, keep, map, node::Operand,
};
use crate::runtime::{Engine, element};

/// The most tensors that one kernel reads: attention's scores, dropout, bias and two masks, and
/// one more.
const MAX_TENSORS: usize = 6;
/// The same where no unit holds a row: two normalised branches of a residual block, and two more.
const MAX_MAPPED_TENSORS: usize = 12;
/// The most that a host reads and writes on store, where its sums take most of the registers: a batch
/// norm's four, a residual and the result.
const MAX_HOSTED_TENSORS: usize = 6;
/// The most operations that a kernel applies, which bounds its compile time.
const MAX_OPERATIONS: usize = 32;

/// What a kernel computes, as an expression over the tensors that it reads from memory.
///
/// It takes tensors by value. A caller that needs one again passes a clone, and so says that.
pub(crate) struct Load<B: Inner> {
    pub expression: Expression,
    /// How many operations it applies to the result of a row, where that tells a reader something.
    pub on_store: usize,
    taken: Taken<B>,
    /// The kernel, as a user of the tensors that it was given.
    roots: SmallVec<[Operand<Jet<B>>; 8]>,
    is_map: bool,
    /// Whether it reads slices and flips where they lie.
    takes_parts: bool,
}

#[derive(Clone)]
struct Taken<B: Inner> {
    tensors: SmallVec<[JetNode<B>; MAX_MAPPED_TENSORS]>,
    /// What is read of each of the first tensors. None stands for all of it.
    spans: Vec<Vec<Span>>,
    visits: SmallVec<[Visit<B>; 16]>,
    /// The type of the steps, once one needs any. Operations of another type are computed beforehand.
    arithmetic: Option<ElemType>,
    operations: usize,
    /// The name of the loss among the operations, if there is one.
    loss: Option<&'static str>,
}

/// A node that has been turned into a step.
#[derive(Clone)]
struct Visit<B: Inner> {
    node: JetNode<B>,
    value: Value,
    /// How many of the node's users are in this kernel.
    uses: usize,
    /// Whether the kernel computes it from tensors, and does not just read or repeat it.
    is_computed: bool,
}

impl<B: Inner> Load<B> {
    /// A load of nothing yet, for a kernel that computes on values of `dtype`.
    pub fn new(dtype: DType) -> Self {
        Self {
            expression: Expression::default(),
            on_store: 0,
            taken: Taken {
                tensors: SmallVec::new(),
                spans: Vec::new(),
                visits: SmallVec::new(),
                arithmetic: (!dtype.is_bool()).then(|| widened(element(dtype))),
                operations: 0,
                loss: None,
            },
            roots: SmallVec::new(),
            is_map: false,
            takes_parts: false,
        }
    }

    /// The same for a kernel that binds each tensor once, and holds none in registers.
    pub fn for_map(dtype: DType) -> Self {
        Self {
            is_map: true,
            ..Self::new(dtype)
        }
    }

    /// The same for the `map` kernel itself.
    pub(super) fn with_parts(dtype: DType) -> Self {
        Self {
            takes_parts: true,
            ..Self::for_map(dtype)
        }
    }

    /// The name of the loss among the operations, if there is one.
    pub fn loss(&self) -> Option<&'static str> {
        self.taken.loss
    }

    /// The value of `input`, with as many of its waiting operations as leave room for `later` more
    /// tensors.
    pub fn read(&mut self, input: JetTensor<B>, later: usize) -> Value {
        self.read_while(input, later, |_| true)
    }

    /// As [`read`](Self::read). But a result that is needed elsewhere is less to read, once it is
    /// written, than two or more whole tensors behind it.
    pub fn read_unless_shared(&mut self, input: JetTensor<B>, later: usize) -> Value {
        let (is_shared, earlier) = (input.is_shared(), self.taken.tensors.len());
        let shape = input.dims().clone();
        let is_whole = |tensor: &&JetNode<B>| *tensor.dims() == shape;
        self.read_while(input, later, |taken| {
            !is_shared || taken.tensors[earlier..].iter().filter(is_whole).count() <= 1
        })
    }

    /// The value of `input`, computed beforehand.
    pub fn read_stored(&mut self, input: JetTensor<B>) -> Value {
        let node = self.root(input);
        self.visit(&node, 0)
    }

    /// Adds a tensor that the expression names by its place, which this returns.
    pub fn bind(&mut self, tensor: JetTensor<B>) -> usize {
        let node = self.root(tensor);
        self.taken.tensors.push(node);
        self.taken.tensors.len() - 1
    }

    /// The `result` of `op`.
    pub(super) fn read_operation(
        &mut self,
        op: &Elementwise,
        operands: Vec<JetTensor<B>>,
        result: &Node<Jet<B>>,
    ) -> Value {
        let operands = Nodes::from_iter(operands.into_iter().map(|operand| self.root(operand)));
        self.taken.arithmetic = op.arithmetic(&operands, result.dtype());
        let add = |load: &mut Self, depth: usize| load.apply(op, &operands, result, depth - 1);
        let fitted = self.fit(result, 0, add, |_| true);
        fitted.unwrap_or_else(|| add(self, 1))
    }

    /// The nodes of `shape` that the kernel computes on its way and that are to be stored too, as many
    /// as it has room for.
    pub(super) fn further(&self, result: &Node<Jet<B>>) -> Vec<(JetNode<B>, Value)> {
        let is_stored = |Visit { node, uses, .. }: &&Visit<B>| {
            let is_needed = node.holders() > 0 || node.users() > *uses;
            is_needed && node.dims() == result.dims() && !keep::is_left(node)
        };
        let room = result.device().limits().buffers - 1 - self.taken.tensors.len();
        let computed = self.taken.visits.iter().filter(|visit| visit.is_computed);
        let further = computed.filter(is_stored).take(room);
        Vec::from_iter(further.map(|visit| (visit.node.clone(), visit.value)))
    }

    /// The place of a tensor whose anchor can do all the kernel's work on store, and write so many
    /// `outputs`. Nothing else needs that tensor, so it is never written.
    pub(super) fn host(&self, result: &Node<Jet<B>>, outputs: usize) -> Option<usize> {
        let taken = &self.taken;
        let is_host = |node: &JetNode<B>| {
            let is_own =
                |visit: &Visit<B>| Arc::ptr_eq(&visit.node, node) && visit.uses == node.users();
            let is_function =
                taken.tensors.len() == 1 && outputs == 1 && node.dtype() == result.dtype();
            let takes = |host: &dyn Host<B>| is_function || !host.takes_functions_alone();
            matches!(node.recorded(), Some((Op::Anchor(anchor), _)) if anchor.host().is_some_and(takes))
                && node.dims() == result.dims()
                && node.holders() == 0
                && taken.visits.iter().any(is_own)
        };
        let place = taken.tensors.iter().position(is_host)?;
        let (host, (_, operands)) = (&taken.tensors[place], taken.tensors[place].recorded()?);
        // The host binds its operands in that tensor's place.
        let room = MAX_HOSTED_TENSORS.min(result.device().limits().buffers - operands.len());
        let lies_alike = |tensor: &JetNode<B>| match tensor.turned() {
            None if tensor.dims() != result.dims() => true,
            axis => axis == host.turned(),
        };
        let suits = taken.arithmetic == Some(F32)
            && taken.spans.is_empty()
            && taken.loss.is_none()
            && taken.tensors.len() - 1 + outputs <= room
            && result.turned() == host.turned()
            && taken.tensors.iter().all(lies_alike);
        suits.then_some(place)
    }

    /// Notes that the kernel computes its waiting operands once more.
    pub(super) fn count_replays(&self) {
        for visit in self.taken.visits.iter().filter(|visit| visit.is_computed) {
            visit.node.notes.replays.fetch_add(1, Relaxed);
        }
    }

    /// The kernel's source, for a value of this `shape` and `dtype`, and the tensors that it reads.
    pub fn finish(self, shape: &[usize], dtype: DType) -> (Loaded, Vec<JetTensor<B>>) {
        self.count_replays();
        self.into_parts(shape, dtype)
    }

    pub(super) fn into_parts(self, shape: &[usize], dtype: DType) -> (Loaded, Vec<JetTensor<B>>) {
        let dtype = match dtype {
            DType::Bool(_) if self.taken.operations > 0 => self.taken.arithmetic.unwrap_or(F32),
            dtype => element(dtype),
        };
        let loaded = Loaded {
            shape: shape.into(),
            dtype,
            expression: self.expression,
            operations: self.taken.operations,
            on_store: self.on_store,
            spans: self.taken.spans,
        };
        (loaded, self.taken.tensors.iter().map(Node::held).collect())
    }

    fn root(&mut self, tensor: JetTensor<B>) -> JetNode<B> {
        self.roots.push(tensor.used());
        tensor.release()
    }

    fn read_while(
        &mut self,
        input: JetTensor<B>,
        later: usize,
        pays: impl Fn(&Taken<B>) -> bool,
    ) -> Value {
        let node = self.root(input);
        let add = |load: &mut Self, depth| load.visit(&node, depth);
        let fitted = node
            .is_recorded()
            .then(|| self.fit(&node, later, add, pays));
        fitted.flatten().unwrap_or_else(|| self.visit(&node, 0))
    }

    /// Calls `add` with the greatest depth of operations that the kernel has room for.
    fn fit(
        &mut self,
        node: &Node<Jet<B>>,
        later: usize,
        add: impl Fn(&mut Self, usize) -> Value,
        pays: impl Fn(&Taken<B>) -> bool,
    ) -> Option<Value> {
        let buffers = node.device().limits().buffers;
        let room = match self.is_map {
            true => (buffers - 1).min(MAX_MAPPED_TENSORS),
            // The kernel may bind each tensor twice, beside three buffers of its own.
            false => ((buffers - 3) / 2).min(MAX_TENSORS),
        };
        [usize::MAX, 16, 8, 4, 2, 1].into_iter().find_map(|depth| {
            let mut before = (self.expression.clone(), self.taken.clone());
            let value = add(self, depth);
            let taken = &self.taken;
            let fits = !taken.tensors.is_empty()
                && taken.tensors.len() + later <= room
                && taken.operations <= MAX_OPERATIONS
                && pays(taken);
            if !fits {
                mem::swap(&mut self.expression, &mut before.0);
                mem::swap(&mut self.taken, &mut before.1);
            }
            fits.then_some(value)
        })
    }

    fn visit(&mut self, node: &JetNode<B>, depth: usize) -> Value {
        let mut visits = self.taken.visits.iter_mut();
        if let Some(visit) = visits.find(|visit| Arc::ptr_eq(&visit.node, node)) {
            visit.uses += 1;
            return visit.value;
        }
        let (value, is_computed) = match node.recorded() {
            Some((Op::Elementwise(op), operands))
                if depth > 0 && self.takes(&op, &operands, node) =>
            {
                let repeats = matches!(op, Elementwise::Fill(_) | Elementwise::Spread(_));
                (self.apply(&op, &operands, node, depth - 1), !repeats)
            }
            Some((Op::Anchor(anchor), whole)) if self.takes_parts && anchor.spans().is_some() => {
                let spans = anchor.spans().expect("it is a part");
                (self.input_part(&whole[0], spans), false)
            }
            _ => (self.input(node), false),
        };
        self.taken.visits.push(Visit {
            node: node.clone(),
            value,
            uses: 1,
            is_computed,
        });
        value
    }

    fn input(&mut self, tensor: &JetNode<B>) -> Value {
        self.taken.tensors.push(tensor.clone());
        self.expression.input(self.taken.tensors.len() - 1)
    }

    /// The `spans` of `whole`.
    fn input_part(&mut self, whole: &JetNode<B>, spans: &[Span]) -> Value {
        let taken = &mut self.taken;
        taken.spans.resize(taken.tensors.len(), Vec::new());
        taken.spans.push(spans.to_vec());
        taken.operations += 1;
        self.input(whole)
    }

    /// Whether the kernel can apply `op`, in which case its steps have that one's type from now on.
    fn takes(&mut self, op: &Elementwise, operands: &[JetNode<B>], result: &Node<Jet<B>>) -> bool {
        // The anchor behind such an operation computes it once for each of its results.
        if map::follows_anchor(op, operands, result) {
            return false;
        }
        let wanted = op.arithmetic(operands, result.dtype());
        wanted.is_none_or(|wanted| *self.taken.arithmetic.get_or_insert(wanted) == wanted)
    }

    fn apply(
        &mut self,
        op: &Elementwise,
        operands: &[JetNode<B>],
        result: &Node<Jet<B>>,
        depth: usize,
    ) -> Value {
        let values = operands.iter().map(|operand| self.visit(operand, depth));
        let values = SmallVec::<[_; 6]>::from_iter(values);
        self.taken.operations += 1;
        if let Elementwise::Formula(formula) = op {
            self.taken.loss = formula.loss().or(self.taken.loss);
        }
        let first = operands.first().map_or(result.dtype(), |x| x.dtype());
        let value = op.add_steps(&mut self.expression, &values, [first, result.dtype()]);
        self.expression.last(value)
    }
}

/// A kernel's [`Source`], less its tensors.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Loaded {
    pub(super) shape: Shape,
    dtype: ElemType,
    pub(super) expression: Expression,
    pub(super) operations: usize,
    on_store: usize,
    pub(super) spans: Vec<Vec<Span>>,
}

impl Loaded {
    /// The source over `views`. One of a lower rank lies along the last axes.
    pub fn over(&self, views: Vec<View>) -> (Source, Vec<Handle>) {
        let parts = |View { mut layout, handle }| {
            while layout.shape.len() < self.shape.len() {
                layout.shape.insert(0, 1);
                layout.strides.insert(0, 0);
            }
            (layout, handle)
        };
        let (tensors, handles) = views.into_iter().map(parts).unzip();
        let source = Source {
            shape: self.shape.to_vec(),
            dtype: self.dtype,
            tensors,
            expression: self.expression.clone(),
        };
        (source, handles)
    }

    /// The source over `tensors` of the CPU, where a part is a view.
    #[cfg(feature = "cpu")]
    pub fn on_cpu(&self, tensors: Vec<burn_jet_cpu::Tensor>) -> burn_jet_cpu::Source {
        burn_jet_cpu::Source {
            shape: self.shape.to_vec(),
            dtype: self.dtype,
            tensors,
            expression: self.expression.clone(),
        }
    }

    /// The report's name for a kernel that reads this source by `plan`.
    pub fn describe(&self, plan: impl Display) -> String {
        let loaded = match self.operations {
            0 => plan.to_string(),
            1 => format!("{plan}, 1 operation on load"),
            operations => format!("{plan}, {operations} operations on load"),
        };
        match self.on_store {
            0 => loaded,
            operations => format!("{loaded}, {operations} on store"),
        }
    }
}

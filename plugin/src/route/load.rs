//! Turns the elementwise operations behind a kernel's input into a transform on load.

use std::{
    collections::{BTreeSet, HashMap},
    slice,
};

use burn_backend::DType;
use burn_ir::{TensorId, TensorIr};
use burn_jet_kernels::{
    batch_norm::{Channel, is_by_channel},
    patterns,
    transform::{Binary, Expression, Unary, Value},
};

use super::{Router, call::element, slope};
use crate::graph::{Filled, Kind, Link};

/// The most tensors that one kernel reads.
const MOST_TENSORS: usize = 6;
/// The most operations that a kernel applies, which bounds its compile time.
const MOST_OPERATIONS: usize = 32;

/// What a kernel computes, as an expression over the tensors that it reads from memory.
#[derive(Clone, Default)]
pub(super) struct Load {
    pub tensors: Vec<TensorIr>,
    pub expression: Expression,
    /// The places of the operations that it stands for.
    pub operations: BTreeSet<usize>,
    /// The name of the loss among them, if there is one.
    pub loss: Option<&'static str>,
    values: HashMap<TensorId, Value>,
}

/// The call that a load is for.
pub(super) struct Reader<'a> {
    /// The place at which it runs.
    pub root: usize,
    /// The earlier operations that it stands for.
    pub parts: &'a BTreeSet<usize>,
    /// Whether its result depends on the last bit of an element.
    pub exact: bool,
}

impl Router<'_> {
    /// The load of `input`, with the operations behind it whose results nothing else needs.
    pub(super) fn load(&self, input: &TensorIr, reader: &Reader) -> Load {
        let is_link = |at: usize| matches!(self.graph.nodes[at].kind, Kind::Link(_));
        let operations = |depth| self.absorbable(slice::from_ref(input), reader, depth, is_link);
        self.deepest(input, operations)
            .unwrap_or_else(|| Load::stored(input))
    }

    /// The result at `root` in the same way, with any of the `means` as a row's total.
    pub(super) fn load_with_means(
        &self,
        root: usize,
        means: impl Fn(usize) -> bool,
    ) -> Option<Load> {
        self.load_of(root, |at| {
            matches!(self.graph.nodes[at].kind, Kind::Link(_)) || means(at)
        })
    }

    /// The result at `root`, with links alone, of those that are `allowed`.
    pub(super) fn load_among(&self, root: usize, allowed: impl Fn(usize) -> bool) -> Option<Load> {
        self.load_of(root, |at| {
            matches!(self.graph.nodes[at].kind, Kind::Link(_)) && allowed(at)
        })
    }

    fn load_of(&self, root: usize, allowed: impl Fn(usize) -> bool) -> Option<Load> {
        let node = &self.graph.nodes[root];
        let reader = Reader {
            root,
            parts: &BTreeSet::new(),
            exact: false,
        };
        self.deepest(&node.outputs[0], |depth| {
            let mut operations = self.absorbable(&node.inputs, &reader, depth, &allowed);
            operations.insert(root);
            operations
        })
    }

    /// The load of `value` with the deepest `operations` that a kernel has room for.
    fn deepest(
        &self,
        value: &TensorIr,
        operations: impl Fn(usize) -> BTreeSet<usize>,
    ) -> Option<Load> {
        // The kernel may bind each tensor twice, beside four buffers of its own.
        let room = (self.limits.buffers.saturating_sub(4) / 2).min(MOST_TENSORS);
        [MOST_OPERATIONS, 8, 4, 3, 2, 1]
            .into_iter()
            .find_map(|depth| {
                let mut load = Load {
                    operations: operations(depth),
                    ..Load::default()
                };
                load.visit(self.graph, value);
                let fits = load.operations.len() <= MOST_OPERATIONS;
                (fits && (1..=room).contains(&load.tensors.len())).then_some(load)
            })
    }

    fn absorbable(
        &self,
        inputs: &[TensorIr],
        reader: &Reader,
        depth: usize,
        allowed: impl Fn(usize) -> bool,
    ) -> BTreeSet<usize> {
        let (graph, nodes) = (self.graph, &self.graph.nodes);
        let suits = |&place: &usize| {
            let (node, output) = (&nodes[place], &nodes[place].outputs[0]);
            let Kind::Link(link) = node.kind else {
                return true;
            };
            // Our `log1p` is the more accurate, and burn computes functions of halves in halves.
            let differs = link == Link::Unary(Unary::Log1p)
                || matches!(link, Link::Unary(op) if op != Unary::Abs && output.dtype != DType::F32);
            !(reader.exact && differs) && graph.placed_softmax(output).is_none()
        };
        let (mut places, mut frontier) = (BTreeSet::new(), Vec::from_iter(inputs));
        for _ in 0..depth {
            let producers = frontier
                .into_iter()
                .filter_map(|tensor| graph.producer(tensor));
            let is_new = |at: &usize| allowed(*at) && suits(at) && places.insert(*at);
            let new = Vec::from_iter(producers.filter(is_new));
            frontier = new.into_iter().flat_map(|at| &nodes[at].inputs).collect();
        }
        loop {
            let among =
                |at| at == reader.root || reader.parts.contains(&at) || places.contains(&at);
            let stays = |&at: &usize| {
                graph.is_needed(&nodes[at].outputs[0], among)
                    || !graph.can_wait(at, reader.root, among)
            };
            match places.iter().copied().find(stays) {
                Some(place) => places.remove(&place),
                None => return places,
            };
        }
    }
}

impl Load {
    /// A tensor as it lies in memory.
    pub fn stored(tensor: &TensorIr) -> Self {
        Self {
            tensors: vec![tensor.clone()],
            expression: Expression::identity(),
            ..Self::default()
        }
    }

    /// What the links at `places` make of the result at `place`, which is their only tensor.
    pub fn on_store(graph: &Filled, place: usize, places: &BTreeSet<usize>) -> Option<Expression> {
        let result = &graph.nodes[place].outputs[0];
        (!places.is_empty()).then(|| {
            let mut load = Self::stored(result);
            let (value, dtype) = (load.expression.result(), element(result.dtype));
            let rounded = load.expression.round(value, dtype);
            load.values.insert(result.id, rounded);
            load.extend(graph, places);
            load.expression
        })
    }

    /// Goes on through the links at `places`, each of which reads the result before it alone.
    pub fn extend(&mut self, graph: &Filled, places: &BTreeSet<usize>) {
        self.operations.extend(places);
        if let Some(&last) = places.last() {
            self.visit(graph, &graph.nodes[last].outputs[0]);
        }
    }

    /// Adds a tensor that the expression names by its place, which this returns.
    pub fn bind(&mut self, tensor: &TensorIr) -> usize {
        self.tensors.push(tensor.clone());
        self.tensors.len() - 1
    }

    fn absorbed(&self, graph: &Filled, tensor: &TensorIr) -> Option<usize> {
        graph
            .producer(tensor)
            .filter(|at| self.operations.contains(at))
    }

    /// Whether it stands for every operation between `ends` and `tensor`.
    fn spans(&self, graph: &Filled, tensor: &TensorIr, ends: &[&TensorIr]) -> bool {
        let spanned = |input| self.spans(graph, input, ends);
        ends.iter().any(|end| end.id == tensor.id)
            || self
                .absorbed(graph, tensor)
                .is_some_and(|at| graph.nodes[at].inputs.iter().all(spanned))
    }

    fn visit(&mut self, graph: &Filled, tensor: &TensorIr) -> Value {
        if let Some(value) = self.values.get(&tensor.id) {
            return *value;
        }
        let value = match self.absorbed(graph, tensor) {
            None => {
                let place = self.bind(tensor);
                self.expression.input(place)
            }
            Some(place) if tensor.dtype.is_float() && !slope::stays_wide(graph, tensor) => {
                let value = self
                    .loss(graph, tensor)
                    .or_else(|| self.batch_norm(graph, tensor))
                    .unwrap_or_else(|| self.link(graph, place));
                self.expression.round(value, element(tensor.dtype))
            }
            Some(place) => self.link(graph, place),
        };
        self.values.insert(tensor.id, value);
        value
    }

    fn loss(&mut self, graph: &Filled, tensor: &TensorIr) -> Option<Value> {
        let chain = patterns::Graph::bce(&graph, &tensor);
        let (formula, ends) = chain.filter(|(_, ends)| self.spans(graph, tensor, ends))?;
        self.loss = Some(if formula.logits {
            "bce_with_logits"
        } else {
            "bce"
        });
        let [input, target] = ends.map(|end| self.visit(graph, end));
        Some(formula.forward(&mut self.expression, input, target, None))
    }

    /// It divides once for each channel, where the steps do for each element.
    fn batch_norm(&mut self, graph: &Filled, tensor: &TensorIr) -> Option<Value> {
        let (ends, epsilon) = patterns::Graph::batch_norm(&graph, &tensor)?;
        let (shape, shapes) = (graph.shape(tensor), ends.map(|end| graph.shape(end)));
        let suits = shape.len() > 2
            && is_by_channel(&shape, shapes.each_ref().map(Vec::as_slice))
            && ends[1..]
                .iter()
                .all(|end| self.absorbed(graph, end).is_none());
        (suits && self.spans(graph, tensor, &ends)).then(|| {
            let [x, mean, variance, gain, shift] = ends.map(|end| self.visit(graph, end));
            let e = &mut self.expression;
            Channel::new(e, [mean, variance], epsilon as f32).forward(e, x, [gain, shift])
        })
    }

    fn link(&mut self, graph: &Filled, place: usize) -> Value {
        let node = &graph.nodes[place];
        let x = Vec::from_iter(node.inputs.iter().map(|input| self.visit(graph, input)));
        let dtype = node.inputs.first().unwrap_or(&node.outputs[0]).dtype;
        let e = &mut self.expression;
        let Kind::Link(link) = node.kind else {
            let axis = node.total_axis().expect("a link or a total");
            let sum = e.row_sum(x[0]);
            if !node.is_mean() {
                return sum;
            }
            let len = e.constant(graph.shape(&node.inputs[0])[axis] as f32);
            return e.binary(Binary::Div, sum, len);
        };
        let scalars = Vec::from_iter(
            link.scalars()
                .map(|name| e.constant(graph.scalar(name, dtype))),
        );
        match link {
            Link::Unary(op) => e.unary(op, x[0]),
            Link::Binary(op) => e.binary(op, x[0], x[1]),
            Link::Scalar(op, _) => e.binary(op, x[0], scalars[0]),
            // By comparisons, so that NaN stays.
            Link::Clamp(..) => {
                let bounds = [(Binary::Greater, scalars[1]), (Binary::Lower, scalars[0])];
                bounds.into_iter().fold(x[0], |x, (beyond, bound)| {
                    let outside = e.binary(beyond, x, bound);
                    e.select(outside, bound, x)
                })
            }
            Link::MaskFill(_) => e.select(x[1], scalars[0], x[0]),
            Link::MaskWhere => e.select(x[1], x[2], x[0]),
            Link::Cast => x[0],
            Link::Not => {
                let zero = e.constant(0.0);
                e.binary(Binary::Equal, x[0], zero)
            }
            Link::Constant(value) => e.constant(value),
            Link::Full(_) => scalars[0],
        }
    }
}

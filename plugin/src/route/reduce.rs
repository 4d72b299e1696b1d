//! Reductions, with binary cross-entropy among what they compute on load.

use std::{collections::BTreeSet, iter::successors};

use burn_backend::DType;
use burn_jet_kernels::transform::Unary;

use super::{
    Claim, Router,
    call::{KernelCall, element},
    job::Job,
    load::{Load, Reader},
    slope::stays_wide,
};
use crate::{
    Family,
    graph::{Kind, Node, Wanted, is_kernel_float},
    operator::Operator,
};

/// The most operations that a kernel applies to each result.
const MOST_ON_STORE: usize = 8;

impl Router<'_> {
    pub(super) fn reduce(
        &self,
        place: usize,
        operator: Operator,
        axes: &Option<Vec<usize>>,
        wanted: Wanted,
        taken: &BTreeSet<usize>,
    ) -> Claim {
        let node = &self.graph.nodes[place];
        let input = &node.inputs[0];
        let reader = Reader {
            root: place,
            parts: &BTreeSet::new(),
            exact: operator.compares(),
        };
        let mut load = self.load(input, &reader);
        let (plain_name, reduction, of_nothing) = operator.facts();
        let (shape, rank) = (self.graph.shape(input), input.shape.len());
        let reduced = axes.clone().unwrap_or_else(|| (0..rank).collect());
        if let (Some(axis), None) = (reduced.iter().find(|&&axis| shape[axis] == 0), of_nothing) {
            panic!(
                "burn-jet: {plain_name} is undefined for shape {shape:?}, whose axis {axis} is empty"
            );
        }
        let name = match (wanted, load.loss) {
            (Wanted::Values, Some(loss)) => (Family::Loss, loss),
            (Wanted::Values, None) => (Family::Reduce, plain_name),
            _ => (Family::Reduce, operator.index_name()),
        };
        if operator == Operator::MaxAbs && !input.dtype.is_uint() {
            let size = load.expression.unary(Unary::Abs, load.expression.result());
            // The lowest value of a narrow integer wraps, as in burn's `abs`.
            if input.dtype.is_int() {
                load.expression.round(size, element(input.dtype));
            }
        }

        let burn_fuses =
            wanted != Wanted::Both && axes.as_ref().is_some_and(|axes| axes.len() == 1);
        let admitted = self.admit(name, &[input]).and_then(|()| {
            let stored = burn_fuses && self.is_stored_for(place, &load) && !self.is_wide(&load);
            self.defer_if(stored, "an input that burn computes on load")
        });
        if operator != Operator::MaxAbs && self.is_cheaper_stored(place, &load) {
            load = Load::stored(input);
        }
        let after = match wanted {
            Wanted::Values => self.links_after(place, taken),
            _ => BTreeSet::new(),
        };
        let outputs = &self.graph.nodes[*after.last().unwrap_or(&place)].outputs;
        let (first, last) = (&outputs[0], &outputs[outputs.len() - 1]);
        let job = Job::Reduce {
            reduction,
            axes: reduced,
            result: element(last.dtype),
            indexed: wanted != Wanted::Values,
            on_store: Load::on_store(self.graph, place, &after),
        };
        let outputs = match wanted {
            Wanted::Values => vec![Some(first)],
            Wanted::Indices => vec![None, Some(first)],
            Wanted::Both => vec![Some(first), Some(last)],
        };
        // A truth value that is computed on load comes from floats.
        let dtype = match input.dtype.is_bool() && !load.operations.is_empty() {
            true => DType::F32,
            false => input.dtype,
        };
        Claim {
            name,
            absorbed: &load.operations | &after,
            repeated: Vec::new(),
            call: admitted
                .map(|()| KernelCall::new(self.graph, name, (input, dtype), load, job, outputs)),
        }
    }

    /// The sum of a convolution's output gradient over all but its channels.
    pub(super) fn bias_gradient(&self, place: usize) -> Claim {
        let node = &self.graph.nodes[place];
        let (gradient, name) = (&node.inputs[2], (Family::Reduce, "sum"));
        let job = Job::Reduce {
            reduction: Operator::Sum.facts().1,
            axes: (0..gradient.shape.len())
                .filter(|&axis| axis != 1)
                .collect(),
            result: element(gradient.dtype),
            indexed: false,
            on_store: None,
        };
        let call =
            |()| KernelCall::plain(self.graph, name, vec![gradient.clone()], job, &node.outputs);
        Claim::alone(name, self.admit(name, &[gradient]).map(call))
    }

    /// The places of the links that turn the result at `place`, and nothing else, into another.
    pub(super) fn links_after(&self, place: usize, taken: &BTreeSet<usize>) -> BTreeSet<usize> {
        let graph = self.graph;
        let next = |&at: &usize| {
            let result = &graph.nodes[at].outputs[0];
            let reader = graph.readers(result).next()?;
            let node = &graph.nodes[reader];
            let suits = matches!(node.kind, Kind::Link(_))
                && is_kernel_float(result.dtype)
                && node.outputs[0].dtype == result.dtype
                && node.inputs.iter().all(|input| input.id == result.id);
            let is_free = !taken.contains(&reader) && !graph.is_needed(result, |at| at == reader);
            (suits && is_free).then_some(reader)
        };
        successors(next(&place), next).take(MOST_ON_STORE).collect()
    }

    fn is_wide(&self, load: &Load) -> bool {
        let mut results = load
            .operations
            .iter()
            .map(|&at| &self.graph.nodes[at].outputs[0]);
        results.any(|result| stays_wide(self.graph, result))
    }

    /// Whether burn has at hand so many of the tensors of `load`, as it stores what a backward pass keeps, that
    /// to store the reduction's input too and read that moves fewer bytes.
    fn is_cheaper_stored(&self, place: usize, load: &Load) -> bool {
        let (graph, input) = (self.graph, &self.graph.nodes[place].inputs[0]);
        let is_burns = |at: usize| {
            at < place && !load.operations.contains(&at) && graph.nodes[at].computes_elementwise()
        };
        let at_hand = load.tensors.iter().filter(|tensor| {
            let mut places = graph.readers(tensor).chain(graph.producer(tensor));
            tensor.shape == input.shape && places.any(is_burns)
        });
        let bytes: usize = at_hand.map(|tensor| tensor.dtype.size()).sum();
        bytes > 2 * input.dtype.size()
            && input.dtype == DType::F32
            && load.loss.is_none()
            && !self.is_wide(load)
    }

    /// Whether the input of the reduction at `place` would be written for our kernel alone.
    fn is_stored_for(&self, place: usize, load: &Load) -> bool {
        let graph = self.graph;
        let input = &graph.nodes[place].inputs[0];
        let among = |at| at == place || load.operations.contains(&at);
        load.tensors.iter().any(|tensor| {
            let producer = graph.producer(tensor).map(|at| &graph.nodes[at]);
            let computed = producer.is_some_and(Node::computes_elementwise)
                && graph.placed_softmax(tensor).is_none();
            computed && tensor.shape == input.shape && !graph.is_needed(tensor, among)
        })
    }
}

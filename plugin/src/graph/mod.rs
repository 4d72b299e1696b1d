//! The operations of a run, and the tensors that pass between them.
//!
//! burn names a run's tensors, lengths and scalars by their order of appearance. [`Numbers`] are the
//! lengths and scalars of one call.

mod chains;
mod convolution;
mod kind;
mod pooling;
mod progress;
mod slopes;

use std::{collections::HashMap, ops::Deref};

use burn_backend::{DType, bf16, f16};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_fusion::stream::{Context, ScalarId};
use burn_ir::{OperationIr, ScalarIr, TensorId, TensorIr, TensorStatus};

pub(crate) use chains::Softmax;
pub(crate) use convolution::Convolution;
pub(crate) use kind::{Kind, Link, View, Wanted, is_kernel_float};
pub(crate) use pooling::Pooling;
pub(crate) use progress::Progress;
pub(crate) use slopes::Slopes;

use crate::{operator::Operator, wide};

pub(crate) struct Node {
    pub kind: Kind,
    fusable: bool,
    /// The place of the latest product from which links alone lead to it. A product has its own.
    pub host: Option<usize>,
    pub inputs: Vec<TensorIr>,
    pub outputs: Vec<TensorIr>,
}

impl Node {
    /// Whether it is arithmetic that burn can apply inside one of its own kernels.
    pub fn computes_elementwise(&self) -> bool {
        self.fusable && !matches!(self.kind, Kind::View(_) | Kind::Lookup(_))
    }

    pub fn is_mean(&self) -> bool {
        matches!(self.kind, Kind::Reduce(Operator::Mean, ..))
    }

    /// Its axis, if it is a sum or a mean that a kernel over rows can take.
    pub fn total_axis(&self) -> Option<usize> {
        match &self.kind {
            Kind::Reduce(Operator::Sum | Operator::Mean, Some(axes), _) if axes.len() == 1 => {
                is_kernel_float(self.inputs[0].dtype).then_some(axes[0])
            }
            _ => None,
        }
    }
}

pub(crate) struct Graph {
    pub nodes: Vec<Node>,
    producers: HashMap<TensorId, usize>,
    /// burn's names for the lengths, and for the scalars of the links, in rising order.
    lengths: Vec<usize>,
    scalars: Vec<u64>,
    /// What may be a step of a divisor's gradient that comes from another run, or goes to one.
    loose_ends: Vec<TensorId>,
}

#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Numbers {
    lengths: Vec<usize>,
    /// The bits of each as an f64.
    scalars: Vec<u64>,
    /// The loose ends that come with a copy in f32, or whose last use waits in burn's queue.
    crossing: Vec<TensorId>,
}

impl Graph {
    pub fn new(operations: &[OperationIr], fusable: impl Fn(&OperationIr) -> bool) -> Self {
        let node = |operation: &OperationIr| Node {
            kind: Kind::of(operation),
            fusable: fusable(operation),
            host: None,
            inputs: operation.inputs().cloned().collect(),
            outputs: operation.outputs().cloned().collect(),
        };
        let mut nodes = Vec::from_iter(operations.iter().map(node));
        let (mut producers, mut lengths, mut scalars) = (HashMap::new(), Vec::new(), Vec::new());
        for (place, node) in nodes.iter().enumerate() {
            producers.extend(node.outputs.iter().map(|tensor| (tensor.id, place)));
            let tensors = node.inputs.iter().chain(&node.outputs);
            lengths.extend(tensors.flat_map(|tensor| tensor.shape.iter()));
            if let Kind::Link(link) = node.kind {
                scalars.extend(link.scalars().map(ScalarIr::elem::<u64>));
            }
        }
        for place in 0..nodes.len() {
            let Node { kind, inputs, .. } = &nodes[place];
            let before = inputs.iter().filter_map(|input| producers.get(&input.id));
            nodes[place].host = match kind {
                Kind::Link(_) => before.filter_map(|&at: &usize| nodes[at].host).max(),
                _ => kind.is_host().then_some(place),
            };
        }
        lengths.sort_unstable();
        lengths.dedup();
        scalars.sort_unstable();
        let mut graph = Self {
            nodes,
            producers,
            lengths,
            scalars,
            loose_ends: Vec::new(),
        };
        graph.loose_ends = graph.find_loose_ends();
        graph
    }

    fn find_loose_ends(&self) -> Vec<TensorId> {
        let ends = self.nodes.iter().filter_map(|node| {
            let (operand, result) = (node.step_operand()?, &node.outputs[0]);
            let is_unused = self.end_of(result).is_none() && self.readers(result).next().is_none();
            let is_given = self.producer(operand).is_none();
            Some([
                is_given.then_some(operand.id),
                is_unused.then_some(result.id),
            ])
        });
        ends.flatten().flatten().collect()
    }

    pub fn numbers(&self, context: &Context<CubeFusionHandle>) -> Numbers {
        let length = |name| context.shapes_relative2global[name];
        let scalar = |&value| context.scalars[&ScalarId { value }].elem::<f64>().to_bits();
        // The context has each tensor as the last operation in the queue names it.
        let crosses = |id: &TensorId| match self.producers.contains_key(id) {
            true => context.tensors[id].status == TensorStatus::ReadWrite,
            false => wide::copy_of(&context.tensors[id]).is_some(),
        };
        Numbers {
            crossing: self.loose_ends.iter().copied().filter(crosses).collect(),
            lengths: self.lengths.iter().map(length).collect(),
            scalars: self.scalars.iter().map(scalar).collect(),
        }
    }

    pub fn with<'a>(&'a self, numbers: &'a Numbers) -> Filled<'a> {
        Filled {
            graph: self,
            numbers,
        }
    }

    /// The place of the operation that makes `tensor`, if that is in the run.
    pub fn producer(&self, tensor: &TensorIr) -> Option<usize> {
        self.producer_of(tensor.id)
    }

    pub fn producer_of(&self, id: TensorId) -> Option<usize> {
        self.producers.get(&id).copied()
    }

    /// The places of the operations that read `tensor`. A drop does not.
    pub fn readers(&self, tensor: &TensorIr) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&place| {
            let Node { kind, inputs, .. } = &self.nodes[place];
            *kind != Kind::Drop && inputs.iter().any(|input| input.id == tensor.id)
        })
    }

    /// The place of the last operation that names `tensor`, unless the program keeps it.
    pub fn end_of(&self, tensor: &TensorIr) -> Option<usize> {
        let ends =
            |input: &TensorIr| input.id == tensor.id && input.status == TensorStatus::ReadWrite;
        self.nodes
            .iter()
            .position(|node| node.inputs.iter().any(ends))
    }

    /// Whether the operation at `place` still finds its inputs if it waits until `root`, together
    /// with those `among`.
    pub fn can_wait(&self, place: usize, root: usize, among: impl Fn(usize) -> bool) -> bool {
        let mut ends = self.nodes[place]
            .inputs
            .iter()
            .filter_map(|input| self.end_of(input));
        ends.all(|end| end >= root || among(end) || self.nodes[end].kind == Kind::Drop)
    }

    /// Whether anything but the operations `among` needs `tensor`.
    pub fn is_needed(&self, tensor: &TensorIr, among: impl Fn(usize) -> bool) -> bool {
        self.end_of(tensor).is_none() || !self.readers(tensor).all(among)
    }
}

/// A graph with the numbers of one call.
pub(crate) struct Filled<'a> {
    graph: &'a Graph,
    numbers: &'a Numbers,
}

impl Deref for Filled<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        self.graph
    }
}

impl Filled<'_> {
    pub fn shape(&self, tensor: &TensorIr) -> Vec<usize> {
        let place = |name| {
            self.lengths
                .binary_search(name)
                .expect("a length of the run")
        };
        let length = |name| self.numbers.lengths[place(name)];
        tensor.shape.iter().map(length).collect()
    }

    /// Whether `tensor` may pass between runs as a step of a divisor's gradient.
    pub fn crosses(&self, tensor: &TensorIr) -> bool {
        self.numbers.crossing.contains(&tensor.id)
    }

    /// A link's scalar, as burn hands it to an operation on `dtype`.
    pub fn scalar(&self, name: ScalarIr, dtype: DType) -> f32 {
        let place = self.scalars.binary_search(&name.elem());
        let value = f64::from_bits(self.numbers.scalars[place.expect("a scalar of the run")]);
        match dtype {
            DType::F16 => f16::from_f64(value).to_f32(),
            DType::BF16 => bf16::from_f64(value).to_f32(),
            _ => value as f32,
        }
    }
}

//! Divides a run between our kernels and burn's.

mod attention;
mod call;
mod channels;
mod conv2d;
mod fallback;
mod index;
mod input;
mod job;
mod load;
mod norm;
mod planned;
mod pool;
mod products;
mod reduce;
mod reshapes;
mod slope;
mod softmax;

use std::collections::BTreeSet;

use burn_ir::{TensorId, TensorIr, TensorStatus};
use burn_jet_kernels::Limits;

use self::{call::KernelCall, fallback::Fallback};
use crate::{
    Config, Family,
    graph::{Filled, Kind, View},
};

/// Who does what, in order.
pub(crate) struct Schedule {
    pub steps: Vec<Step>,
    fallbacks: Vec<(Name, Fallback)>,
}

pub(crate) enum Step {
    /// With the tensors that nothing needs after it.
    Ours(Box<KernelCall>, Vec<TensorId>),
    Burns(Vec<Turn>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Turn {
    /// The one at this place in the run.
    Operation(usize),
    /// Tells burn's fusers not to store a tensor whose last reader we have taken over.
    Drop(TensorIr),
}

/// The report's name for a call.
type Name = (Family, &'static str);

/// What decides the route of a call.
struct Router<'a> {
    graph: &'a Filled<'a>,
    limits: &'a Limits,
    config: &'a Config,
}

/// A call that runs in the place of some operation of the run.
struct Claim {
    name: Name,
    /// The other operations that it stands for.
    absorbed: BTreeSet<usize>,
    /// Those of them that burn runs after it all the same, since the program needs their results.
    repeated: Vec<Turn>,
    call: Result<KernelCall, Fallback>,
}

impl Claim {
    /// A call that stands for one operation.
    fn alone(name: Name, call: Result<KernelCall, Fallback>) -> Self {
        Self {
            name,
            absorbed: BTreeSet::new(),
            repeated: Vec::new(),
            call,
        }
    }
}

impl Schedule {
    pub fn new(graph: &Filled, limits: &Limits, config: &Config) -> Self {
        let router = Router {
            graph,
            limits,
            config,
        };
        // From the end, so that a chain is seen before its parts.
        let (mut claims, mut spoken_for) = (Vec::new(), BTreeSet::<usize>::new());
        let (mut fallbacks, mut absorbed) = (Vec::new(), BTreeSet::new());
        for place in (0..graph.nodes.len()).rev() {
            let claim = (!spoken_for.contains(&place)).then(|| router.claim(place, &spoken_for));
            let Some(claim) = claim.flatten() else {
                continue;
            };
            spoken_for.extend(claim.absorbed.iter().chain([&place]));
            match claim.call {
                Ok(call) => {
                    let spent = router.spent(place, &claim.absorbed, &claim.repeated);
                    absorbed.extend(claim.absorbed);
                    claims.push((place, Step::Ours(Box::new(call), spent), claim.repeated));
                }
                Err(why) => fallbacks.push((claim.name, why)),
            }
        }

        let (mut steps, mut turns) = (Vec::new(), Vec::new());
        for place in (0..graph.nodes.len()).filter(|place| !absorbed.contains(place)) {
            match claims.pop_if(|(end, ..)| *end == place) {
                Some((_, call, repeated)) => {
                    steps.extend([Step::Burns(turns), call]);
                    turns = repeated;
                }
                None => turns.push(Turn::Operation(place)),
            }
        }
        steps.push(Step::Burns(turns));
        steps.retain(|step| !matches!(step, Step::Burns(turns) if turns.is_empty()));
        Self { steps, fallbacks }
    }

    pub fn record_fallbacks(&self, config: &Config) {
        for (name, why) in &self.fallbacks {
            why.record(*name, config);
        }
    }
}

impl Router<'_> {
    /// The call at `place`, which leaves alone the later operations that are `taken`.
    fn claim(&self, place: usize, taken: &BTreeSet<usize>) -> Option<Claim> {
        let mut claim = match &self.graph.nodes[place].kind {
            Kind::Reduce(operator, axes, wanted) => self
                .variance(place, taken)
                .unwrap_or_else(|| self.reduce(place, *operator, axes, *wanted, taken)),
            Kind::BiasGradient => self.bias_gradient(place),
            Kind::Convolution(_) | Kind::Matmul => self.product(place)?,
            Kind::Cat(axis) => self.cat(place, *axis)?,
            Kind::Attention(options) => self.attention(place, options.clone().into()),
            Kind::Lookup(form) => self
                .cross_entropy(place, *form)
                .unwrap_or_else(|| self.lookup(place, *form)),
            Kind::Scatter(form, update) => self.scatter(place, *form, *update),
            Kind::Pool(pooling) => self.pool(place, pooling),
            Kind::View(View::Matrix) => self.channel_rows(place)?,
            Kind::Link(_) => (self.softmax(place).or_else(|| self.norm(place)))
                .or_else(|| self.slope(place))
                .or_else(|| self.hosted(place))?,
            _ => return None,
        };
        self.read_through_reshapes(place, &mut claim);
        // The call still reads what these would free. burn frees it at the end of the run.
        let nodes = &self.graph.nodes;
        let inputs = claim.absorbed.iter().flat_map(|&at| &nodes[at].inputs);
        let ends = inputs.filter_map(|input| self.graph.end_of(input));
        let drops =
            Vec::from_iter(ends.filter(|&end| end < place && nodes[end].kind == Kind::Drop));
        claim.absorbed.extend(drops);
        Some(claim)
    }

    /// The tensors whose last use is in the call at `root`, which a long run must not hold on to.
    fn spent(&self, root: usize, absorbed: &BTreeSet<usize>, repeated: &[Turn]) -> Vec<TensorId> {
        let nodes = absorbed
            .iter()
            .chain([&root])
            .map(|&at| &self.graph.nodes[at]);
        // A later call may have absorbed the same drop.
        let inputs = nodes
            .filter(|node| node.kind != Kind::Drop)
            .flat_map(|node| &node.inputs);
        let is_spent = |input: &&TensorIr| {
            let mut readers = self.graph.readers(input);
            input.status == TensorStatus::ReadWrite
                && !readers.any(|at| repeated.contains(&Turn::Operation(at)))
        };
        inputs.filter(is_spent).map(|input| input.id).collect()
    }
}

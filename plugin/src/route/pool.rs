//! Pooling and interpolation. burn's own drop a NaN from a maximum, and have no gradient for any
//! interpolation but the nearest.

use burn_jet_kernels::pool::Side;

use super::{
    Claim, Fallback, Name, Router,
    call::{KernelCall, element},
    job::Job,
};
use crate::{
    Family,
    graph::{Node, Pooling},
    operator::Operator,
};

impl Router<'_> {
    pub(super) fn pool(&self, place: usize, pooling: &Pooling) -> Claim {
        let name = (Family::Pool, pooling.name);
        Claim::alone(name, self.pooled(name, &self.graph.nodes[place], pooling))
    }

    fn pooled(&self, name: Name, node: &Node, pooling: &Pooling) -> Result<KernelCall, Fallback> {
        let Node {
            inputs, outputs, ..
        } = node;
        self.admit(name, &Vec::from_iter(inputs.iter().chain(outputs)))?;
        // A gradient's operands are the images, any places of their maxima, and the result's gradient.
        let (result, operands) = match pooling.is_gradient() {
            true => (
                &inputs[inputs.len() - 1],
                inputs[1..].iter().rev().cloned().collect(),
            ),
            false => (&outputs[0], inputs.clone()),
        };
        let [from, to] = [&inputs[0], result].map(|tensor| self.graph.shape(tensor));
        let problem = pooling.problem(&from[2..], &to[2..]);
        let problem =
            problem.unwrap_or_else(|error| panic!("burn-jet: {} of {from:?}: {error}", name.1));
        let job = if pooling.is_gradient() {
            Job::PoolGradient(Box::new(problem))
        } else if problem.sides.iter().all(Side::is_whole_mean) {
            Job::Reduce {
                reduction: Operator::Mean.facts().1,
                axes: (2..from.len()).collect(),
                result: element(result.dtype),
                indexed: false,
                on_store: None,
            }
        } else {
            let places = outputs.get(1).map(|places| element(places.dtype));
            Job::Pool(Box::new(problem), places)
        };
        Ok(KernelCall::plain(self.graph, name, operands, job, outputs))
    }
}

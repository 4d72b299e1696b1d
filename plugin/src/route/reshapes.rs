//! Reshapes that only add or remove axes of length 1, as a layer's parameters get at each call. burn takes about as
//! long over those of a batch norm as we do over the launch.

use super::{Claim, Router};
use crate::graph::{Kind, View};

impl Router<'_> {
    /// Has the call at `root` read the inputs of such reshapes, where nothing else needs their results.
    pub(super) fn read_through_reshapes(&self, root: usize, claim: &mut Claim) {
        let (graph, Ok(call)) = (self.graph, &mut claim.call) else {
            return;
        };
        if !claim.repeated.is_empty() {
            return;
        }
        let long_axes = |tensor| graph.shape(tensor).into_iter().filter(|&len| len != 1);
        call.redirect(|id| {
            let place = graph.producer_of(id)?;
            let node = &graph.nodes[place];
            (node.kind == Kind::View(View::Reshape)).then_some(())?;
            let (source, result) = (&node.inputs[0], &node.outputs[0]);
            let among = |at| at == root || at == place || claim.absorbed.contains(&at);
            let suits = long_axes(source).eq(long_axes(result))
                && !graph.is_needed(result, among)
                && graph.can_wait(place, root, among);
            suits.then(|| {
                claim.absorbed.insert(place);
                (source.id, graph.shape(result))
            })
        });
    }
}

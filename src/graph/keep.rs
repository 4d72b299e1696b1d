//! The one rule for when a value that is still needed is stored, and when it is left to be computed
//! again by each kernel that reads it.
//!
//! It is left if that costs no memory and little reading: it is elementwise work on at most four
//! tensors of its size, and those that only it keeps alive take little more room than it would. So a
//! ReLU's input, which a backward step holds, is never written. An anchor waits only if it says so.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use burn_backend::Shape;
use smallvec::{SmallVec, smallvec};

use super::{Inner, Jet, JetNode, JetTensor, Layer, Nodes, Op};

/// The most tensors of its own size that a value may be computed from again.
const MOST_READ: usize = 4;
/// The same for a value that has just been recorded.
const MOST_HELD: usize = 8;
/// How many kernels compute a value before it is stored, so that a chain that grows in each step of a
/// loop does not lead to ever new kernels.
const MOST_REPLAYS: usize = 2;

/// The tensors that the waiting elementwise work in `nodes` reads: stored ones, and anchors.
fn leaves<B: Inner>(nodes: impl IntoIterator<Item = JetNode<B>>) -> Nodes<Jet<B>> {
    let (mut next, mut leaves) = (Nodes::from_iter(nodes), Nodes::new());
    let mut seen = SmallVec::<[_; 32]>::new();
    while let Some(node) = next.pop() {
        if seen.contains(&Arc::as_ptr(&node)) {
            continue;
        }
        seen.push(Arc::as_ptr(&node));
        let is_inner = node.peek(|op, operands| {
            let is_elementwise = matches!(op, Op::Elementwise(_));
            let operands = operands.iter().filter(|_| is_elementwise);
            operands.for_each(|operand| next.push(JetNode::clone(operand)));
            is_elementwise
        });
        if is_inner != Some(true) {
            leaves.push(node);
        }
    }
    leaves
}

fn whole<B: Inner>(leaves: &[JetNode<B>], shape: &[usize]) -> usize {
    let is_whole = |leaf: &&JetNode<B>| leaf.dims()[..] == *shape;
    leaves.iter().filter(is_whole).count()
}

/// The held tensors that `node` relies on, if it is left to be computed again.
fn relied_on<B: Inner>(node: &JetNode<B>) -> Option<Nodes<Jet<B>>> {
    if node.notes.replays.load(Relaxed) >= MOST_REPLAYS {
        return None;
    }
    let leaves = leaves([node.clone()]);
    if whole(&leaves, node.dims()) > MOST_READ {
        return None;
    }
    let (mut kept_alive, mut held) = (0, Nodes::new());
    let mut is_statistic = false;
    for leaf in leaves {
        let bytes = Jet::<B>::bytes(leaf.stored()?);
        is_statistic |= leaf.notes.is_statistic.load(Relaxed) && leaf.dims() == node.dims();
        match leaf.holders() {
            0 => kept_alive += bytes,
            _ => held.push(leaf),
        }
    }
    let own = (node.dims().num_elements() * node.dtype().size()) as u64;
    (is_statistic || kept_alive <= own + own / 4).then_some(held)
}

/// Whether `node` is left to be computed again.
pub(super) fn is_left<B: Inner>(node: &JetNode<B>) -> bool {
    relied_on(node).is_some()
}

/// Whether a result of `shape` waits for the leader of one of its `operands`. None that is larger than that does.
pub(super) fn follows<B: Inner>(operands: &[JetTensor<B>], shape: &Shape) -> bool {
    let is_small = |x: &JetTensor<B>| shape.num_elements() <= x.dims().num_elements();
    (operands.iter()).any(|x| x.notes.follows && x.is_recorded() && is_small(x))
}

/// That leader.
fn followed<B: Inner>(node: &JetNode<B>) -> Option<JetNode<B>> {
    match node.notes.follows.then(|| node.recorded())?? {
        (Op::Anchor(anchor), operands) if operands.is_empty() => anchor.leader(),
        (_, operands) => operands.iter().find_map(followed),
    }
}

/// Whether a node that nothing uses is left as it is. It is settled anew when the reasons change.
pub(super) fn may_wait<B: Inner>(node: &JetNode<B>) -> bool {
    if let Some(leader) = followed(node).filter(|leader| leader.users() > 0) {
        node.watch(&leader);
        return true;
    }
    let reasons = match node.recorded() {
        Some((Op::Anchor(anchor), _)) if anchor.may_wait() => Some(Nodes::new()),
        Some((Op::Anchor(anchor), _)) => {
            let leader = anchor.leader().filter(|leader| leader.users() > 0);
            leader.map(|leader| smallvec![leader])
        }
        _ => relied_on(node),
    };
    reasons.iter().flatten().for_each(|other| node.watch(other));
    reasons.is_some()
}

/// Computes `operands` of an elementwise operation of `shape`, until it holds few enough tensors.
/// Returns a bound on their number, which spares most operations the search.
pub(super) fn limit_held<B: Inner>(operands: &[JetTensor<B>], shape: &[usize]) -> usize {
    let reads = |x: &JetTensor<B>| if x.is_recorded() { x.notes.reads } else { 1 };
    let bound = operands.iter().map(reads).sum::<usize>().min(MOST_HELD + 1);
    let held = |operands: &[JetTensor<B>]| {
        whole(&leaves(operands.iter().map(|x| JetNode::clone(x))), shape)
    };
    // Only an operation on two whole tensors adds to the count.
    let is_whole = |x: &&JetTensor<B>| x.dims()[..] == *shape && !x.dtype().is_bool();
    while bound > MOST_HELD
        && operands.iter().filter(is_whole).count() > 1
        && held(operands) > MOST_HELD
    {
        let heaviest = operands.chunks(1).max_by_key(|operand| held(operand));
        heaviest.expect("there are operands")[0].value();
    }
    bound
}

//! `softmax(scores(q × k)) × v`, as burn's attention modules write it.
//!
//! The softmax waits. If a product with the values follows, one kernel takes the whole chain. The weights then
//! go on waiting, so they are computed only if the program uses them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use burn_backend::{DType, Scalar, Shape, TensorMetadata};
use burn_jet_kernels::{
    attention::{Change, Number, Scoring},
    softmax::Form,
    transform::{Binary, Expression, Unary},
};

use super::Attention;
use crate::{
    Family,
    graph::{
        Anchor, Elementwise, Inner, Jet, JetNode, JetTensor, Layer, Node, Op, is_ours, rounded,
        views::swap,
    },
    ops::{bernoulli, matmul, parts, softmax},
    runtime::Engine,
};

/// The most changes between the product and the softmax.
const MOST_CHANGES: usize = 8;

/// One way to see a waiting operation, whose nodes are of type `N`.
pub(super) enum Link<B: Inner, N> {
    Product([N; 2]),
    /// A change of the scores in a node, with its tensor or its seed if it has one.
    Change(N, Change, Option<JetTensor<B>>),
}

impl<B: Inner, N> Link<B, N> {
    pub fn of_scalar(x: N, op: Binary, scalar: Scalar) -> Option<Self> {
        let factor: f32 = match op {
            Binary::Mul => scalar.elem(),
            Binary::Div => scalar.elem::<f32>().recip(),
            _ => return None,
        };
        Some(Self::Change(x, Change::Scale(factor.into()), None))
    }

    pub fn of_tensor(
        x: N,
        op: Binary,
        shape: &Shape,
        other: impl FnOnce() -> JetTensor<B>,
    ) -> Option<Self> {
        let other = matches!(op, Binary::Mul | Binary::Add).then(other)?;
        Some(match (op, bernoulli::waiting(&other, shape)) {
            (Binary::Mul, Some((keep, seed))) => Self::Change(x, Change::Drop(keep), Some(seed)),
            (Binary::Mul, None) => Self::Change(x, Change::Times, Some(other)),
            _ => Self::Change(x, Change::Plus, Some(other)),
        })
    }

    pub fn of_mask(x: N, mask: JetTensor<B>, fill: Scalar, dtype: DType) -> Self {
        Self::Change(x, Change::Fill(rounded(fill, dtype).into()), Some(mask))
    }
}

/// Scores that have yet to be computed.
pub(super) struct Scores<B: Inner, N> {
    /// The queries, and the transposed keys.
    pub operands: [N; 2],
    changes: Vec<Change>,
    tensors: Vec<JetTensor<B>>,
    seeds: Vec<JetTensor<B>>,
    thinning: Option<[Number; 2]>,
}

impl<B: Inner, N> Scores<B, N> {
    /// The scores that `node` holds, given the `links` of each node.
    pub fn of(node: &N, links: fn(&N) -> Vec<Link<B, N>>) -> Option<Self> {
        Self::within(node, links, MOST_CHANGES)
    }

    fn within(node: &N, links: fn(&N) -> Vec<Link<B, N>>, most: usize) -> Option<Self> {
        links(node).into_iter().find_map(|link| match link {
            Link::Product(operands) => Some(Self {
                operands,
                changes: Vec::new(),
                tensors: Vec::new(),
                seeds: Vec::new(),
                thinning: None,
            }),
            Link::Change(x, change, tensor) => {
                let mut scores = Self::within(&x, links, most.checked_sub(1)?)?;
                scores.changes.push(change);
                match change.has_tensor() {
                    true => scores.tensors.extend(tensor),
                    false => scores.seeds.extend(tensor),
                }
                Some(scores)
            }
        })
    }

    /// Has dropout keep a share of their weights, times a factor.
    #[cfg(feature = "autodiff")]
    pub fn thin(&mut self, thinning: [Number; 2], seed: JetTensor<B>) {
        self.thinning = Some(thinning);
        self.seeds.push(seed);
    }

    /// Their attention, given the values of the queries, the transposed keys, and the values.
    pub fn attention(self, [query, key, value]: [JetTensor<B>; 3]) -> Option<Attention<B>> {
        let operands = [query, parts::permute(key, &swap(4, 2, 3)), value];
        // A softmax of nothing but negative infinities is NaN.
        let scoring = Scoring {
            changes: self.changes,
            is_causal: false,
            unseeing: f32::NAN.into(),
            thinning: self.thinning,
        };
        Attention::new(
            operands
                .into_iter()
                .chain(self.tensors)
                .chain(self.seeds)
                .collect(),
            scoring,
        )
    }
}

/// Whether a softmax of `scores` along `axis` could be attention's.
pub(super) fn may_start<L: Layer>(scores: &Node<L>, axis: usize) -> bool {
    L::Engine::IS_GPU
        && (scores.dims().len(), axis) == (4, 3)
        && !crate::Config::current().is_disabled(Family::Attention)
        && is_ours(Family::Softmax, "softmax", scores)
}

/// Whether the product of `weights` and `values` is well formed, and has elements.
pub(super) fn may_end<L: Layer>(weights: &Node<L>, values: &Node<L>) -> bool {
    weights.dtype() == values.dtype()
        && values.dims().len() == 4
        && !crate::graph::check::multiplied(weights, values).contains(&0)
}

fn links<B: Inner>(node: &JetNode<B>) -> Vec<Link<B, JetNode<B>>> {
    if let Some(operands) = matmul::waiting(node) {
        return vec![Link::Product(operands)];
    }
    let Some((Op::Elementwise(op), operands)) = node.recorded() else {
        return Vec::new();
    };
    let link = |(at, x): (usize, &JetNode<B>)| {
        let x = (x.dims() == node.dims()).then(|| x.clone())?;
        match (&op, at) {
            (&Elementwise::Scalar(op, scalar), _) => Link::of_scalar(x, op, scalar),
            (&Elementwise::Binary(op), _) => {
                Link::of_tensor(x, op, node.dims(), || operands[1 - at].held())
            }
            (&Elementwise::MaskFill(fill), 0) => {
                Some(Link::of_mask(x, operands[1].held(), fill, node.dtype()))
            }
            (Elementwise::Unary(Unary::Tanh), _) => Some(Link::Change(x, Change::Tanh, None)),
            _ => None,
        }
    };
    operands.iter().enumerate().filter_map(link).collect()
}

/// A softmax of scores.
#[derive(Default)]
struct Weights {
    /// Whether a kernel has applied them to values without storing them.
    are_applied: AtomicBool,
}

impl<B: Inner> Anchor<B> for Weights {
    fn compute(
        &self,
        mut operands: Vec<JetTensor<B>>,
        _: Expression,
        _: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        softmax::call(operands.remove(0), 3, Form::Softmax)
    }

    fn may_wait(&self) -> bool {
        self.are_applied.load(Relaxed)
    }
}

/// The softmax of `input`, which waits if that holds scores.
pub(crate) fn softmax<B: Inner>(input: JetTensor<B>, axis: usize) -> JetTensor<B> {
    if may_start(&input, axis) {
        input.claim();
        if Scores::of(&*input, links).is_some() {
            let kind = (input.shape(), input.dtype());
            return JetTensor::anchored(Weights::default(), vec![input], kind);
        }
    }
    softmax::call(input, axis, Form::Softmax)
}

/// The product of `a` and `b`, by one kernel with the chain behind `a` if that is attention's.
pub(crate) fn matmul<B: Inner>(a: JetTensor<B>, b: JetTensor<B>) -> JetTensor<B> {
    let found = || {
        let (weights, operands) = a.anchor::<Weights>().filter(|_| may_end(&a, &b))?;
        let scores = Scores::of(&operands[0], links)?;
        let [query, key] = scores.operands.each_ref().map(Node::held);
        let attention = scores.attention([query, key, b.clone()])?;
        weights.are_applied.store(true, Relaxed);
        Some(attention)
    };
    match found() {
        Some(attention) => {
            drop((a, b));
            attention.forward().0
        }
        None => matmul::call(a, b),
    }
}

//! A cross-entropy of a linear layer's logits, as one backward step that takes the rows in chunks. The logits
//! and their gradient never exist whole.
//!
//! The losses wait for that step, which computes each chunk's logits once for both passes. A program that reads
//! its loss first has them computed twice.

use std::{ops::Range, sync::Arc};

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{
    FloatDType, Shape, Slice, TensorMetadata,
    ops::{FloatTensorOps, IntTensorOps, ModuleOps},
};
use burn_jet_kernels::transform::Expression;
use parking_lot::Mutex;

use super::{Losses, NAME, gradient::backward};
use crate::{
    Family,
    graph::{Anchor, Inner, Jet, JetNode, JetTensor, Node, is_ours},
    ops::matmul,
    tape::{self, Op, TapeNode, Tensor, Tracked, steps},
};

/// The most rows of a chunk, which are enough for its products to run at their full speed.
const ROWS: usize = 2048;
/// With fewer classes, the logits are no larger than a model's other activations.
const CLASSES: usize = 8192;

/// A linear layer of these `operands`, held back if it may make such logits. Otherwise it gives them back.
pub(crate) fn linear<B: Inner, C: CheckpointStrategy>(
    operands: Vec<Tensor<B, C>>,
) -> Result<Tensor<B, C>, Vec<Tensor<B, C>>> {
    let (x, [features, classes]) = (&operands[0], operands[1].dims().dims());
    let is_alike =
        |it: &Tensor<B, C>| it.dtype() == x.dtype() && std::ptr::eq(it.device(), x.device());
    let suits = classes >= CLASSES
        && x.dims().last() == Some(&features)
        && x.dims().num_elements() > ROWS * features
        && operands
            .get(2)
            .is_none_or(|bias| bias.dims()[..] == [classes])
        && operands.iter().all(is_alike)
        && operands.iter().any(|operand| operand.is_tracked())
        && is_ours(Family::Loss, NAME, x);
    if !suits {
        return Err(operands);
    }
    tape::flush();
    let mut shape = x.shape();
    shape[x.rank() - 1] = classes;
    let kind = (shape, x.dtype());
    Ok(Op::Linear(matmul::gradient::linear::<B, C>).record_of(operands, kind))
}

/// Whether `tensor` is such logits, and `shape` makes a matrix of their rows.
pub(crate) fn flattens<B: Inner, C: CheckpointStrategy>(
    tensor: &Tensor<B, C>,
    shape: &Shape,
) -> bool {
    matches!(tensor.behind(), Some((Op::Linear(_), _)))
        && matches!(shape[..], [_, classes] if tensor.dims().last() == Some(&classes))
        && shape.num_elements() == tensor.dims().num_elements()
}

/// The operands of the layer behind `logits`, if only the one that asks needs its result.
fn layer<B: Inner, C: CheckpointStrategy>(logits: &TapeNode<B, C>) -> Option<Vec<Tracked<B>>> {
    match logits.recorded().filter(|_| !logits.is_shared())? {
        (Op::Linear(_), operands) => Some(operands.iter().map(|it| it.value().clone()).collect()),
        (Op::Reshape, operands) if operands[0].dims().last() == logits.dims().last() => {
            layer(&operands[0])
        }
        _ => None,
    }
}

/// Each row's `loss` by this step, if its logits are a waiting layer's.
pub(super) fn losses<B: Inner, C: CheckpointStrategy>(
    loss: &Losses<Tensor<B, C>, JetTensor<B>>,
) -> Option<Tracked<B>> {
    let is_plain = loss.logits.rank() == 2 && loss.axis == 1;
    let operands = layer(&loss.logits).filter(|_| is_plain)?;
    let (own, rows) = (operands[0].shape(), loss.logits.dims()[0]);
    let x = operands[0].primitive.clone();
    let chunks = Chunks {
        loss: Losses {
            logits: x.reshaped(Shape::new([rows, own[own.len() - 1]])),
            axis: 1,
            targets: loss.targets.clone(),
            weights: (loss.weights.as_ref()).map(|weights| weights.value().primitive.clone()),
            smoothing: loss.smoothing,
            negated: loss.negated,
        },
        weights: operands[1].primitive.clone(),
        bias: operands.get(2).map(|bias| bias.primitive.clone()),
    };
    let (device, dtype) = (loss.logits.device(), loss.logits.dtype());
    let step = chunks.weights.zeros_as([1]).release();
    let (lives, waiting) = (
        step.used(),
        Waiting {
            state: Arc::new(Mutex::new(State::Waiting(chunks.clone()))),
            step,
        },
    );
    let output = JetTensor::made_by(waiting.clone(), device, (loss.targets.shape(), dtype));
    // A missing bias stands as a parent that wants no gradient.
    let none = Tracked::<B>::new(chunks.weights.clone());
    let parents = [0, 1, 2].map(|at| operands.get(at).unwrap_or(&none).clone());
    Some(steps::of::<B, C, 3, _>(parents, |_| {
        (output, move |gradient, wanted| {
            let (losses, [x, weights, bias]) = chunks.backward(gradient, wanted);
            *waiting.state.lock() = State::Known(losses);
            drop(lives);
            [x.map(|x| x.reshaped(own)), weights, bias]
        })
    }))
}

/// A layer, and a loss with its input in the place of the logits.
#[derive(Clone)]
struct Chunks<B: Inner> {
    loss: Losses<JetTensor<B>, JetTensor<B>>,
    weights: JetTensor<B>,
    bias: Option<JetTensor<B>>,
}

impl<B: Inner> Chunks<B> {
    /// Each begins at a whole tile.
    fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<B> {
        let rows = self.loss.logits.dims()[0];
        let len = rows.div_ceil(rows.div_ceil(ROWS)).next_multiple_of(128);
        (0..rows)
            .step_by(len)
            .map(move |first| first..rows.min(first + len))
    }

    /// The layer's input, and the loss, for these `rows`.
    fn chunk(&self, rows: &[Slice]) -> (JetTensor<B>, Losses<JetTensor<B>, JetTensor<B>>) {
        let x = Jet::<B>::float_slice(self.loss.logits.clone(), rows);
        let logits = Jet::<B>::linear(x.clone(), self.weights.clone(), self.bias.clone());
        logits.value();
        let targets = Jet::<B>::int_slice(self.loss.targets.clone(), rows);
        (
            x,
            Losses {
                logits,
                targets,
                ..self.loss.clone()
            },
        )
    }

    fn forward(&self) -> JetTensor<B> {
        // With the totals, it takes the kernel of the backward step, and so gives the same bits.
        let losses = |rows: Range<usize>| self.chunk(&[rows.into()]).1.forward(true).0;
        Jet::<B>::float_cat(self.ranges().map(losses).collect(), 0)
    }

    /// The losses, and those that are `wanted` of the gradients in the input, the weights and the bias.
    fn backward(
        self,
        gradient: JetTensor<B>,
        wanted: [bool; 3],
    ) -> (JetTensor<B>, [Option<JetTensor<B>>; 3]) {
        let (mut losses, mut inputs, mut sums) = (Vec::new(), Vec::new(), [None, None]);
        let (count, dtype) = (self.ranges().len(), gradient.dtype());
        for (place, rows) in self.ranges().enumerate() {
            let rows = [rows.into()];
            let (x, loss) = self.chunk(&rows);
            let (own, totals) = loss.clone().forward(true);
            losses.push(own);
            let slopes = backward(loss, totals, Jet::<B>::float_slice(gradient.clone(), &rows));
            if wanted[0] {
                inputs.push(Jet::<B>::linear_x_backward(
                    self.weights.clone(),
                    slopes.clone(),
                ));
                inputs[place].value();
            }
            // The chunks are added in f32.
            let stored = if place + 1 == count {
                dtype.into()
            } else {
                FloatDType::F32
            };
            let add = |sum: &mut Option<JetTensor<B>>, term| {
                let term = Jet::<B>::float_cast(term, FloatDType::F32);
                let all = sum.take().into_iter().fold(term, Jet::<B>::float_add);
                sum.insert(Jet::<B>::float_cast(all, stored)).value();
            };
            if wanted[1] {
                add(&mut sums[0], matmul::weight_gradient(x, slopes.clone()));
            }
            if wanted[2] {
                add(&mut sums[1], Jet::<B>::linear_bias_backward(slopes));
            }
        }
        let ([weights, bias], x) = (sums, wanted[0].then(|| Jet::<B>::float_cat(inputs, 0)));
        (Jet::<B>::float_cat(losses, 0), [x, weights, bias])
    }
}

enum State<B: Inner> {
    Waiting(Chunks<B>),
    Known(JetTensor<B>),
}

/// The losses, under any shape.
#[derive(Clone)]
struct Waiting<B: Inner> {
    state: Arc<Mutex<State<B>>>,
    /// A node that the backward step uses, until it has run or is dropped.
    step: JetNode<B>,
}

impl<B: Inner> Anchor<B> for Waiting<B> {
    fn compute(&self, _: Vec<JetTensor<B>>, _: Expression, result: &Node<Jet<B>>) -> JetTensor<B> {
        let mut state = self.state.lock();
        let losses = match &*state {
            State::Waiting(chunks) => chunks.forward(),
            State::Known(losses) => losses.clone(),
        };
        *state = State::Known(losses.clone());
        losses.reshaped(result.dims().clone())
    }

    fn leader(&self) -> Option<JetNode<B>> {
        Some(self.step.clone())
    }
}

/// `tensor` under another `shape`, if it is losses that go on waiting. Otherwise it gives `tensor` back.
pub(crate) fn reshape<B: Inner>(
    tensor: JetTensor<B>,
    shape: &Shape,
) -> Result<JetTensor<B>, JetTensor<B>> {
    match tensor.anchor::<Waiting<B>>() {
        Some((waiting, _)) if shape.num_elements() == tensor.dims().num_elements() => {
            let kind = (shape.clone(), tensor.dtype());
            Ok(JetTensor::made_by(
                Waiting::clone(&waiting),
                tensor.device(),
                kind,
            ))
        }
        _ => Err(tensor),
    }
}

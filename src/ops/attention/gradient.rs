//! Attention as one backward step, which saves its operands, its output and two totals for each query.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{
    Shape, TensorMetadata,
    ops::{AttentionModuleOptions, FloatTensorOps, ModuleOps},
};
use burn_jet_kernels::{
    Limits, View,
    attention::{self as kernel, Change, Pass, Plan, Problem, Saved},
    softmax::Form,
};
use cubecl::{Runtime, client::ComputeClient};

use super::{
    Attention,
    pattern::{Link, Scores, may_end, may_start},
};
use crate::{
    Family,
    graph::{Inner, Jet, JetTensor, check, launch, queue, views::swap},
    ops::softmax::gradient as softmax,
    runtime::{Engine, Job, Launch, Launched},
    tape::{self, Burn, Op, TapeNode, Tensor, Tracked, steps},
};

/// Attention as a backend operation.
pub(crate) fn call<B: Inner, C: CheckpointStrategy>(
    [query, key, value]: [Tracked<B>; 3],
    mask: Option<JetTensor<B>>,
    bias: Option<Tracked<B>>,
    options: AttentionModuleOptions,
) -> Tracked<B> {
    let values = [&query, &key, &value].map(|tensor| tensor.primitive.clone());
    let term = bias.as_ref().map(|bias| bias.primitive.clone());
    let is_empty = values.iter().any(|value| value.is_empty());
    let found = (!is_empty).then(|| Attention::called(&values, [&mask, &term], options));
    // A missing bias stands as a parent that wants no gradient.
    let last = (bias.clone()).unwrap_or_else(|| Tracked::<B>::new(query.primitive.clone()));
    let parents = [&query, &key, &value, &last];
    if let Some(output) = found
        .flatten()
        .and_then(|found| step::<B, C>(found, parents, false))
    {
        return output;
    }
    super::report_parts();
    Burn::<B, C>::attention(query, key, value, mask, bias, options)
}

/// Launches `attention` and adds its step, unless no kernel can give the gradients that its `parents` want. They
/// are the queries, the keys, which may be `transposed`, the values and the bias.
fn step<B: Inner, C: CheckpointStrategy>(
    attention: Attention<B>,
    parents: [&Tracked<B>; 4],
    transposed: bool,
) -> Option<Tracked<B>> {
    if !parents.iter().any(|parent| parent.is_tracked()) {
        return Some(Tracked::<B>::new(attention.forward().0));
    }
    let (job, limits) = (&attention.job, attention.tensors[0].device().limits());
    let plan = |pass| kernel::plan(&job.problem, pass, limits, job.plan.has_tensor_cores());
    let plans = [plan(Pass::Queries)?, plan(Pass::Keys)?];
    let shapes = parents.map(|parent| parent.shape());
    Some(steps::of::<B, C, 4, _>(parents.map(Clone::clone), |_| {
        let (output, totals) = attention.clone().forward();
        let saved = [output.clone(), totals];
        (output, move |gradient, wanted| {
            let mut gradients = backward(attention, plans, saved, gradient, wanted);
            if transposed {
                gradients[1] = gradients[1].take().map(|own| own.permuted(&swap(4, 2, 3)));
            }
            let mut shapes = shapes.into_iter();
            gradients.map(|own| {
                own.zip(shapes.next())
                    .map(|(own, shape)| summed_to(own, &shape))
            })
        })
    }))
}

/// Those that are `wanted` of the gradients in the queries, the keys, the values and the scores.
fn backward<B: Inner>(
    Attention { job, mut tensors }: Attention<B>,
    plans: [Plan; 2],
    saved: [JetTensor<B>; 2],
    gradient: JetTensor<B>,
    wanted: [bool; 4],
) -> [Option<JetTensor<B>>; 4] {
    queue::flush();
    let (problem, dtype) = (job.problem, gradient.dtype());
    let mut shapes = problem.shapes();
    shapes[3] = problem.scores();
    let kinds = (0..4)
        .filter(|&at| wanted[at])
        .map(|at| (Shape::new(shapes[at]), dtype));
    tensors.extend(saved.into_iter().chain([gradient]));
    let job = Returning {
        problem,
        plans,
        wanted,
    };
    let mut results = launch(
        Family::Attention,
        "attention_backward",
        tensors,
        kinds.collect(),
        job,
    )
    .into_iter();
    wanted.map(|wanted| wanted.then(|| results.next()).flatten())
}

/// The sums of `gradient` along the axes that a tensor of `shape` was broadcast along.
fn summed_to<B: Inner>(gradient: JetTensor<B>, shape: &Shape) -> JetTensor<B> {
    let spread = Vec::from_iter((0..4).filter(|&axis| shape[axis] != gradient.dims()[axis]));
    spread.into_iter().fold(gradient, Jet::<B>::float_sum_dim)
}

#[derive(PartialEq, Eq, Hash)]
struct Returning {
    problem: Problem,
    plans: [Plan; 2],
    wanted: [bool; 4],
}

impl Job for Returning {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let (inputs, [output, totals, gradient]) =
            inputs.split_last_chunk().expect("they are saved");
        let tensors = (
            inputs,
            Saved {
                output,
                totals,
                gradient,
            },
        );
        let output = kernel::backward(
            client,
            limits,
            &self.problem,
            &self.plans,
            tensors,
            self.wanted,
        )?;
        Ok(Launch::new(output.values, self.plans[0]).with_copies(output.copies))
    }
}

fn links<B: Inner, C: CheckpointStrategy>(node: &TapeNode<B, C>) -> Vec<Link<B, TapeNode<B, C>>> {
    let Some((op, operands)) = node.recorded() else {
        return Vec::new();
    };
    if let Op::Matmul = op {
        return vec![Link::Product([operands[0].clone(), operands[1].clone()])];
    }
    let link = |(at, x): (usize, &TapeNode<B, C>)| {
        let x = (x.dims() == node.dims() && x.is_recorded()).then(|| x.clone())?;
        match &op {
            &Op::Scalar(op, scalar) => Link::of_scalar(x, op, scalar),
            &Op::Binary(op) if !operands[1 - at].is_tracked() => {
                Link::of_tensor(x, op, node.dims(), || {
                    operands[1 - at].value().primitive.clone()
                })
            }
            Op::MaskFill(mask, fill) => Some(Link::of_mask(x, mask.clone(), *fill, node.dtype())),
            _ => None,
        }
    };
    Vec::from_iter(operands.iter().enumerate().find_map(link))
}

/// The softmax of `input`, which is held back if that holds scores.
pub(crate) fn softmax<B: Inner, C: CheckpointStrategy>(
    input: Tensor<B, C>,
    axis: usize,
) -> Tensor<B, C> {
    if may_start(&input, axis) {
        input.claim();
        if Scores::of(&*input, links).is_some() {
            return Op::Weights(|x| softmax::step(x, 3, Form::Softmax)).record([input]);
        }
    }
    softmax::call(input, axis, Form::Softmax)
}

/// Scores, and the nodes from their softmax on.
type Weighed<B, C> = (Scores<B, TapeNode<B, C>>, Vec<TapeNode<B, C>>);

/// The scores whose weights `node` holds, as they are or after burn's dropout.
fn weighed<B: Inner, C: CheckpointStrategy>(node: &TapeNode<B, C>) -> Option<Weighed<B, C>> {
    let of_softmax = |node: &TapeNode<B, C>| match node.behind()? {
        (Op::Weights(_), scores) => Scores::of(&scores, links),
        _ => None,
    };
    if let Some(scores) = of_softmax(node) {
        return Some((scores, vec![node.clone()]));
    }
    let Link::Change(dropped, Change::Scale(factor), _) = links(node).pop()? else {
        return None;
    };
    let Link::Change(weights, Change::Drop(keep), Some(seed)) = links(&dropped).pop()? else {
        return None;
    };
    let mut scores = of_softmax(&weights)?;
    scores.thin([keep, factor], seed);
    Some((scores, vec![weights, dropped, node.clone()]))
}

/// The product of `a` and `b`. It ends attention's chain, or is held back if it may start one.
pub(crate) fn matmul<B: Inner, C: CheckpointStrategy>(
    a: Tensor<B, C>,
    b: Tensor<B, C>,
) -> Tensor<B, C> {
    let mut waiting = Vec::new();
    let mut attended = || {
        let (scores, chain) = (a.rank() == 4 && may_end(&a, &b)).then(|| weighed(&a))??;
        waiting = chain;
        let [query, key] = scores.operands.clone();
        let [query, key, value] = [&query, &key, &*b].map(|node| node.value());
        let attention = scores.attention([query, key, value].map(|x| x.primitive.clone()))?;
        let none = Tracked::<B>::new(query.primitive.clone());
        step::<B, C>(attention, [query, key, value, &none], true)
    };
    if let Some(output) = attended() {
        waiting.iter().for_each(|node| node.let_wait());
        tape::flush();
        return Tensor::tracked(output);
    }
    tape::flush();
    if B::Engine::IS_GPU && a.rank() == 4 && !a.is_empty() && may_end(&a, &b) {
        check::same_device("matmul", &a, &b);
        let shape = check::multiplied(&a, &b);
        return Op::Matmul.record_as([a, b], shape);
    }
    Tensor::tracked(Burn::<B, C>::float_matmul(a.into_value(), b.into_value()))
}

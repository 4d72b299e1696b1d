//! A step of AdamW on any model, and its check.

use std::rc::Rc;

use burn::{
    module::AutodiffModule,
    nn::loss::CrossEntropyLossConfig,
    optim::{AdamWConfig, GradientsParams, Optimizer},
    tensor::{DType, Int, Tensor, backend::AutodiffBackend},
};

use super::starting_with;
use crate::{
    check::{Expected, Reference},
    host::Host,
    workloads::{
        Output, Outputs, Work, Workload,
        inputs::Input,
        layers::Rows,
        loss::of_last_layer,
        parameters::{Cast, Parameters, last_bias, unread},
    },
};

const LEARNING_RATE: f64 = 1e-4;
/// These two are the defaults of burn's AdamW.
const DECAY: f64 = 1e-4;
const EPSILON: f64 = 1e-5;

/// An output that is computed only if it is read, and so is no part of a step's time or routes.
struct Deferred(Box<dyn FnOnce() -> Host>);

impl Output for Deferred {
    fn bytes(&self) -> usize {
        0
    }

    fn read(self: Box<Self>) -> Host {
        self.0()
    }
}

/// Steps that lower `loss`. Training reads no activation but through the loss, so the check has a pass
/// of its own, `probe`, on the first weights. `expect` says what that pass must give, then the first
/// loss, then its gradient in the last bias.
pub fn steps<A: AutodiffBackend, M: AutodiffModule<A> + 'static>(
    model: M,
    dtype: DType,
    loss: impl Fn(&M) -> Tensor<A, 1> + 'static,
    probe: impl FnOnce(&M) -> Host + 'static,
    expect: impl FnOnce(&M, &Host) -> [Expected; 3] + 'static,
) -> Workload {
    // Parameters are drawn on first use, so this also draws them before the clock starts.
    let model = model.map(&mut Cast(dtype));
    let (initial, probed) = (model.clone(), model.clone());
    let mut probe = Some(Deferred(Box::new(move || probe(&probed))));
    let (mut slot, mut optimizer) = (Some(model), AdamWConfig::new().init());
    let step = move || -> Outputs {
        let model = slot.take().expect("each step puts the model back");
        let loss = loss(&model);
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        // Only the first step keeps the bias and its gradient, which the others may update in place.
        let checked = probe.take().map(|probe| {
            let slopes = gradients.get::<A::InnerBackend, 1>(last_bias(&model).0);
            (probe, slopes.expect("the loss depends on the bias"))
        });
        let model = slot.insert(optimizer.step(LEARNING_RATE, model, gradients));
        let loss = Box::new(loss.inner());
        match checked {
            Some((probe, slopes)) => {
                let bias = last_bias(model).1.inner();
                vec![Box::new(probe), loss, Box::new(slopes), Box::new(bias)]
            }
            None => vec![loss],
        }
    };
    Workload::new(Work::Model, step, move |outputs| {
        let [probed, loss, slopes] = expect(&initial, &outputs[0]);
        let bias = updated(&unread(last_bias(&initial).1), &outputs[2]);
        vec![probed, loss, slopes.or_tf32(), bias]
    })
}

/// The bias after AdamW's first step, in which the moments are the gradient and its square.
fn updated(bias: &Host, gradient: &Host) -> Expected {
    Expected::sampled("bias", bias.dtype(), bias.shape(), 1, |at| {
        let decayed = bias.at(at) * (1.0 - LEARNING_RATE * DECAY);
        let change = -LEARNING_RATE * gradient.at(at) / (gradient.at(at).abs() + EPSILON);
        Reference::sum(2, |term| [decayed, change][term])
    })
}

/// The class of each row of logits, as `[batch, rows]`, and the class that the loss leaves out.
pub struct Targets<A: AutodiffBackend>(pub Input<A::InnerBackend, 2, Int>, pub Option<usize>);

/// Steps on the cross-entropy of `logits`. `reference` gives the first logits of the batch's last item.
pub fn classify<A: AutodiffBackend, M: AutodiffModule<A> + 'static>(
    model: M,
    dtype: DType,
    Targets((targets, host_targets), pad): Targets<A>,
    logits: impl Fn(&M) -> Tensor<A, 2> + 'static,
    reference: impl FnOnce(&mut Parameters) -> Rows + 'static,
) -> Workload {
    let criterion = CrossEntropyLossConfig::new().with_pad_tokens(pad.map(|pad| vec![pad]));
    let criterion = criterion.init(&targets.device());
    let targets = Tensor::<A, 1, Int>::from_inner(targets.flatten(0, 1));
    let logits = Rc::new(logits);
    let same = logits.clone();
    steps(
        model,
        dtype,
        move |model| criterion.forward(logits(model), targets.clone()),
        move |model| unread(same(model).inner()),
        move |model, logits| {
            let (rows, batch) = (
                reference(&mut Parameters::of(model)),
                host_targets.shape()[0],
            );
            let shape = [host_targets.elements(), rows[0].len()];
            let [loss, slopes] = of_last_layer(logits, &host_targets, pad);
            [
                starting_with(&rows, batch, &shape, dtype).of_network(),
                loss,
                slopes,
            ]
        },
    )
}

//! Softmax and log-softmax, called as such or written as their parts.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;

use std::sync::Arc;

use burn_backend::{TensorMetadata, ops::ActivationOps};
use burn_jet_kernels::{
    patterns::{self, Graph},
    softmax::{self as formula, Form},
    transform::Expression,
};

use crate::{
    Family,
    graph::{
        Anchor, Fallback, Inner, Jet, JetTensor, Linked, Load, Node, check, queue,
        rows::{Extent, Rows},
    },
    runtime::element,
    workarounds::doubles,
};

/// A softmax of its first operand. If it was written as its parts, the others are each row's maximum
/// and its sum of exponentials.
#[derive(Clone, Copy)]
pub(crate) struct Softmax {
    pub axis: usize,
    form: Form,
}

/// Softmax as a backend operation.
pub(crate) fn call<B: Inner>(input: JetTensor<B>, axis: usize, form: Form) -> JetTensor<B> {
    check::has_axis(name(form), &input, axis);
    if input.is_empty() {
        return input;
    }
    doubles::check(name(form), &input);
    if Fallback::of_floats(Family::Softmax, name(form), &input) {
        queue::flush();
        return match form {
            Form::Softmax => by_burn!(softmax(input, axis)),
            Form::LogSoftmax => by_burn!(log_softmax(input, axis)),
        };
    }
    input.claim();
    Softmax { axis, form }.start(vec![input])
}

/// `tensor` or, if it is the last step of a softmax, that by one kernel.
pub(crate) fn complete<B: Inner>(tensor: JetTensor<B>) -> JetTensor<B> {
    let is_ours = |chain: &patterns::Softmax<_>| {
        !Fallback::of_floats(Family::Softmax, name(chain.form), &tensor)
    };
    let found = Jet::<B>::GRAPH.softmax(&tensor).filter(is_ours);
    let found = found.map(
        |patterns::Softmax {
             input,
             axis,
             form,
             totals,
             ..
         }| {
            let operands = [input].into_iter().chain(totals).map(|node| node.held());
            (Softmax { axis, form }, Vec::from_iter(operands))
        },
    );
    let Some((softmax, operands)) = found else {
        return tensor;
    };
    tensor.claim();
    drop(tensor);
    softmax.start(operands)
}

pub(crate) fn name(form: Form) -> &'static str {
    match form {
        Form::Softmax => "softmax",
        Form::LogSoftmax => "log_softmax",
    }
}

impl Softmax {
    /// Launches a softmax. A log-softmax waits to see whether it is part of a cross-entropy.
    fn start<B: Inner>(self, operands: Vec<JetTensor<B>>) -> JetTensor<B> {
        let kind = (operands[0].shape(), operands[0].dtype());
        match self.form {
            Form::Softmax => self.launch(operands, None),
            Form::LogSoftmax => JetTensor::anchored(self, operands, kind),
        }
    }

    /// Launches the kernel, for the whole result or, as the named loss, for the picked elements.
    pub fn launch<B: Inner>(
        self,
        mut operands: Vec<JetTensor<B>>,
        picks: Option<(&'static str, JetTensor<B>)>,
    ) -> JetTensor<B> {
        let statistics = operands.drain(1..).map(|total| Arc::downgrade(&total));
        let statistics = Vec::from_iter(statistics);
        let input = operands.remove(0);
        let mut rows = Rows::like(
            Family::Softmax,
            name(self.form),
            &input,
            Extent::Along(self.axis),
        );
        let mut load = Load::new(rows.dtype);
        load.read(input, picks.iter().len());
        formula::forward(&mut load.expression, self.form, element(rows.dtype));
        if let Some((loss, picks)) = picks {
            let picks = load.bind(picks);
            load.expression.pick_by(picks);
            (rows.family, rows.operator, rows.extent) =
                (Family::Loss, loss, Extent::Picked(self.axis));
        }
        // What still needs the maximum or the sum, as a backward pass does, gets them for free.
        let statistics = Vec::from_iter(statistics.iter().map(|total| total.upgrade()));
        rows.totals = statistics.iter().any(Option::is_some).then_some(rows.dtype);
        let (result, totals) = rows.launch(load);
        for (statistic, total) in statistics.into_iter().zip(totals) {
            statistic.inspect(|statistic| statistic.supply(total));
        }
        result
    }
}

impl<B: Inner> Anchor<B> for Softmax {
    fn compute(
        &self,
        operands: Vec<JetTensor<B>>,
        _: Expression,
        _: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        self.launch(operands, None)
    }
}

//! Softmax and log-softmax, called as such or written as their parts.

use burn_backend::TensorMetadata;
use burn_jet_kernels::{
    index::Form as Indexing,
    softmax::{self as formula, Form},
    transform::Binary,
};

use super::{
    Fallback, check, index,
    rows::{Call, Extent},
    stream::element,
};
use crate::{
    Config, Family,
    backend::{Inner, Ready},
    deferred::{Elementwise, JetTensor, Load, Op, WeakTensor, chains, queue},
    workarounds::doubles,
};

/// A softmax that has not run yet.
#[derive(Clone)]
pub(crate) struct Softmax<B: Inner> {
    pub input: JetTensor<B>,
    pub axis: usize,
    pub form: Form,
    /// If it was written as its parts, each row's maximum and its sum of exponentials.
    pub statistics: Vec<WeakTensor<B>>,
}

/// Softmax as a backend operation.
pub(crate) fn call<B: Inner>(input: JetTensor<B>, axis: usize, form: Form) -> JetTensor<B> {
    check::has_axis(name(form), &input, axis);
    if input.dims().contains(&0) {
        return input;
    }
    doubles::check(name(form), &input);
    if falls_back(&input, form) {
        queue::flush();
        return JetTensor::ready(match form {
            Form::Softmax => B::softmax(input.into_ready(), axis),
            Form::LogSoftmax => B::log_softmax(input.into_ready(), axis),
        });
    }
    Softmax {
        input,
        axis,
        form,
        statistics: Vec::new(),
    }
    .start()
}

/// `op(lhs, rhs)`: one kernel if it is the last step of a softmax, and else deferred.
pub(crate) fn complete_or_defer<B: Inner>(
    op: Binary,
    lhs: JetTensor<B>,
    rhs: JetTensor<B>,
) -> JetTensor<B> {
    let chain =
        chains::softmax(op, &lhs, &rhs).filter(|chain| !falls_back(&chain.input, chain.form));
    let Some(chain) = chain else {
        return Elementwise::Binary(op, lhs, rhs).defer();
    };
    rhs.absorb();
    drop((lhs, rhs));
    chain.start()
}

/// The elements of `tensor` at `indices` along `axis`. One from each row of a log-softmax that has
/// not run is a cross-entropy, for which the rest of the row is never written.
pub(crate) fn gather<B: Inner>(
    axis: usize,
    tensor: JetTensor<B>,
    indices: JetTensor<B>,
) -> JetTensor<B> {
    if let Some(Op::Softmax(softmax)) = tensor.recorded()
        && softmax.axis == axis
        && check::has_one_for_each_row(&indices, &tensor, axis)
        && !Fallback::of_floats(Family::Loss, super::cross_entropy::NAME, &tensor)
    {
        check::same_device("gather", &tensor, &indices);
        tensor.mark_absorbed();
        drop(tensor);
        return JetTensor::ready(softmax.launch(Some(indices)));
    }
    index::lookup(Indexing::Elements(axis), [tensor, indices])
}

pub(crate) fn name(form: Form) -> &'static str {
    match form {
        Form::Softmax => "softmax",
        Form::LogSoftmax => "log_softmax",
    }
}

fn falls_back<B: Inner>(input: &JetTensor<B>, form: Form) -> bool {
    Fallback::of_floats(Family::Softmax, name(form), input)
}

impl<B: Inner> Softmax<B> {
    /// Launches a softmax. A log-softmax waits to see whether it is part of a cross-entropy.
    fn start(self) -> JetTensor<B> {
        self.input.claim();
        if self.form == Form::Softmax {
            return JetTensor::ready(self.launch(None));
        }
        let (shape, dtype) = (self.input.shape(), self.input.dtype());
        JetTensor::defer(Op::Softmax(self), shape, dtype)
    }

    /// Registers the kernel, for the whole result or for the elements that `picks` name.
    pub fn launch(self, picks: Option<JetTensor<B>>) -> Ready<B> {
        let Self {
            input,
            axis,
            form,
            statistics,
        } = self;
        let (shape, dtype) = (input.shape(), input.dtype());
        let mut load = Load::new(&Config::current());
        load.read(&input, picks.iter().len());
        drop(input);
        formula::forward(&mut load.expression, form, element(dtype));
        let (family, operator, extent) = match picks {
            None => (Family::Softmax, name(form), Extent::Along(axis)),
            Some(picks) => {
                let picks = load.bind(&picks);
                load.expression.pick_by(picks);
                (
                    Family::Loss,
                    super::cross_entropy::NAME,
                    Extent::Picked(axis),
                )
            }
        };
        // What still holds the maximum or the sum, as a backward pass does, gets them for free.
        let totals = statistics.iter().any(WeakTensor::is_held).then_some(dtype);
        let (result, totals) = Call {
            family,
            operator,
            shape,
            dtype,
            extent,
            totals,
        }
        .launch(load);
        for (statistic, tensor) in statistics.iter().zip(totals) {
            statistic.supply(tensor);
        }
        result
    }
}

//! Softmax and log-softmax, called as such or written as their parts.

use burn_backend::TensorMetadata;
use burn_jet_kernels::{
    softmax::{self as kernel, Form, Problem},
    transform::Binary,
};

use super::{Fallback, check, source::PartialSource, stream};
use crate::{
    Config, Family,
    backend::{Inner, Ready},
    deferred::{Elementwise, JetTensor, Load, WeakTensor, chains, queue},
};

/// Softmax as a backend operation.
pub(crate) fn call<B: Inner>(input: JetTensor<B>, axis: usize, form: Form) -> JetTensor<B> {
    check::has_axis(name(form), &input, axis);
    if input.dims().contains(&0) {
        return input;
    }
    if falls_back(&input, form) {
        queue::flush();
        return JetTensor::ready(match form {
            Form::Softmax => B::softmax(input.into_ready(), axis),
            Form::LogSoftmax => B::log_softmax(input.into_ready(), axis),
        });
    }
    JetTensor::ready(launch(input, axis, form, false).remove(0))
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
    // What still holds the maximum or the sum, as a backward pass does, gets them for free.
    let wanted = chain.statistics.iter().any(WeakTensor::is_held);
    let mut outputs = launch(chain.input, chain.axis, chain.form, wanted);
    for (statistic, tensor) in chain.statistics.iter().zip(outputs.drain(1..)) {
        statistic.supply(tensor);
    }
    JetTensor::ready(outputs.remove(0))
}

fn name(form: Form) -> &'static str {
    match form {
        Form::Softmax => "softmax",
        Form::LogSoftmax => "log_softmax",
    }
}

/// Whether the call goes to burn, which is then in the report.
fn falls_back<B: Inner>(input: &JetTensor<B>, form: Form) -> bool {
    let (config, dtype, elements) = (
        Config::current(),
        input.dtype(),
        input.dims().num_elements(),
    );
    let fallback = Fallback::common::<B>(
        Family::Softmax,
        name(form),
        input.device(),
        elements,
        &config,
    )
    .or((!check::is_kernel_float(dtype)).then_some(Fallback::Dtype(dtype)))
    .or((elements == 0).then_some(Fallback::Empty));
    fallback
        .inspect(|why| why.record(Family::Softmax, name(form), &config))
        .is_some()
}

/// Registers the kernel. Returns the result, and then each row's maximum and sum if asked.
fn launch<B: Inner>(
    input: JetTensor<B>,
    axis: usize,
    form: Form,
    statistics: bool,
) -> Vec<Ready<B>> {
    input.claim();
    let mut outputs = vec![(input.shape(), input.dtype())];
    if statistics {
        let mut per_row = outputs[0].clone();
        per_row.0[axis] = 1;
        outputs.extend([per_row.clone(), per_row]);
    }
    let load = Load::of(&input, false, &Config::current());
    let (source, tensors) = PartialSource::new(input, load);
    stream::register::<B>(
        Family::Softmax,
        name(form),
        tensors,
        outputs,
        move |client, limits, views| {
            let (complete, handles) = source.complete(views);
            let problem = Problem::new(complete, axis, form, statistics)?;
            let plan = kernel::plan(&problem, limits);
            let output = kernel::launch(client, limits, &problem, &plan, &handles)?;
            let views = [output.values]
                .into_iter()
                .chain(output.statistics.into_iter().flatten());
            Ok((views.collect(), source.describe(plan)))
        },
    )
}

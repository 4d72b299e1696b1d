//! The cases that are expressions over rows.

use burn_jet_kernels::{
    Layout, dtype,
    layer_norm::LayerNorm,
    loss::{Bce, CrossEntropy},
    rows::Problem,
    softmax::{self, Form},
    transform::{Binary, Source, Value},
    variance::Variance,
};

use crate::case::Case;

/// The tensors and the problem of `case`, if it is one of these.
pub fn over_rows(case: &Case) -> Option<(Vec<Layout>, Problem)> {
    let (axis, float) = (case.parameters[0], case.dtype);
    let spans = case.operator.starts_with("group_norm");
    let along = axis..if spans { case.shape.len() } else { axis + 1 };
    let len = case.shape[along.clone()].iter().product();
    let mut source = Source::plain(case.layout(float));
    let x = source.expression.result();
    let with_lens = |dtype, len: &dyn Fn(usize) -> usize| {
        Layout::row_major(dtype, &Vec::from_iter((0..case.shape.len()).map(len)))
    };
    let per_row = |dtype| {
        with_lens(dtype, &|at| {
            if along.contains(&at) {
                1
            } else {
                case.shape[at]
            }
        })
    };
    let has_gain = |at| at == axis || spans && at + 1 == axis;
    let per_column = || with_lens(float, &|at| if has_gain(at) { case.shape[at] } else { 1 });
    let totals = |source: &mut Source| [(); 2].map(|()| read(source, per_row(dtype::F32)));
    let pick = |source: &mut Source| {
        source.expression.pick_by(source.tensors.len());
        source.tensors.push(per_row(dtype::I32));
    };
    let norm = LayerNorm {
        len,
        epsilon: 1e-5,
        is_centred: true,
    };
    let loss = CrossEntropy {
        classes: len,
        smoothing: 0.0,
    };

    let s = &mut source;
    match case.operator.as_str() {
        "softmax" => softmax::forward(&mut s.expression, Form::Softmax, float),
        "log_softmax" => softmax::forward(&mut s.expression, Form::LogSoftmax, float),
        "softmax_backward" => {
            let gradient = read(s, case.layout(float));
            softmax::backward(&mut s.expression, Form::Softmax, x, gradient, float)
        }
        "ce" => {
            pick(s);
            loss.forward(&mut s.expression, None, float)
        }
        "ce_backward" => {
            pick(s);
            let totals = totals(s);
            loss.gradient(&mut s.expression, x, totals, None, float)
        }
        "bce_backward" => {
            let target = read(s, case.layout(dtype::I32));
            Bce::default().gradient(&mut s.expression, x, target, None)
        }
        "var" => Variance { len, is_mean: true }.forward(&mut s.expression, x),
        "layer_norm" | "group_norm" => {
            let normalised = norm.forward(&mut s.expression, x);
            let [gain, shift] = [(); 2].map(|()| read(s, per_column()));
            let scaled = s.expression.binary(Binary::Mul, normalised, gain);
            s.expression.binary(Binary::Add, scaled, shift)
        }
        "layer_norm_backward" | "group_norm_backward" => {
            let (gradient, gain, totals) = (
                read(s, case.layout(float)),
                read(s, per_column()),
                totals(s),
            );
            let gradient = s.expression.binary(Binary::Mul, gradient, gain);
            norm.backward(&mut s.expression, x, &totals, gradient)
        }
        _ => return None,
    };
    let tensors = source.tensors.clone();
    let problem = match case.operator.as_str() {
        "ce" => Problem::picked(source, axis),
        "var" => Problem::first(source, axis),
        "bce_backward" => Problem::elementwise(source),
        _ if spans => Problem::spanning(source, axis),
        _ => Problem::new(source, axis),
    };
    Some((tensors, problem.expect("a valid case")))
}

fn read(source: &mut Source, tensor: Layout) -> Value {
    source.tensors.push(tensor);
    source.expression.input(source.tensors.len() - 1)
}

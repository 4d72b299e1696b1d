//! Layer and RMS normalisation, which count as reductions.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;
pub(crate) mod grouped;
pub(crate) mod pattern;

use burn_backend::{DType, TensorMetadata, ops::FloatTensorOps};
use burn_jet_kernels::{layer_norm::LayerNorm, transform::Binary};

use crate::{
    Family,
    graph::{
        Inner, Jet, JetTensor, Load, check, is_ours, queue,
        rows::{Extent, Rows},
    },
};

const NAME: &str = "layer_norm";

/// Checks the operands, and tells whether our kernel takes them.
pub(crate) fn is_fused<B: Inner>(
    input: &JetTensor<B>,
    gain: &JetTensor<B>,
    shift: Option<&JetTensor<B>>,
) -> bool {
    let shape = &input.dims()[..];
    for parameter in [gain].into_iter().chain(shift) {
        check::same_dtype(NAME, input, parameter);
        check::same_device(NAME, input, parameter);
        let own = &parameter.dims()[..];
        assert!(
            own == &shape[shape.len() - 1..],
            "burn-jet: {NAME} needs parameters as long as the last axis, but got shapes {own:?} \
             and {shape:?}"
        );
    }
    is_ours(Family::Reduce, NAME, input)
}

/// The same from two means, which choose their own routes and report them.
pub(crate) fn by_parts<B: Inner>(
    input: JetTensor<B>,
    gain: JetTensor<B>,
    shift: Option<JetTensor<B>>,
    epsilon: f64,
) -> JetTensor<B> {
    let last = input.rank() - 1;
    let mut row = vec![1; last];
    row.push(input.dims()[last]);
    let as_row = |parameter| Jet::<B>::float_reshape(parameter, row.clone().into());
    let centred = Jet::<B>::float_sub(input.clone(), Jet::<B>::float_mean_dim(input, last));
    let variance =
        Jet::<B>::float_mean_dim(Jet::<B>::float_mul(centred.clone(), centred.clone()), last);
    let deviation = Jet::<B>::float_sqrt(Jet::<B>::float_add_scalar(variance, epsilon.into()));
    let scaled = Jet::<B>::float_mul(Jet::<B>::float_div(centred, deviation), as_row(gain));
    match shift {
        Some(shift) => Jet::<B>::float_add(scaled, as_row(shift)),
        None => scaled,
    }
}

pub(crate) fn formula<B: Inner>(input: &JetTensor<B>, epsilon: f64) -> LayerNorm {
    LayerNorm {
        len: input.dims()[input.rank() - 1],
        epsilon: epsilon as f32,
        is_centred: true,
    }
}

/// The result and, with `totals`, the formula's in f32. The `parameters` are any gain, and then any shift.
pub(crate) fn forward<B: Inner>(
    input: JetTensor<B>,
    parameters: Vec<JetTensor<B>>,
    formula: LayerNorm,
    totals: bool,
) -> (JetTensor<B>, Vec<JetTensor<B>>) {
    let (name, extent) = (
        if formula.is_centred { NAME } else { "rms_norm" },
        Extent::Along(input.rank() - 1),
    );
    let mut rows = Rows::like(Family::Reduce, name, &input, extent);
    rows.totals = totals.then_some(DType::F32);
    let mut load = Load::new(rows.dtype);
    // A backward pass reads the input three times, so it is then worth writing.
    let x = if totals {
        queue::flush();
        load.read_stored(input)
    } else {
        input.claim();
        load.read_unless_shared(input, 2)
    };
    let mut value = formula.forward(&mut load.expression, x);
    for (op, parameter) in [Binary::Mul, Binary::Add].into_iter().zip(parameters) {
        let parameter = load.read_stored(parameter);
        value = load.expression.binary(op, value, parameter);
    }
    rows.launch(load)
}

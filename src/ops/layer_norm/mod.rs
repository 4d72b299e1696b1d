//! Layer and RMS normalisation, which count as reductions.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;
pub(crate) mod grouped;
pub(crate) mod pattern;

use burn_backend::{DType, Shape, TensorMetadata, ops::FloatTensorOps};
use burn_jet_kernels::{layer_norm::LayerNorm, transform::Binary};

use crate::{
    Family,
    graph::{
        Inner, Jet, JetTensor, Load, OnStore, check, is_ours, queue,
        rows::{Extent, Rows},
    },
    runtime::element,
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

/// A call that our kernel takes. It waits for any function of its result.
pub(crate) fn call<B: Inner>(
    input: JetTensor<B>,
    gain: JetTensor<B>,
    shift: Option<JetTensor<B>>,
    epsilon: f64,
) -> JetTensor<B> {
    let (formula, shape) = (formula(&input, epsilon), input.shape());
    let operands = [input, gain].into_iter().chain(shift).collect();
    <Jet<B> as pattern::Norms>::record(formula, operands, shape)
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

fn formula<B: Inner>(input: &JetTensor<B>, epsilon: f64) -> LayerNorm {
    LayerNorm {
        len: input.dims()[input.rank() - 1],
        epsilon: epsilon as f32,
        is_centred: true,
    }
}

/// Whether a `parameter` has a value for each element of a row, where `input` is normalised to a result of `shape`. Any other
/// has one for each channel of that.
fn lies_along_rows(parameter: &Shape, input: &Shape, shape: &Shape) -> bool {
    input == shape
        && parameter.last() == input.last()
        && Some(&parameter.num_elements()) == input.last()
}

/// A norm's tensors, as its kernels take them. A row that has a gain for each of its channels spans two axes.
struct Operands<B: Inner> {
    input: JetTensor<B>,
    /// Any gain, and then any shift.
    parameters: Vec<JetTensor<B>>,
    formula: LayerNorm,
}

impl<B: Inner> Operands<B> {
    /// For the input and then the parameters in `tensors`, and a result of `shape`.
    fn new(mut tensors: Vec<JetTensor<B>>, formula: LayerNorm, shape: &Shape) -> Self {
        let (mut input, mut parameters) = (tensors.remove(0), tensors);
        if (parameters.first())
            .is_some_and(|gain| !lies_along_rows(gain.dims(), input.dims(), shape))
        {
            let [batch, groups, len] = input.dims().dims();
            let members = shape[1] / groups;
            input = input.reshaped(Shape::new([batch, groups, members, len / members]));
            let in_groups = |own: JetTensor<B>| own.reshaped(Shape::new([1, groups, members, 1]));
            parameters = parameters.into_iter().map(in_groups).collect();
        }
        Self {
            input,
            parameters,
            formula,
        }
    }

    /// The call of a kernel over its rows, under the name for a centred norm or else for the other.
    fn rows(&self, names: [&'static str; 2]) -> Rows {
        let last = self.input.rank() - 1;
        let extent = match self.input.dims()[last] == self.formula.len {
            true => Extent::Along(last),
            false => Extent::From(last - 1),
        };
        let name = names[usize::from(!self.formula.is_centred)];
        Rows::like(Family::Reduce, name, &self.input, extent)
    }

    /// The result, with any function of it `on_store`. With `totals`, also the formula's in f32.
    fn forward(self, totals: bool, on_store: Option<OnStore>) -> (JetTensor<B>, Vec<JetTensor<B>>) {
        let mut rows = self.rows([NAME, "rms_norm"]);
        rows.totals = totals.then_some(DType::F32);
        let mut load = Load::new(rows.dtype);
        // A backward pass reads the input three times, so it is then worth writing.
        let x = if totals {
            queue::flush();
            load.read_stored(self.input)
        } else {
            self.input.claim();
            load.read_unless_shared(self.input, 2)
        };
        let mut value = self.formula.forward(&mut load.expression, x);
        for (op, parameter) in [Binary::Mul, Binary::Add].into_iter().zip(self.parameters) {
            let parameter = load.read_stored(parameter);
            value = load.expression.binary(op, value, parameter);
        }
        if let Some((function, operations)) = on_store.as_ref().map(OnStore::function) {
            load.expression.round(value, element(rows.dtype));
            load.expression.then(function);
            load.on_store = operations;
        }
        rows.launch(load)
    }
}

//! What must hold for every case.

use burn::backend::NdArray;
use burn_backend::{
    AutodiffBackend, Backend, DType, TensorData, TensorMetadata, ops::FloatTensorOps,
};

use super::{
    case::Case,
    operands::{Output, Setup, View},
};
use crate::{
    Jet,
    reference::Array,
    suite::{
        compare::{Tolerance, stored},
        gradients::Fused,
        harness::{assert_panics, device},
    },
};

/// One case, on each backend.
pub struct Subject {
    pub ours: Case<Jet>,
    pub tracked: Case<Fused>,
    pub ndarray: Case<NdArray>,
}

const SPECIALS: [f64; 12] = [
    f64::NAN,
    f64::INFINITY,
    f64::NEG_INFINITY,
    0.0,
    1.0,
    -1.0,
    2.0,
    -3.0,
    0.5,
    -0.5,
    100.0,
    -100.0,
];

impl Subject {
    /// The right results for these operands.
    fn expected(&self, operands: &[Array]) -> Vec<Array> {
        let setup = || Setup {
            dtype: DType::F64,
            given: Some(operands.to_vec()),
            ..Setup::default()
        };
        match &self.ours.loops {
            Some(loops) => loops(operands),
            None => self.ndarray.values(&setup()).1,
        }
    }

    /// The error allowed in a result of a few dozen terms, each rounded to `dtype`.
    fn tolerance(&self, dtype: DType) -> Tolerance {
        let terms = if self.ours.is_elementwise { 1 } else { 32 };
        Tolerance::of_rounded_sum(dtype, dtype, terms, 2.0).or_within(self.ours.error)
    }

    /// Runs the case, compares its results with the right ones, and returns its operands.
    fn check(&self, setup: &Setup, label: impl std::fmt::Debug) -> Vec<Array> {
        let (operands, outputs) = self.ours.run(setup);
        let expected = self.expected(&operands.arrays);
        assert_eq!(outputs.len(), expected.len());
        for (output, expected) in outputs.iter().zip(&expected) {
            let case = (self.ours.operator, &label);
            let Output::Float(tensor) = output else {
                Tolerance::EXACT.check_case(&output.read(), expected, case);
                continue;
            };
            let expected = expected.map(|value| stored(value, tensor.dtype()));
            (self.tolerance(setup.dtype)).check_case(&output.read(), &expected, case);
        }
        operands.arrays
    }
}

pub fn values(subject: &Subject, dtype: DType) {
    let setup = Setup {
        dtype,
        ..Setup::default()
    };
    subject.check(&setup, "contiguous");
}

/// All operands in one view, and then each in another.
pub fn views(subject: &Subject, _: DType) {
    let [first, last] = [false, true].map(|last| View::Expanded { last });
    let all = [
        View::Permuted,
        View::ChannelsLast,
        View::Pitched,
        View::Sliced,
        first,
        last,
    ];
    let mixed = vec![
        View::Contiguous,
        View::ChannelsLast,
        View::Pitched,
        View::Permuted,
    ];
    for views in all.map(|view| vec![view]).into_iter().chain([mixed]) {
        let setup = Setup {
            views,
            ..Setup::default()
        };
        subject.check(&setup, &setup.views);
    }
}

/// An elementwise operator meets them everywhere. Any other meets one at a time.
pub fn special_values(subject: &Subject, dtype: DType) {
    let mut setup = Setup {
        dtype,
        ..Setup::default()
    };
    let (usual, _) = subject.ours.run(&setup);
    let floats = usual.floats.iter().map(|(number, _)| *number);
    let floats = Vec::from_iter(floats.filter(|&number| number < subject.ours.takes_specials));
    if subject.ours.is_elementwise {
        let mut given = usual.arrays;
        for &number in &floats {
            let values = given[number].values.iter_mut().zip(SPECIALS.iter().cycle());
            values.for_each(|(value, special)| *value = *special);
        }
        setup.given = Some(given);
        subject.check(&setup, "special values");
        return;
    }
    for (&number, special) in floats
        .iter()
        .flat_map(|n| SPECIALS[..3].iter().map(move |s| (n, s)))
    {
        let mut given = usual.arrays.clone();
        let place = given[number].values.len() * 2 / 5;
        given[number].values[place] = *special;
        setup.given = Some(given);
        subject.check(&setup, (special, "in operand", number));
    }
}

/// With `n` at 0, results have the shapes that those for 1 and 2 lead to, and gradients are 0.
pub fn empty_tensors(subject: &Subject, _: DType) {
    let (case, with) = (&subject.ours, |n| Setup {
        n,
        tracks: |_| true,
        ..Setup::default()
    });
    let Some(value) = case.of_nothing else {
        return assert_panics(&["burn-jet"], || case.values(&with(0)));
    };
    let [none, one, two] = [0, 1, 2].map(|n| case.values(&with(n)).1);
    for (none, (one, two)) in none.iter().zip(one.iter().zip(&two)) {
        let shape = one
            .shape
            .iter()
            .zip(&two.shape)
            .map(|(one, two)| 2 * one - two);
        let expected = Array::from_fn(&Vec::from_iter(shape), |_| value);
        Tolerance::EXACT.check_case(none, &expected, case.operator);
    }
    if let Some((operands, _, gradients)) = differentiate(&subject.tracked, &with(0)) {
        for (number, gradient) in gradients {
            let zeros = operands[number].map(|_| 0.0);
            Tolerance::EXACT.check_case(&gradient, &zeros, (case.operator, "gradient", number));
        }
    }
    Jet::sync(&device()).unwrap();
}

type Differentiated = (Vec<Array>, Vec<Option<Array>>, Vec<(usize, Array)>);

/// The operands, the weights of each float result, and the gradients of their weighted sum in the
/// tracked operands. None if there is nothing to differentiate.
fn differentiate(case: &Case<Fused>, setup: &Setup) -> Option<Differentiated> {
    let (mut operands, outputs) = case.is_differentiable.then(|| case.run(setup))?;
    operands
        .floats
        .retain(|(number, _)| (setup.tracks)(*number));
    let (mut weights, mut terms) = (Vec::new(), Vec::new());
    for (seed, output) in (9..).zip(outputs) {
        let Output::Float(output) = output else {
            weights.push(None);
            continue;
        };
        let own = Array::random(&output.shape(), -8.0, 8.0, seed).map(|x| (x.floor() + 0.5) / 8.0);
        let data = TensorData::new(own.values.clone(), own.shape.clone());
        let factors = Fused::float_from_data(data.convert_dtype(output.dtype()), &device());
        terms.push(Fused::float_sum(Fused::float_mul(output, factors)));
        weights.push(Some(own));
    }
    let loss = terms.into_iter().reduce(Fused::float_add)?;
    let gradients = (!operands.floats.is_empty()).then(|| Fused::backward(loss))?;
    let gradient = |(number, leaf): &(usize, _)| {
        let gradient = Fused::grad(leaf, &gradients);
        let gradient = gradient.unwrap_or_else(|| panic!("{}: no gradient", case.operator));
        (*number, Output::<Jet>::Float(gradient).read())
    };
    let gradients = operands.floats.iter().map(gradient).collect();
    Some((operands.arrays, weights, gradients))
}

/// Against central differences, with all operands tracked, and with the first or the others alone.
pub fn gradients(subject: &Subject, _: DType) {
    const STEP: f64 = 1e-5;
    /// The elements of an operand that are checked.
    const SAMPLES: usize = 24;
    let subsets: [fn(usize) -> bool; 3] = [|_| true, |number| number == 0, |number| number > 0];
    for tracks in subsets {
        let setup = Setup {
            tracks,
            ..Setup::default()
        };
        let Some((operands, weights, gradients)) = differentiate(&subject.tracked, &setup) else {
            continue;
        };
        let loss = |number: usize, at: usize, step: f64| -> f64 {
            let mut operands = operands.clone();
            operands[number].values[at] += step;
            let results = subject.expected(&operands).into_iter().zip(&weights);
            let terms = results.filter_map(|(x, own)| Some(x.zip(own.as_ref()?, |x, w| x * w)));
            terms.flat_map(|terms| terms.values).sum()
        };
        for (number, gradient) in gradients {
            let case = (subject.ours.operator, "the gradient in operand", number);
            assert_eq!(gradient.shape, operands[number].shape, "{case:?}");
            // An odd step meets every column.
            let places = (0..gradient.values.len()).step_by((gradient.values.len() / SAMPLES) | 1);
            let slope = |at| (loss(number, at, STEP) - loss(number, at, -STEP)) / (2.0 * STEP);
            let sampled = |value: &dyn Fn(usize) -> f64| {
                Array::new(&[places.len()], places.clone().map(value))
            };
            let tolerance = Tolerance::of_slope().or_within(subject.ours.error);
            tolerance.check_case(&sampled(&|at| gradient.values[at]), &sampled(&slope), case);
        }
    }
}

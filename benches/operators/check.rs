//! Compares a sample of each output with values from f64 loops.

use burn::tensor::DType;

use crate::host::{Host, fold};

/// A reference value, with the magnitude to which its rounding error is proportional.
#[derive(Clone, Copy)]
pub struct Reference {
    pub value: f64,
    pub scale: f64,
}

impl Reference {
    /// A value that involves no rounding.
    pub fn exact(value: f64) -> Self {
        Self { value, scale: 0.0 }
    }

    /// A value that involves no cancellation.
    pub fn relative(value: f64) -> Self {
        let scale = value.abs();
        Self { value, scale }
    }

    /// A sum. The errors of its terms add up as a random walk, even where the terms cancel.
    pub fn sum(count: usize, term: impl Fn(usize) -> f64 + Sync) -> Self {
        let with_square = |i| {
            let term = term(i);
            (term, term * term)
        };
        let (value, squares) = fold(count, 1, with_square, |a, b| (a.0 + b.0, a.1 + b.1));
        let scale = value.abs() + squares.sqrt();
        Self { value, scale }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            scale: self.scale * factor.abs(),
        }
    }
}

/// The error allowed as a share of a reference's scale. The 16-bit types get eight roundings, since
/// burn stores the intermediates of a composed op; f32 gets what a serial sum of 2^20 terms loses.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F32 => 1e-4,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ => 0.0,
    }
}

/// How many times one layer's rounding errors a whole network may have.
const DEPTH_FACTOR: f64 = 5.0;

/// What one output must be.
pub struct Expected {
    name: &'static str,
    dtype: DType,
    shape: Vec<usize>,
    /// Row-major positions, and what belongs there.
    samples: Vec<(usize, Reference)>,
    tolerance: f64,
}

impl Expected {
    pub fn new(
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        samples: Vec<(usize, Reference)>,
    ) -> Self {
        Self {
            name,
            dtype,
            shape: shape.to_vec(),
            samples,
            tolerance: tolerance(dtype),
        }
    }

    /// An output sampled by [`positions`], of which each element depends on `cost` inputs.
    pub fn sampled(
        name: &'static str,
        dtype: DType,
        shape: &[usize],
        cost: usize,
        reference: impl Fn(usize) -> Reference,
    ) -> Self {
        let positions = positions(shape.iter().product(), cost);
        let samples = positions.into_iter().map(|i| (i, reference(i))).collect();
        Self::new(name, dtype, shape, samples)
    }

    pub fn scalar(name: &'static str, dtype: DType, reference: Reference) -> Self {
        Self::new(name, dtype, &[1], vec![(0, reference)])
    }

    /// An output that has no reference, but must be free of NaN and overflow.
    pub fn bounded(name: &'static str, dtype: DType, shape: &[usize], bound: f64) -> Self {
        let (value, scale) = (0.0, bound);
        let samples = (0..shape.iter().product()).map(|i| (i, Reference { value, scale }));
        Self {
            tolerance: 1.0,
            ..Self::new(name, dtype, shape, samples.collect())
        }
    }

    /// Allows the rounding errors of many layers, whose products may be TF32.
    pub fn of_network(self) -> Self {
        let mut loosened = self.or_tf32();
        loosened.tolerance *= DEPTH_FACTOR;
        loosened
    }

    /// Allows an f32 output to come from TF32 products, which have the precision of f16.
    pub fn or_tf32(mut self) -> Self {
        self.tolerance = self.tolerance.max(tolerance(DType::F16));
        self
    }

    /// What is wrong with `output`, if anything is.
    pub fn fault(&self, output: &Host) -> Option<String> {
        let Self { name, dtype, .. } = *self;
        if output.dtype() != dtype {
            return Some(format!("{name} is {:?}, not {dtype:?}", output.dtype()));
        }
        if output.shape() != self.shape {
            let (got, want) = (output.shape(), &self.shape);
            return Some(format!("{name} has shape {got:?}, not {want:?}"));
        }
        // Means and probabilities reach f16's subnormals, whose spacing does not shrink with them.
        let floor = if dtype == DType::F16 { 1.2e-7 } else { 0.0 };
        let is_close = |position, want: Reference| {
            (output.at(position) - want.value).abs() <= self.tolerance * want.scale + floor
        };
        let mut misses = self.samples.iter().filter(|&&(i, want)| !is_close(i, want));
        let &(position, want) = misses.next()?;
        Some(format!(
            "{name}[{position}] is {:.6e}, not {:.6e} ({} of {} samples differ)",
            output.at(position),
            want.value,
            1 + misses.count(),
            self.samples.len(),
        ))
    }
}

/// Positions in `0..count`: both ends, and others scattered between them. There are fewer of them
/// the more elements (`cost`) the reference for one has to visit.
pub fn positions(count: usize, cost: usize) -> Vec<usize> {
    let wanted = ((1 << 20) / cost).clamp(8, 256);
    if count <= wanted {
        return (0..count).collect();
    }
    // Multiples of the golden ratio spread evenly and fall in step with no tile size.
    let golden = (1.0 + 5f64.sqrt()) / 2.0;
    let scatter = |i| ((i as f64 * golden).fract() * count as f64) as usize;
    (0..wanted - 1).map(scatter).chain([count - 1]).collect()
}

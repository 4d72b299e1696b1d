//! The inputs that each output meets along one axis, and their weights.

use std::f64::consts::PI;

use burn_jet_kernels::pool::{Filter, Side};

/// The most outputs whose bands are kept. An axis can be too long for a table of all.
const MOST_KEPT: usize = 4096;
const MOST_TAPS: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Band {
    first: i64,
    len: usize,
    step: i64,
    /// The image's last input. A place past an edge counts for the input there.
    last: i64,
    /// Those of an interpolation. A window's are all 1.
    weights: [f64; MOST_TAPS],
    /// What the weighted sum is divided by.
    pub divisor: f64,
}

impl Band {
    /// Each input, with its weight.
    #[inline(always)]
    pub fn taps(&self) -> impl Iterator<Item = (usize, f64)> {
        let input = |tap: usize| (self.first + tap as i64 * self.step).min(self.last).max(0);
        (0..self.len).map(move |tap| (input(tap) as usize, self.weights[tap.min(MOST_TAPS - 1)]))
    }

    fn of(side: &Side, output: usize) -> Self {
        let (met, filter) = (side.inputs(output), side.filter());
        let (end, step) = (side.input as i64, side.dilation() as i64);
        let taken = match filter {
            Filter::Linear | Filter::Cubic | Filter::Lanczos => met.clone(),
            _ => met.start.max(met.start.rem_euclid(step))..met.end.min(end),
        };
        let mut band = Self {
            first: taken.start,
            len: taken.clone().count().div_ceil(step as usize),
            step,
            last: end - 1,
            weights: [1.0; MOST_TAPS],
            divisor: 1.0,
        };
        let mut weigh = |weight: fn(f64) -> f64| {
            for (own, input) in band.weights.iter_mut().zip(taken.clone()) {
                *own = weight(side.distance(output, input));
            }
        };
        match filter {
            Filter::Max | Filter::Nearest => {}
            Filter::Average {
                counts_padding: true,
            } => {
                let padding = -side.inputs(0).start;
                band.divisor = (met.end.min(end + padding) - met.start) as f64;
            }
            Filter::Average { .. } | Filter::Adaptive => band.divisor = band.len as f64,
            Filter::Linear => weigh(|distance| 1.0 - distance),
            Filter::Cubic => weigh(cubic),
            Filter::Lanczos => {
                weigh(lanczos);
                let outside = band
                    .weights
                    .iter_mut()
                    .zip(met)
                    .filter(|(_, input)| !(0..end).contains(input));
                outside.for_each(|(weight, _)| *weight = 0.0);
                band.divisor = band.weights[..band.len].iter().sum();
            }
        }
        band
    }
}

fn cubic(distance: f64) -> f64 {
    match distance <= 1.0 {
        true => (distance * 1.25 - 2.25) * distance * distance + 1.0,
        false => ((3.75 - distance * 0.75) * distance - 6.0) * distance + 3.0,
    }
}

fn lanczos(distance: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { x.sin() / x };
    sinc(PI * distance) * sinc(PI * distance / 3.0)
}

/// The bands of one axis.
pub(super) struct Bands {
    side: Side,
    kept: Vec<Band>,
}

impl Bands {
    pub fn new(side: Side) -> Self {
        let kept = (0..side.output.min(MOST_KEPT)).map(|output| Band::of(&side, output));
        Self {
            kept: kept.collect(),
            side,
        }
    }

    #[inline(always)]
    pub fn get(&self, output: usize) -> Band {
        match self.kept.get(output) {
            Some(band) => *band,
            None => Band::of(&self.side, output),
        }
    }

    /// About how many inputs an output meets.
    pub fn width(&self) -> usize {
        self.get(self.side.output / 2).len.max(1)
    }
}

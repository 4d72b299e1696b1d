//! Pooling and interpolation, by PyTorch's definitions.

use std::f64::consts::PI;

use burn_jet_kernels::pool::{Filter, Window};

use super::Array;

/// For each output along one axis, the inputs that it meets and their weights.
pub struct Taps(Vec<Vec<(usize, f64)>>);

impl Taps {
    /// The means of windows. A maximum takes the same inputs.
    pub fn pooled(len: usize, window: Window, counts_padding: bool) -> Self {
        let (span, padded) = (
            (window.size - 1) * window.dilation + 1,
            len + 2 * window.padding,
        );
        let exists = |start: &usize| match window.ceil {
            true => start + span < padded + window.stride && *start < len + window.padding,
            false => start + span <= padded,
        };
        let taps = |start: usize| {
            let places = (start..padded.min(start + span)).step_by(window.dilation);
            let inside = places
                .clone()
                .filter_map(|at| at.checked_sub(window.padding));
            let inside = Vec::from_iter(inside.filter(|&at| at < len));
            let count = if counts_padding {
                places.count()
            } else {
                inside.len()
            };
            inside.iter().map(|&at| (at, 1.0 / count as f64)).collect()
        };
        let starts = (0..).step_by(window.stride).take_while(exists);
        Self(starts.map(taps).collect())
    }

    pub fn resized(filter: Filter, from: usize, to: usize, corners: bool) -> Self {
        let taps = |output: usize| {
            let first = output * from / to;
            let centre = match corners {
                true => (output * (from - 1)) as f64 / (to - 1).max(1) as f64,
                false => ((2 * output + 1) * from) as f64 / (2 * to) as f64 - 0.5,
            };
            let around = |reach: i64, weight: &dyn Fn(f64, f64) -> f64| {
                let places = (1 - reach..=reach).map(|step| centre.floor() + step as f64);
                let tap = |at: f64| ((at as usize).min(from - 1), weight(at, (centre - at).abs()));
                Vec::from_iter(places.map(tap))
            };
            match filter {
                Filter::Adaptive => {
                    let cell = first..((output + 1) * from).div_ceil(to);
                    Vec::from_iter(cell.clone().map(|at| (at, 1.0 / cell.len() as f64)))
                }
                Filter::Linear if from != to => around(1, &|_, distance| 1.0 - distance),
                Filter::Cubic if from != to => around(2, &|_, distance| cubic(distance)),
                Filter::Lanczos if from != to => {
                    let inside = |at: f64| f64::from((0.0..from as f64).contains(&at));
                    let taps = around(3, &|at, x| inside(at) * sinc(x) * sinc(x / 3.0));
                    let total: f64 = taps.iter().map(|tap| tap.1).sum();
                    Vec::from_iter(taps.iter().map(|&(at, weight)| (at, weight / total)))
                }
                _ => vec![(first, 1.0)],
            }
        };
        Self((0..to).map(taps).collect())
    }
}

fn cubic(x: f64) -> f64 {
    const A: f64 = -0.75;
    match x <= 1.0 {
        true => (A + 2.0) * x.powi(3) - (A + 3.0) * x * x + 1.0,
        false => A * (x.powi(3) - 5.0 * x * x + 8.0 * x - 4.0),
    }
}

fn sinc(x: f64) -> f64 {
    if x == 0.0 {
        1.0
    } else {
        (PI * x).sin() / (PI * x)
    }
}

impl Array {
    /// The weighted sums along the axes after the channels.
    pub fn resampled(&self, taps: &[Taps]) -> Self {
        (2..).zip(taps).fold(self.clone(), |x, (axis, Taps(taps))| {
            x.along(axis, taps.len(), |row| {
                let sum = |taps: &Vec<(usize, f64)>| taps.iter().map(|t| row[t.0] * t.1).sum();
                taps.iter().map(sum).collect()
            })
        })
    }

    /// The gradient of that in an input of `shape`, given this one in its result.
    pub fn resampled_back(&self, taps: &[Taps], shape: &[usize]) -> Self {
        (2..).zip(taps).fold(self.clone(), |x, (axis, Taps(taps))| {
            x.along(axis, shape[axis], |row| {
                let mut sums = vec![0.0; shape[axis]];
                for (taps, value) in taps.iter().zip(row) {
                    taps.iter().for_each(|tap| sums[tap.0] += value * tap.1);
                }
                sums
            })
        })
    }

    /// The maximum of each window, and its place in its image: the first of equals, or the last NaN.
    pub fn max_pooled(&self, taps: &[Taps]) -> [Self; 2] {
        let lens = taps.iter().map(|taps| taps.0.len());
        let shape = Vec::from_iter(self.shape[..2].iter().copied().chain(lens));
        let pixels: usize = self.shape[2..].iter().product();
        let value = |at: &[usize], place: usize| {
            self.values[(at[0] * self.shape[1] + at[1]) * pixels + place]
        };
        let place = |at: &[usize]| {
            let places = (2..).zip(taps).fold(vec![0], |places, (axis, taps)| {
                let own = &taps.0[at[axis]];
                let next =
                    |place: usize| own.iter().map(move |tap| place * self.shape[axis] + tap.0);
                places.into_iter().flat_map(next).collect()
            });
            let wins = |new: usize, held: usize| {
                value(at, new).is_nan() || value(at, new) > value(at, held)
            };
            let best = |held, new| if wins(new, held) { new } else { held };
            places.into_iter().reduce(best).unwrap()
        };
        [
            Self::from_fn(&shape, |at| value(at, place(at))),
            Self::from_fn(&shape, |at| place(at) as f64),
        ]
    }
}

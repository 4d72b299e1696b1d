//! Chooses how the elements are spread over the device.

use std::fmt;

use super::Problem;
use crate::{Error, Limits, error::ensure};

/// How the elements are spread over the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    /// Every tensor is read in the order of the output.
    Straight {
        /// The elements in a load.
        vector: usize,
        /// The loads that a unit issues before it uses the first.
        in_flight: usize,
        /// How often it does so.
        rounds: usize,
    },
    /// Tensors whose innermost axis is not the output's pass through shared memory.
    Tiled {
        /// The elements in a load along the output's innermost axis, and along theirs.
        vectors: [usize; 2],
        /// The sides of a tile, along the same axes.
        sides: [usize; 2],
    },
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Straight { .. } => "straight",
            Self::Tiled { .. } => "tiled",
        })
    }
}

pub(super) const UNITS: usize = Limits::PORTABLE_UNITS;
/// The bytes that a unit keeps in flight, over all its tensors, as in the reductions.
const BYTES_IN_FLIGHT: usize = 64;
/// From so many tensors with a value for each column on, a unit takes at most four columns. On an H200,
/// eight leave a batch norm's gradient in bf16 too few registers, and cost it a fifth more.
const CROWDED: usize = 4;
/// The most rounds that share what a unit has computed for its columns.
const ROUNDS: usize = 4;
/// The units for each multiprocessor below which more of them are better than more rounds.
const UNITS_PER_MULTIPROCESSOR: usize = 8192;
const TILE_ELEMENTS: usize = 4096;
/// The shared memory that leaves room for several cubes on a multiprocessor.
const TILE_BYTES: usize = 48 << 10;

/// The plan for `problem` on a device with `limits`.
pub fn plan(problem: &Problem, limits: &Limits) -> Plan {
    let tiles = [1, 2, 4].map(|shrink| tiled(problem, limits, TILE_ELEMENTS / shrink));
    let fits = |plan: &Plan| plan.check(problem, limits).is_ok();
    let tiled = tiles.into_iter().flatten().find(fits);
    tiled.unwrap_or_else(|| straight(problem, limits))
}

fn straight(problem: &Problem, limits: &Limits) -> Plan {
    let (tensors, any) = (0..problem.source.tensors.len(), problem.rows(1));
    let is_of_columns =
        |&tensor: &usize| any.is_fixed(tensor) && problem.across().strides[tensor] != 0;
    let is_crowded = tensors.clone().filter(is_of_columns).count() >= CROWDED;
    let mut vectors = problem.straight_vectors(limits);
    let vector = vectors.find(|&it| it <= 4 || !is_crowded).unwrap_or(1);
    let geometry = problem.rows(vector);
    let own = tensors.filter(|&tensor| !geometry.is_shared(tensor));
    let bytes: usize = own.map(|tensor| problem.dtype(tensor).size()).sum();
    let in_flight = (BYTES_IN_FLIGHT / (vector * bytes.max(1))).next_power_of_two();
    let in_flight = in_flight.clamp(2, 8);
    let units = problem.output.elements() / (vector * in_flight);
    Plan::Straight {
        vector,
        in_flight,
        rounds: (units / (limits.multiprocessors * UNITS_PER_MULTIPROCESSOR)).clamp(1, ROUNDS),
    }
}

/// A tile of `elements`: square, unless an axis is shorter than its side.
fn tiled(problem: &Problem, limits: &Limits, elements: usize) -> Option<Plan> {
    let down = problem.down()?;
    let lens = [problem.across().len, problem.geometry.reduced[down].len];
    let [wide, high] = lens.map(usize::next_power_of_two);
    let square: usize = 1 << elements.ilog2().div_ceil(2);
    let width = wide.min(square.max(elements / high));
    Some(Plan::Tiled {
        vectors: problem.tile_vectors(down, limits).map(|sizes| sizes[0]),
        sides: [width, elements / width],
    })
}

impl Problem {
    fn straight_vectors(&self, limits: &Limits) -> impl Iterator<Item = usize> {
        let all = (0..=self.source.tensors.len()).collect();
        self.vectors(self.across(), all, true, limits)
    }

    /// The vector sizes across a tile, and down it.
    fn tile_vectors(&self, down: usize, limits: &Limits) -> [Vec<usize>; 2] {
        let all = 0..=self.source.tensors.len();
        let (staged, direct) = all.partition(|&tensor| self.is_staged(tensor, down));
        let axes = [
            (self.across(), direct),
            (&self.geometry.reduced[down], staged),
        ];
        axes.map(|(axis, tensors)| self.vectors(axis, tensors, false, limits).collect())
    }
}

impl Plan {
    /// Checks that the plan can run `problem` within its buffers and the device's limits.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        limits.check_units(UNITS)?;
        let (tensors, outputs) = (problem.source.tensors.len(), 1 + problem.further.len());
        ensure!(
            tensors + outputs <= limits.buffers,
            Plan,
            "it reads {tensors} tensors and writes {outputs}, and the device binds {} buffers",
            limits.buffers
        );
        match *self {
            Self::Straight {
                vector,
                in_flight,
                rounds,
            } => {
                let mut vectors = problem.straight_vectors(limits);
                ensure!(
                    vectors.any(|allowed| allowed == vector),
                    Plan,
                    "the layout takes no vectors of {vector}"
                );
                ensure!(in_flight * rounds > 0, Plan, "it needs a load and a round");
            }
            Self::Tiled { vectors, sides } => {
                let Some(down) = problem.down() else {
                    return Err(Error::Plan("no tensor is transposed".into()));
                };
                let (allowed, elements) = (problem.tile_vectors(down, limits), sides[0] * sides[1]);
                let whole = |side: usize| {
                    allowed[side].contains(&vectors[side])
                        && sides[side].is_multiple_of(vectors[side])
                        && elements.is_multiple_of(UNITS * vectors[side])
                };
                ensure!(
                    elements > 0 && whole(0) && whole(1),
                    Plan,
                    "a tile of {sides:?} takes no vectors of {vectors:?}"
                );
                let staged = (0..tensors).filter(|&tensor| problem.is_staged(tensor, down));
                let bytes = staged.count() * (elements + sides[1]) * problem.arithmetic().size();
                ensure!(
                    bytes <= limits.shared_bytes.min(TILE_BYTES),
                    Plan,
                    "a cube cannot have {bytes} bytes of shared memory"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layout, dtype::BF16, transform::Source};

    fn of_copy(shape: &[usize], order: &[usize]) -> Plan {
        let source = Source::plain(Layout::ordered(BF16, shape, order));
        let problem = Problem::new(source, Layout::row_major(BF16, shape)).unwrap();
        plan(&problem, &Limits::H100)
    }

    #[test]
    fn only_another_innermost_axis_takes_tiles() {
        assert_eq!(of_copy(&[8, 16, 64], &[1, 0, 2]).to_string(), "straight");
        let (vectors, sides) = ([8, 8], [64, 64]);
        assert_eq!(
            of_copy(&[512, 256], &[1, 0]),
            Plan::Tiled { vectors, sides }
        );
    }

    #[test]
    fn a_short_axis_narrows_the_tile() {
        let (vectors, sides) = ([8, 1], [1024, 4]);
        let plan = of_copy(&[2, 3, 224, 224], &[0, 2, 3, 1]);
        assert_eq!(plan, Plan::Tiled { vectors, sides });
    }

    #[test]
    fn a_small_cube_is_refused() {
        for order in [[0, 1], [1, 0]] {
            let source = Source::plain(Layout::ordered(BF16, &[512, 256], &order));
            let problem = Problem::new(source, Layout::row_major(BF16, &[512, 256])).unwrap();
            for limits in Limits::with_any_units() {
                let checked = plan(&problem, &limits).check(&problem, &limits);
                assert_eq!(checked.is_ok(), limits.units >= 256, "{checked:?}");
            }
        }
    }
}

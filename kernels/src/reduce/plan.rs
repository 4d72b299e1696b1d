//! Chooses how a reduction is spread over the device.

use std::fmt;

use super::Problem;
use crate::{Direction, Error, Limits, collective::check_team, error::ensure};

/// How a reduction is spread over the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    /// Whether units run along a reduced axis or a kept one.
    pub direction: Direction,
    /// The elements in a load.
    pub vector: usize,
    /// The loads that a unit issues before it uses the first.
    pub in_flight: usize,
    /// The units in a cube.
    pub units: usize,
    /// The units that share an output.
    pub lanes: usize,
    /// The cubes that share an output. More than one takes a second launch.
    pub splits: usize,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = match self.direction {
            Direction::Rows => "rows",
            Direction::Columns => "columns",
        };
        let split = if self.splits > 1 { "split " } else { "" };
        write!(f, "{split}{direction}")
    }
}

// The times are an H100's, for 256 MiB of f32 unless they say otherwise.
const UNITS: usize = 256;
/// The bytes that a unit keeps in flight, over all its tensors. From 32 to 128, a plain sum stays
/// within 1%.
const BYTES_IN_FLIGHT: usize = 64;
/// The most rounds of loads that a lane makes before a second launch is worth its cost.
const ROUNDS_WITHOUT_SPLIT: usize = 8;
/// The fewest elements in a split, which keeps the partial results under 1% of the input.
const SPLIT_ELEMENTS: usize = 256;
/// The neighbouring bytes that the teams of a cube read together along columns. Fewer mean fewer
/// splits: 93 µs for [16384, 4096]. A quarter as many are taken where that saves the second launch.
const COLUMN_BYTES: usize = 256;

/// The plan for `problem` on a device with `limits`.
pub fn plan(problem: &Problem, limits: &Limits) -> Plan {
    let geometry = &problem.geometry;
    let direction = geometry.direction;
    let vector = problem.vectors(direction, limits).next();
    let vector = vector.expect("single elements suit any layout");
    let (teams, loads) = geometry.teams_and_loads(direction, vector);

    let load_bytes = vector * problem.source.streamed_bytes(geometry);
    // Three columns of f32 take 116 µs in many short splits, and 120 in one wave.
    let is_narrow = direction == Direction::Columns && vector == 1 && teams < 8;
    let most_in_flight = if is_narrow { 8 } else { usize::MAX };
    let in_flight = in_flight(problem, direction, vector, loads).min(most_in_flight);

    let units = UNITS.min(limits.units);
    let rounds = loads.div_ceil(in_flight);
    let useful = rounds.next_power_of_two().min(units);
    let waves = if is_narrow { 4 } else { 1 };
    let wanted = waves * limits.multiprocessors * cubes_per_multiprocessor(direction, load_bytes);
    let lanes = match direction {
        // With rows to spare, more rounds to a lane share the cost of combining, which grows with
        // the vector: 103 µs for `any` of bytes in rows of 4099, and 110 with two rounds.
        Direction::Rows if useful > limits.plane && teams >= 16 * limits.multiprocessors => rounds
            .div_ceil((vector / 2).max(2))
            .next_power_of_two()
            .min(units),
        Direction::Rows => useful,
        // With columns to spare, lanes would only add loads past the end and a barrier.
        Direction::Columns if vector == 1 && teams >= 4096 * limits.multiprocessors => 1,
        // An H200 sums 33 rows in 88 µs with two, and in 108 with sixteen.
        Direction::Columns if teams >= 2048 * limits.multiprocessors => useful.min(2),
        Direction::Columns => {
            let lanes = |bytes: usize| {
                let side_by_side = (bytes / load_bytes).next_power_of_two();
                useful.min(units / side_by_side.min(teams.next_power_of_two()).min(units))
            };
            let (wide, narrow) = (lanes(COLUMN_BYTES), lanes(COLUMN_BYTES / 4));
            let needs_split = |lanes: usize| {
                rounds.div_ceil(lanes) > ROUNDS_WITHOUT_SPLIT
                    && 2 * teams.div_ceil(units / lanes) <= wanted
            };
            let is_short = rounds.div_ceil(narrow) <= ROUNDS_WITHOUT_SPLIT;
            if needs_split(wide) && is_short {
                narrow
            } else {
                wide
            }
        }
    };

    let cubes = teams.div_ceil(units / lanes);
    let rounds = rounds.div_ceil(lanes);
    let splits = match rounds <= ROUNDS_WITHOUT_SPLIT {
        true => 1,
        // So many cubes fill the device by themselves.
        _ if cubes >= 8 * limits.multiprocessors => 1,
        false => (wanted / cubes)
            .min(rounds / 2)
            .min(geometry.len() / SPLIT_ELEMENTS),
    };
    Plan {
        direction,
        vector,
        in_flight,
        units,
        lanes,
        // Each split has whole rounds.
        splits: rounds.div_ceil(rounds.div_ceil(splits.max(1))),
    }
}

/// How many of the `loads` behind an output, of `vector` elements each, a unit issues at once.
fn in_flight(problem: &Problem, direction: Direction, vector: usize, loads: usize) -> usize {
    let load_bytes = vector * problem.source.streamed_bytes(&problem.geometry);
    let most = match (direction, loads) {
        (_, 1) => 1,
        // Neighbouring lanes then read whole sectors: 96 µs for rows of 32, and over 101 with 4.
        (Direction::Rows, ..=8) if load_bytes >= 16 => 2,
        // Unpacked, such vectors take many registers: 92 µs for `any` of bytes, over 93 with 4.
        (Direction::Rows, _) if vector >= 16 => 2,
        // In one round: rows of 3 take 128 µs, and 191 in two.
        (_, ..=4) => 4,
        (Direction::Columns, 256..) => 16,
        // Fewer loads past the end: an H200 sums 33 odd rows in 78 µs, and in 81 with 8.
        (Direction::Columns, _)
            if vector == 1 && loads.next_multiple_of(12) < loads.next_multiple_of(8) =>
        {
            12
        }
        _ => 8,
    };
    (BYTES_IN_FLIGHT / load_bytes).next_power_of_two().min(most)
}

/// How many cubes for each multiprocessor the splits should come to.
fn cubes_per_multiprocessor(direction: Direction, load_bytes: usize) -> usize {
    match direction {
        // The last wave must be short: the channel sums of [1024, 512, 13, 13] take 158 µs, and 171
        // with 15. With more, the second launch would need a second round of loads.
        Direction::Rows => 60,
        // Each split stores a whole row of partial results, so one wave of cubes is best.
        Direction::Columns if load_bytes >= 16 => 4,
        Direction::Columns => 8,
    }
}

/// The plan of the launch that finishes the partial results that `problem` reads.
///
/// They are in the cache, so latency is all that counts: as many lanes and loads as can be used.
pub(super) fn finishing_plan(problem: &Problem, limits: &Limits) -> Plan {
    let usual = plan(problem, limits);
    let (len, in_flight) = (problem.geometry.len(), 8);
    let most = match usual.direction {
        Direction::Rows if len > in_flight * UNITS => limits.units,
        _ => usual.units,
    };
    // Only segments come in such numbers, and they have no indices to look up.
    let many =
        usual.direction == Direction::Rows && len > in_flight * most && problem.indices.is_none();
    let vector = if many { usual.vector } else { 1 };
    let lanes = len.div_ceil(in_flight * vector);
    Plan {
        direction: usual.direction,
        vector,
        in_flight,
        units: most,
        lanes: lanes.next_power_of_two().min(most),
        splits: if many && lanes > 2 * most {
            lanes / most
        } else {
            1
        },
    }
}

impl Problem {
    fn vectors(&self, direction: Direction, limits: &Limits) -> impl Iterator<Item = usize> {
        // The other buffers are the values and the indices.
        self.source.vectors(&self.geometry, direction, limits, 2)
    }
}

impl Plan {
    /// Checks that the plan can run `problem` within its buffers and the device's limits.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        check_team(limits, self.units, self.lanes)?;
        let mut vectors = problem.vectors(self.direction, limits);
        ensure!(
            vectors.any(|vector| vector == self.vector),
            Plan,
            "the layout takes no vectors of {}",
            self.vector
        );
        ensure!(
            problem.segments == 1 && problem.padding.is_none()
                || self.direction == problem.geometry.direction,
            Plan,
            "segments and padding fix the direction"
        );
        ensure!(
            self.in_flight > 0 && self.splits > 0,
            Plan,
            "it needs a load and a split"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layout, dtype::F32, reduce::Reduction, transform::Source};

    fn planned(shape: &[usize], axes: &[usize]) -> Plan {
        let source = Source::plain(Layout::row_major(F32, shape));
        plan(
            &Problem::new(source, axes, Reduction::Sum, F32).unwrap(),
            &Limits::H100,
        )
    }

    #[test]
    fn only_few_long_outputs_are_split() {
        assert_eq!(planned(&[1 << 26], &[0]).to_string(), "split rows");
        assert_eq!(planned(&[1 << 20, 64], &[0]).to_string(), "split columns");
        assert_eq!(planned(&[16384, 4096], &[1]).to_string(), "rows");
        assert_eq!(planned(&[16, 1 << 22], &[0]).to_string(), "columns");
        assert_eq!(planned(&[2048, 4096], &[0]).to_string(), "columns");
        assert_eq!(planned(&[4096], &[0]).to_string(), "rows");
    }

    #[test]
    fn short_rows_share_a_plane() {
        assert!(planned(&[1 << 21, 32], &[1]).lanes < Limits::H100.plane);
    }

    #[test]
    fn each_of_very_many_odd_columns_has_one_unit() {
        assert_eq!(planned(&[2048, 33, 1001], &[1]).lanes, 1);
        assert!(planned(&[16, 33, 1001], &[1]).lanes > 1);
    }

    #[test]
    fn odd_rows_are_loaded_as_vectors() {
        assert_eq!(planned(&[2048, 50257], &[1]).vector, 4);
        assert_eq!(planned(&[8, 16, 35, 35], &[0, 2, 3]).vector, 4);
    }

    #[test]
    fn partial_results_stay_under_a_hundredth_of_the_input() {
        for shape in [[1 << 26, 1], [1 << 20, 64], [16384, 4096], [1024, 65536]] {
            let splits = planned(&shape, &[0]).splits;
            assert!(splits * 100 < shape[0], "{splits} splits of {shape:?}");
        }
    }

    #[test]
    fn a_cube_of_any_size_has_a_plan_and_finishes_it() {
        let shapes = [[1, 1], [64, 10], [4099, 197], [3, 50257], [2, 1 << 20]];
        for (shape, axis) in shapes
            .into_iter()
            .flat_map(|shape| [(shape, 0), (shape, 1)])
        {
            let source = Source::plain(Layout::row_major(F32, &shape));
            let problem = Problem::new(source, &[axis], Reduction::Sum, F32).unwrap();
            for limits in Limits::with_any_units() {
                for plan in [plan(&problem, &limits), finishing_plan(&problem, &limits)] {
                    assert_eq!(plan.check(&problem, &limits), Ok(()), "{plan:?}");
                    assert!(plan.splits == 1 || plan.splits < shape[axis], "{plan:?}");
                }
            }
        }
    }
}

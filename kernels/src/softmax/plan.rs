//! Chooses how a softmax is spread over the device.

use std::fmt;

use super::Problem;
use crate::{Direction, Error, Limits, error::ensure};

/// How a softmax is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    /// One launch, which holds each row in the registers of a team: one read and one write.
    Registers(Registers),
    /// Reductions for the maximum and the sum, and a last pass for the result: three reads and
    /// one write, for rows of any length.
    ThreePass,
}

/// How rows are spread over registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Registers {
    /// Whether units run along the rows or across them.
    pub direction: Direction,
    /// The elements in a load.
    pub vector: usize,
    /// The vectors that a unit holds.
    pub held: usize,
    /// The units in a cube.
    pub units: usize,
    /// The units that share a row.
    pub lanes: usize,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Registers(plan) if plan.direction == Direction::Rows => "rows in registers",
            Self::Registers(_) => "columns in registers",
            Self::ThreePass => "three passes",
        })
    }
}

// The times are an H100's, for 256 MiB.
const UNITS: usize = 128;
/// The bytes of input that a unit holds when the row leaves a choice. For bf16 rows of 4096 that
/// takes 194 µs, and half as many 213.
const USUAL_BYTES: usize = 64;
/// Up to this many vectors in a row, a unit holds two, so that its team reads whole lines: 190 µs
/// for f32 rows of 128, and 195 or more with four.
const SHORT_ROW: usize = 32;
/// The most elements that a unit holds: a cube of 1024 units leaves 64 registers to each.
const MOST_ELEMENTS: usize = 32;
/// The fewest neighbouring bytes that a cube reads along columns: a memory sector.
const COLUMN_BYTES: usize = 32;

/// The plan for `problem` on a device with `limits`.
pub fn plan(problem: &Problem, limits: &Limits) -> Plan {
    let geometry = &problem.geometry;
    let direction = geometry.direction;
    let mut vectors = problem.vectors(direction, limits);
    let vector = vectors.next().expect("single elements suit any layout");
    let loads = problem.geometry.teams_and_loads(direction, vector).1;
    let side_by_side = match direction {
        Direction::Rows => 1,
        Direction::Columns => (COLUMN_BYTES / (vector * problem.output.dtype.size())).max(1),
    };

    let holding = |elements: usize| {
        let held = (elements / vector).min(loads.next_power_of_two());
        let lanes = loads.div_ceil(held).next_power_of_two();
        let units = (lanes * side_by_side).max(UNITS.min(limits.units));
        Registers {
            direction,
            vector,
            held,
            units,
            lanes,
        }
    };
    let usual = holding(match direction {
        Direction::Rows if loads <= SHORT_ROW => 2 * vector,
        _ => USUAL_BYTES / problem.output.dtype.size(),
    });
    let registers = if usual.units <= 2 * UNITS {
        usual
    } else {
        holding(MOST_ELEMENTS)
    };
    match registers.check(problem, limits) {
        Ok(()) => Plan::Registers(registers),
        Err(_) => Plan::ThreePass,
    }
}

impl Problem {
    /// The vector sizes that the layout allows, the widest first.
    fn vectors(&self, direction: Direction, limits: &Limits) -> impl Iterator<Item = usize> {
        let widest = limits.widest_vector(self.output.dtype);
        let fits = move |&vector: &usize| {
            vector <= widest
                && self.geometry.takes_vectors(direction, vector)
                && self
                    .geometry
                    .is_in_step(self.source.tensors.len(), direction, vector)
        };
        self.source
            .vectors(&self.geometry, direction, limits, 3)
            .filter(fits)
    }
}

impl Registers {
    /// Checks that the plan can run `problem` within its buffers and the device's limits.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        let Self {
            direction,
            vector,
            held,
            units,
            lanes,
        } = *self;
        // The maximum and the sum each pass through shared memory, in f32.
        let shared_bytes = 8
            * units
            * if direction == Direction::Rows {
                1
            } else {
                vector
            };
        ensure!(
            units.is_power_of_two() && units <= limits.units && shared_bytes <= limits.shared_bytes,
            Plan,
            "a cube cannot have {units} units"
        );
        ensure!(
            lanes.is_power_of_two() && lanes <= units,
            Plan,
            "a team cannot have {lanes} lanes"
        );
        ensure!(
            problem
                .vectors(direction, limits)
                .any(|allowed| allowed == vector),
            Plan,
            "the layout takes no vectors of {vector}"
        );
        let loads = problem.geometry.teams_and_loads(direction, vector).1;
        ensure!(
            lanes * held >= loads,
            Plan,
            "{lanes} lanes of {held} cannot hold {loads} vectors"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layout, dtype::F32, softmax::Form, transform::Source};

    fn planned(shape: &[usize], axis: usize) -> String {
        let source = Source::plain(Layout::row_major(F32, shape));
        let problem = Problem::new(source, axis, Form::Softmax, false).unwrap();
        plan(&problem, &Limits::H100).to_string()
    }

    #[test]
    fn rows_stay_in_registers_while_a_cube_can_hold_them() {
        for width in [2, 10, 1023, 1024, 32767, 32768] {
            assert_eq!(planned(&[64, width], 1), "rows in registers");
        }
        assert_eq!(planned(&[64, 32772], 1), "three passes");
        assert_eq!(planned(&[32, 21, 256, 256], 1), "columns in registers");
    }
}

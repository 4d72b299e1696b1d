//! Chooses how rows are spread over the device.

use std::fmt;

use super::Problem;
use crate::{Direction, Error, Limits, collective::check_team, error::ensure};

/// How rows are spread over the device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    /// Whether units run along the rows or across them.
    pub direction: Direction,
    /// The elements in a load.
    pub vector: usize,
    /// The units in a cube.
    pub units: usize,
    /// The units that share a row.
    pub lanes: usize,
    /// The vectors that a unit holds in registers.
    pub held: usize,
    /// The loads that a unit issues at once for the rest of the row; 0 if it holds all of it.
    pub in_flight: usize,
    /// The cubes that share a row. More than one takes a launch for each stage of totals too.
    pub splits: usize,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let direction = match self.direction {
            Direction::Rows => "rows",
            Direction::Columns => "columns",
        };
        match self {
            Self { splits: 2.., .. } => write!(f, "split {direction}"),
            Self { held: 0, .. } => write!(f, "streamed {direction}"),
            Self { in_flight: 0, .. } => write!(f, "{direction} in registers"),
            _ => write!(f, "{direction} partly in registers"),
        }
    }
}

// The times are an H100's, for 256 MiB.
const UNITS: usize = 128;
const STREAMING_UNITS: usize = 256;
/// The bytes of input that a unit holds when the row leaves a choice. For bf16 rows of 4096 that
/// takes 194 µs, and half as many 213.
const USUAL_BYTES: usize = 64;
/// The most bytes that a unit holds: a cube of 1024 units leaves 64 registers to each.
const MOST_BYTES: usize = 128;
/// Up to this many vectors in a row, a unit holds two, so that its team reads whole lines: 190 µs
/// for f32 rows of 128, and 195 or more with four.
const SHORT_ROW: usize = 32;
/// The neighbouring bytes that a cube reads along columns: at least a sector where it holds them.
const HELD_COLUMN_BYTES: usize = 32;
const STREAMED_COLUMN_BYTES: usize = 256;
/// The most rounds of loads that a lane makes before more launches are worth their cost.
const ROUNDS_WITHOUT_SPLIT: usize = 24;
/// The fewest elements in a split, which keeps the scratch under 1% of the input.
const SPLIT_ELEMENTS: usize = 1024;
/// How many cubes for each multiprocessor the splits should come to. One vector of 64 MiB takes
/// 76 µs, and 83 with twice as many.
const CUBES_PER_MULTIPROCESSOR: usize = 4;
/// In GB/s for each multiprocessor. An H100 has 25, and an H200 36.
const FAST_MEMORY: usize = 30;
/// The buffers beside the tensors: the results twice, two totals and the scratch.
const OTHER_BUFFERS: usize = 5;

/// The plan for `problem` on a device with `limits`.
pub fn plan(problem: &Problem, limits: &Limits) -> Plan {
    let (geometry, expression) = (&problem.geometry, &problem.source.expression);
    let direction = geometry.direction;
    let vector = problem.vectors(direction, limits).next();
    let vector = vector.expect("single elements suit any layout");
    let (teams, loads) = geometry.teams_and_loads(direction, vector);
    let tensors = problem.source.tensors.iter().enumerate();
    let own = tensors.filter(|(tensor, _)| !geometry.is_shared(*tensor));
    let own_bytes: usize = own.map(|(_, tensor)| tensor.dtype.size()).sum();
    // Tensors that rows share come from the cache, so the compiler need not load them all at once.
    let loaded_bytes = own_bytes.max(problem.source.streamed_bytes(geometry) / 2);
    let waiting = expression.values_across_totals(|tensor| geometry.is_fixed(tensor));
    let shape = Shape {
        limits,
        direction,
        vector,
        teams,
        loads,
        load_bytes: vector * own_bytes,
        held_bytes: vector * loaded_bytes.max(4 * waiting.max(1)),
        fewest_lanes: problem.fewest_lanes(direction, vector),
        is_cramped: geometry.reduced.len() > 1 && limits.units >= 8 * UNITS,
    };

    // Registers are of use to rows that would be read more than once.
    let reads = expression.stages().len() + usize::from(!problem.picked);
    if reads == 0 {
        return shape.streamed(1, false);
    }
    let streamed = shape.streamed(loads, !expression.stages().is_empty());
    let usual = shape.held(shape.usual());
    let fitting = |plan: &Plan| plan.check(problem, limits).is_ok();
    let may_part = direction == Direction::Rows && reads > 1 && streamed.splits == 1;
    let choices = [
        Some(usual).filter(|plan| plan.units <= 2 * UNITS),
        (may_part && reads == 2 && shape.is_better_shared())
            .then(|| shape.partly(limits.units / 2)),
        Some(shape.fullest()).filter(|_| reads > 1),
        (may_part && shape.is_cramped).then(|| shape.partly_in_half_a_cube()),
        may_part.then(|| shape.partly(limits.units)),
    ];
    choices
        .into_iter()
        .flatten()
        .find(fitting)
        .unwrap_or(streamed)
}

/// The facts from which a plan follows.
struct Shape<'a> {
    limits: &'a Limits,
    direction: Direction,
    vector: usize,
    teams: usize,
    loads: usize,
    /// The bytes that a load brings from memory, over all tensors.
    load_bytes: usize,
    /// The bytes of registers that a held vector takes.
    held_bytes: usize,
    fewest_lanes: usize,
    /// Whether a full cube leaves a unit too few registers for the offsets of a row that spans several axes. Half
    /// as many units take up to a tenth less time for a group norm, on an H200.
    is_cramped: bool,
}

impl Shape<'_> {
    /// The most vectors that a unit can hold.
    fn most(&self) -> usize {
        (MOST_BYTES / self.held_bytes).max(1)
    }

    /// The most vectors that a unit holds when the row leaves a choice.
    fn usual(&self) -> usize {
        let aim = (USUAL_BYTES / self.load_bytes).next_power_of_two();
        match self.direction {
            Direction::Rows if self.loads <= SHORT_ROW => 3,
            _ => aim + aim / 2,
        }
        .min(self.most() + self.most() / 2)
    }

    /// The whole row, with as much in each unit as it can hold. Narrow elements in a full cube leave
    /// few bytes in flight, so half as many units hold twice as much: 205 µs against 218 for bf16
    /// rows of 32768.
    fn fullest(&self) -> Plan {
        let plan = self.held(self.most());
        let is_narrow = self.load_bytes < 4 * self.vector;
        match plan.lanes == self.limits.units && (is_narrow || self.is_cramped) {
            true => self.held(2 * self.most()),
            false => plan,
        }
    }

    /// Whether narrow rows, held, would leave room for one cube on a multiprocessor, whose loads, arithmetic
    /// and stores then take turns. With two that read a part again, an H200 takes a tenth less time for bf16
    /// rows of 32768 and of 50257. Longer ones gain nothing, and an H100's slower memory hides the turns.
    fn is_better_shared(&self) -> bool {
        let full = self.limits.units * self.most();
        self.limits.bandwidth >= FAST_MEMORY * self.limits.multiprocessors
            && self.limits.units >= 8 * UNITS
            && self.load_bytes < 4 * self.vector
            && (full / 2 + 1..=2 * full).contains(&self.loads)
    }

    /// As much of a row as so many `units` can hold.
    fn partly(&self, units: usize) -> Plan {
        let rest = self.loads.div_ceil(units).saturating_sub(self.most());
        Plan {
            direction: self.direction,
            vector: self.vector,
            units,
            lanes: units,
            held: self.most(),
            // No load of the rest is made in vain.
            in_flight: rest.clamp(1, 4),
            splits: 1,
        }
    }

    /// As much as a full cube would hold.
    fn partly_in_half_a_cube(&self) -> Plan {
        Plan {
            held: 2 * self.most(),
            in_flight: 2,
            ..self.partly(self.limits.units / 2)
        }
    }

    /// The teams that read `bytes` neighbouring bytes together.
    fn side_by_side(&self, bytes: usize) -> usize {
        match self.direction {
            Direction::Rows => 1,
            Direction::Columns => (bytes / self.load_bytes)
                .clamp(1, self.teams)
                .next_power_of_two(),
        }
    }

    /// The fewest lanes that hold a whole row, with at most `most` vectors to each.
    fn held(&self, most: usize) -> Plan {
        let lanes = self
            .loads
            .div_ceil(most)
            .next_power_of_two()
            .max(self.fewest_lanes);
        let held = self.loads.div_ceil(lanes);
        let units = lanes * self.side_by_side(HELD_COLUMN_BYTES);
        Plan {
            direction: self.direction,
            vector: self.vector,
            units: units.max(UNITS.min(self.limits.units)),
            lanes,
            // Each count is a kernel to compile, so the larger ones come in steps.
            held: if held > 8 {
                held.next_multiple_of(4)
            } else {
                held
            },
            in_flight: 0,
            splits: 1,
        }
    }

    /// Nothing held, for `loads` loads in a row. With `totals`, splits take more launches.
    fn streamed(&self, loads: usize, totals: bool) -> Plan {
        let units = STREAMING_UNITS.min(self.limits.units);
        let in_flight = (USUAL_BYTES / self.load_bytes)
            .next_power_of_two()
            .clamp(4, 8);
        let rounds = loads.div_ceil(in_flight);
        let widest = units / self.side_by_side(STREAMED_COLUMN_BYTES).min(units);
        let lanes = rounds
            .next_power_of_two()
            .min(widest)
            .max(self.fewest_lanes);
        let rounds = rounds.div_ceil(lanes);
        let cubes = self.teams.div_ceil(units / lanes);
        let wanted = self.limits.multiprocessors * CUBES_PER_MULTIPROCESSOR;
        let len = loads
            * if self.direction == Direction::Rows {
                self.vector
            } else {
                1
            };
        let splits = match totals {
            false => rounds,
            true if rounds <= ROUNDS_WITHOUT_SPLIT => 1,
            true => (wanted / cubes).min(rounds / 2).min(len / SPLIT_ELEMENTS),
        };
        Plan {
            direction: self.direction,
            vector: self.vector,
            units,
            lanes,
            held: 0,
            in_flight,
            splits: splits.max(1),
        }
    }
}

impl Problem {
    /// The vector sizes that the layout allows, the widest first.
    fn vectors(&self, direction: Direction, limits: &Limits) -> impl Iterator<Item = usize> {
        let (geometry, output) = (&self.geometry, self.source.tensors.len());
        let stores = move |vector: usize| {
            vector <= limits.widest_vector(self.output.dtype)
                && (self.picked || geometry.is_in_step(output, direction, vector))
        };
        // The lanes that a row's edges take must fit in a cube, and should all have a vector too.
        let busy = move |vector: usize| {
            let lanes = self.fewest_lanes(direction, vector);
            lanes <= limits.units && lanes <= geometry.teams_and_loads(direction, vector).1
        };
        let vectors = self
            .source
            .vectors(geometry, direction, limits, OTHER_BUFFERS);
        vectors.filter(move |&vector| stores(vector) && busy(vector))
    }

    /// Each element of a row's head and tail takes a lane.
    fn fewest_lanes(&self, direction: Direction, vector: usize) -> usize {
        match self.geometry.takes_vectors(direction, vector) {
            true => 1,
            false => 2 * vector,
        }
    }
}

impl Plan {
    /// Whether rows of `loads` loads are more than the plan holds.
    pub(super) fn streams(&self, loads: usize) -> bool {
        self.lanes * self.held < loads
    }

    /// Checks that the plan can run `problem` within its buffers and the device's limits.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        let Self {
            direction,
            vector,
            units,
            lanes,
            held,
            ..
        } = *self;
        check_team(limits, units, lanes)?;
        let mut vectors = problem.vectors(direction, limits);
        ensure!(
            vectors.any(|allowed| allowed == vector)
                && lanes >= problem.fewest_lanes(direction, vector),
            Plan,
            "the layout takes no vectors of {vector} on {lanes} lanes"
        );
        let totals = problem.source.expression.totals();
        let stored_totals = problem.totals.as_ref().map_or(0, |_| totals);
        let scratch = usize::from(self.splits > 1 && totals > 0);
        let buffers = problem.source.tensors.len() + 1 + stored_totals + scratch;
        ensure!(
            buffers <= limits.buffers,
            Plan,
            "it needs {buffers} buffers, and the device binds {}",
            limits.buffers
        );
        // Each total passes through shared memory, in f32.
        let shared_bytes = 4
            * totals
            * units
            * if direction == Direction::Rows {
                1
            } else {
                vector
            };
        ensure!(
            shared_bytes <= limits.shared_bytes,
            Plan,
            "a cube cannot have {shared_bytes} bytes of shared memory"
        );
        let loads = problem.geometry.teams_and_loads(direction, vector).1;
        ensure!(
            self.in_flight > 0 || !self.streams(loads),
            Plan,
            "{lanes} lanes of {held} cannot hold {loads} vectors"
        );
        ensure!(
            self.splits == 1 || self.splits > 1 && held == 0,
            Plan,
            "it needs a split, and several hold nothing"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Layout,
        dtype::{BF16, F32},
        softmax::{self, Form},
        transform::{Binary, Source},
    };

    fn planned(shape: &[usize], axis: usize) -> Plan {
        let mut source = Source::plain(Layout::row_major(F32, shape));
        softmax::forward(&mut source.expression, Form::Softmax, F32);
        plan(&Problem::new(source, axis).unwrap(), &Limits::H100)
    }

    #[test]
    fn rows_stay_in_registers_while_a_cube_can_hold_them() {
        let name = |shape: &[usize]| planned(shape, 1).to_string();
        for width in [2, 10, 1023, 1024, 32767, 32768] {
            assert_eq!(name(&[64, width]), "rows in registers");
        }
        assert_eq!(name(&[2048, 32772]), "rows partly in registers");
        assert_eq!(name(&[32, 21, 256, 256]), "columns in registers");
    }

    #[test]
    fn on_faster_memory_long_narrow_rows_leave_room_for_a_second_cube() {
        let mut source = Source::plain(Layout::row_major(BF16, &[4096, 32768]));
        softmax::forward(&mut source.expression, Form::Softmax, BF16);
        let problem = Problem::new(source, 1).unwrap();
        let name = |bandwidth| {
            plan(
                &problem,
                &Limits {
                    bandwidth,
                    ..Limits::H100
                },
            )
            .to_string()
        };
        assert_eq!(name(Limits::H100.bandwidth), "rows in registers");
        assert_eq!(name(4800), "rows partly in registers");
    }

    #[test]
    fn long_rows_of_several_axes_take_half_a_cube() {
        let units_and_held = |area: usize| {
            let mut source = Source::plain(Layout::row_major(F32, &[1024, 8, area]));
            source.tensors.push(Layout::row_major(F32, &[1, 8, 1]));
            let e = &mut source.expression;
            softmax::forward(e, Form::Softmax, F32);
            let (x, gain) = (e.result(), e.input(1));
            e.binary(Binary::Mul, x, gain);
            let plan = plan(&Problem::spanning(source, 1).unwrap(), &Limits::H100);
            (plan.units, plan.held, plan.in_flight)
        };
        assert_eq!(units_and_held(4096), (512, 16, 0));
        assert_eq!(units_and_held(8192), (512, 16, 2));
    }

    #[test]
    fn only_few_long_rows_are_split() {
        assert_eq!(planned(&[1 << 24], 0).to_string(), "split rows");
        assert_eq!(planned(&[16384, 4096], 0).to_string(), "split columns");
        assert_eq!(planned(&[4096, 1 << 18], 1).splits, 1);
    }

    #[test]
    fn too_many_buffers_are_refused() {
        let mut source = Source::plain(Layout::row_major(F32, &[4, 8]));
        softmax::forward(&mut source.expression, Form::Softmax, F32);
        let problem = Problem::new(source, 1).unwrap().with_totals(F32);
        let check = |buffers| {
            let limits = Limits {
                buffers,
                ..Limits::H100
            };
            plan(&problem, &limits).check(&problem, &limits)
        };
        assert!(check(4).is_ok());
        let error = check(3).unwrap_err().to_string();
        assert!(error.contains("needs 4 buffers"), "{error}");
    }

    #[test]
    fn odd_rows_are_loaded_as_vectors() {
        assert_eq!(planned(&[2048, 50257], 1).vector, 4);
        assert_eq!(planned(&[2048, 197], 1).vector, 4);
    }

    #[test]
    fn a_cube_of_any_size_has_a_plan() {
        let shapes = [
            [1, 1],
            [64, 10],
            [64, 197],
            [64, 1024],
            [3, 50257],
            [2, 1 << 20],
        ];
        for (shape, dtype) in shapes
            .into_iter()
            .flat_map(|shape| [(shape, F32), (shape, BF16)])
        {
            let plain = Source::plain(Layout::row_major(dtype, &shape));
            let mut source = plain.clone();
            softmax::forward(&mut source.expression, Form::Softmax, dtype);
            let problems = [
                Problem::new(source.clone(), 0),
                Problem::new(source.clone(), 1),
                Problem::first(source, 1),
                Problem::elementwise(plain),
            ];
            for problem in problems.map(Result::unwrap) {
                for limits in Limits::with_any_units() {
                    let plan = plan(&problem, &limits);
                    assert_eq!(plan.check(&problem, &limits), Ok(()), "{plan:?}");
                }
            }
        }
    }
}

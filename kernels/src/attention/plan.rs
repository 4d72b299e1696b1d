//! Chooses the tile of a pass.

use std::fmt;

use super::Problem;
use crate::{Error, Limits, compat::*, dtype, error::ensure, gemm::tile::PLANE};

/// What a kernel computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Pass {
    Output,
    /// The gradient in the queries.
    Queries,
    /// Those in the keys and in the values.
    Keys,
}

/// A cube's part of the scores at one time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    pub planes: usize,
    /// The blocks of 16 rows that each plane owns.
    pub blocks: usize,
    pub columns: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Plan {
    pub tile: Tile,
    /// They round f32 to TF32.
    pub tensor_cores: bool,
    /// The cubes that share the keys of an output, and whose sums a second launch merges.
    pub splits: Option<usize>,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = if self.tensor_cores {
            "mma"
        } else {
            "in f32 registers"
        };
        write!(f, "{how}{}", self.splits.map_or("", |_| ", split"))
    }
}

/// The planes, blocks and columns of each tile. The earlier load less for each product. They are not tuned.
const TILES: [[usize; 3]; 12] = [
    [4, 2, 64],
    [4, 2, 32],
    [4, 1, 64],
    [4, 1, 32],
    [4, 1, 16],
    [2, 1, 64],
    [2, 1, 32],
    [2, 1, 16],
    [1, 1, 64],
    [1, 1, 32],
    [1, 1, 16],
    [1, 1, 8],
];
/// The most sums and scores of a unit that leave it registers for the rest.
const REGISTERS: usize = 160;
/// The fewest tiles of a split.
const SPLIT_TILES: usize = 2;

impl Tile {
    pub(super) fn rows(&self) -> usize {
        16 * self.blocks * self.planes
    }

    pub(super) fn units(&self) -> usize {
        PLANE * self.planes
    }
}

/// What a kernel is compiled for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Config {
    pub pass: Pass,
    pub tile: Tile,
    pub tensor_cores: bool,
    pub asynchronous: bool,
    /// The elements in 16 bytes of shared memory.
    pub chunk: usize,
    /// The problem's, rounded up to whole blocks of 32.
    pub depths: [usize; 2],
}

impl Config {
    pub fn new(problem: &Problem, pass: Pass, plan: &Plan, limits: &Limits) -> Self {
        let as_stored = plan.tensor_cores || problem.dtype == dtype::F32;
        Self {
            pass,
            tile: plan.tile,
            tensor_cores: plan.tensor_cores,
            asynchronous: as_stored && limits.asynchronous_copies,
            chunk: if as_stored {
                16 / problem.dtype.size()
            } else {
                4
            },
            depths: problem.depths.map(|depth| depth.next_multiple_of(32)),
        }
    }

    /// The types of the operands, of shared memory, and of what tensor cores multiply.
    pub fn types(&self, problem: &Problem) -> [StorageType; 3] {
        crate::gemm::tile::types(problem.dtype, self.tensor_cores)
    }

    /// The chunks in a line of the first (0) or the second operand.
    pub fn chunks(&self, operand: usize) -> usize {
        self.depths[operand] / self.chunk
    }

    /// The distance between such lines in shared memory. It is odd, so eight meet different banks.
    pub fn pitch(&self, operand: usize) -> usize {
        self.chunks(operand) + 1
    }

    /// The chunks that hold the cube's own rows.
    pub fn own(&self) -> usize {
        self.tile.rows() * (self.pitch(0) + usize::from(self.pass != Pass::Output) * self.pitch(1))
    }

    /// The chunks that hold a tile of both operands along the columns.
    pub fn stage(&self) -> usize {
        self.tile.columns * (self.pitch(0) + self.pitch(1))
    }

    pub fn all_chunks(&self) -> usize {
        self.own() + (1 + usize::from(self.asynchronous)) * self.stage()
    }

    /// The pairs of f32 through which units exchange values, and without tensor cores their weights.
    pub fn exchanged(&self) -> usize {
        match self.tensor_cores {
            true => self.tile.units(),
            false => self.tile.rows() * (self.tile.columns / 2 + 1),
        }
    }

    fn shared_bytes(&self) -> usize {
        16 * self.all_chunks() + 8 * self.exchanged() + 128
    }

    /// Whether the keys' and the values' gradients each need a launch, for lack of registers.
    pub fn is_apart(&self) -> bool {
        self.pass == Pass::Keys && self.depths[0] + self.depths[1] > 256
    }

    fn registers(&self) -> usize {
        let ([depth, width], columns) = (self.depths, self.tile.columns);
        let each_row = match self.pass {
            Pass::Output => width + columns,
            Pass::Queries => depth + 2 * columns,
            Pass::Keys if self.is_apart() => depth.max(width) + 2 * columns,
            Pass::Keys => depth + width + 2 * columns,
        };
        self.tile.blocks * each_row / 2
    }
}

impl Plan {
    /// Checks that the plan can run a `pass` of `problem` on a device with `limits`.
    pub fn check(&self, problem: &Problem, pass: Pass, limits: &Limits) -> Result<(), Error> {
        // Any plan may have to copy its operands first, in cubes of this size.
        limits.check_units(Limits::PORTABLE_UNITS)?;
        let Tile {
            planes,
            blocks,
            columns,
        } = self.tile;
        let suits = match self.tensor_cores {
            true => limits.tensor_cores && columns >= 16,
            false => blocks == 1,
        };
        let tensors = problem
            .scoring
            .changes
            .iter()
            .filter(|change| change.has_tensor());
        ensure!(
            problem.has_kernel()
                && TILES.contains(&[planes, blocks, columns])
                && suits
                && self
                    .splits
                    .is_none_or(|splits| splits > 0 && pass == Pass::Output)
                && tensors.count() + 8 <= limits.buffers
                && Config::new(problem, pass, self, limits).shared_bytes() <= limits.shared_bytes,
            Plan,
            "the device cannot run {self:?}"
        );
        Ok(())
    }
}

/// Every plan without splits that the device can run, the likely fastest first.
pub fn plans(
    problem: &Problem,
    pass: Pass,
    limits: &Limits,
    tensor_cores: bool,
) -> impl Iterator<Item = Plan> {
    let plans = TILES.map(|[planes, blocks, columns]| Plan {
        tile: Tile {
            planes,
            blocks,
            columns,
        },
        tensor_cores,
        splits: None,
    });
    plans.into_iter().filter(move |plan| {
        Config::new(problem, pass, plan, limits).registers() <= REGISTERS
            && plan.check(problem, pass, limits).is_ok()
    })
}

/// The plan for a `pass`, unless the device has no room for one. Without `tf32`, f32 stays in full f32.
pub fn plan(problem: &Problem, pass: Pass, limits: &Limits, tf32: bool) -> Option<Plan> {
    let tensor_cores = limits.tensor_cores && (tf32 || problem.dtype != dtype::F32);
    let [batch, heads, queries, keys] = problem.scores;
    let rows = if pass == Pass::Keys { keys } else { queries };
    let is_filled = |plan: &Plan| plan.tile.rows() < 2 * rows.max(16);
    let suited = || plans(problem, pass, limits, tensor_cores).filter(is_filled);
    // A second cube on the multiprocessor computes while the first waits.
    let leaves_room = |plan: &Plan| {
        let bytes = Config::new(problem, pass, plan, limits).shared_bytes();
        !tensor_cores
            || plan.tile.planes == suited().next().map_or(0, |first| first.tile.planes)
                && 2 * bytes <= limits.shared_bytes
    };
    let mut plan = suited().find(leaves_room).or_else(|| suited().next())?;

    let cubes = batch * heads * rows.div_ceil(plan.tile.rows());
    let wanted = 8 * limits.multiprocessors / (cubes * plan.tile.planes);
    let splits = wanted.min(keys / (SPLIT_TILES * plan.tile.columns)).max(1);
    // Few queries take the second launch whatever the keys, so a growing cache compiles nothing.
    let is_split = pass == Pass::Output && (queries <= 16 || splits > 3);
    plan.splits = is_split.then_some(splits);
    Some(plan)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attention::{MOST_DEPTH, Scoring};

    fn problem(dtype: cubecl::ir::ElemType, [queries, keys, depth]: [usize; 3]) -> Problem {
        let scoring = Scoring {
            changes: Vec::new(),
            is_causal: false,
            unseeing: 0.0.into(),
        };
        let [queries, keys] = [queries, keys].map(|len| [2, 16, len, depth]);
        Problem::new(dtype, [&queries, &keys, &keys], scoring).unwrap()
    }

    #[test]
    fn every_head_has_a_plan_on_tensor_cores() {
        let consumers = Limits {
            shared_bytes: 99 << 10,
            ..Limits::H100
        };
        for (limits, dtype) in [(consumers, dtype::BF16), (Limits::H100, dtype::F32)] {
            for depth in 1..=MOST_DEPTH + 1 {
                for pass in [Pass::Output, Pass::Queries, Pass::Keys] {
                    let plan = plan(&problem(dtype, [1000, 1000, depth]), pass, &limits, true);
                    assert_eq!(
                        plan.map(|plan| plan.tensor_cores),
                        (depth <= MOST_DEPTH).then_some(true)
                    );
                }
            }
        }
    }

    #[test]
    fn a_growing_cache_changes_only_the_number_of_splits() {
        let of = |keys| {
            plan(
                &problem(dtype::BF16, [1, keys, 128]),
                Pass::Output,
                &Limits::H100,
                true,
            )
        };
        let [short, long] = [1, 100_000].map(|keys| of(keys).unwrap());
        assert_eq!(
            (short.tile, short.splits, long.splits),
            (long.tile, Some(1), Some(33))
        );
    }
}

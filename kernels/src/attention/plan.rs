//! Chooses the tile of a pass.

use std::fmt;

use cubecl::ir::ElemType;

use super::Problem;
#[cfg(not(cubecl_0_11))]
use super::hopper;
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

/// What multiplies.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cores {
    Plain,
    /// They round f32 to TF32.
    Mma,
    /// For 16 bits, and scores that are only scaled and masked.
    #[cfg(not(cubecl_0_11))]
    Wgmma,
}

impl Cores {
    pub fn is_wgmma(self) -> bool {
        !matches!(self, Self::Plain | Self::Mma)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Plan {
    pub tile: Tile,
    pub cores: Cores,
    /// The cubes that share the keys of an output, and whose sums a second launch merges.
    pub splits: Option<usize>,
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.cores {
            Cores::Plain => "in f32 registers",
            Cores::Mma => "mma",
            #[cfg(not(cubecl_0_11))]
            Cores::Wgmma => "wgmma",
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
/// The most queries of a step of decoding.
pub(super) const FEW_QUERIES: usize = 16;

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
    pub dtype: ElemType,
    pub tensor_cores: bool,
    pub wgmma: bool,
    pub asynchronous: bool,
    /// The elements in 16 bytes of shared memory.
    pub chunk: usize,
    /// The problem's, rounded up to whole blocks of 32, or for `wgmma` both to the same panels.
    pub depths: [usize; 2],
}

impl Config {
    pub fn new(problem: &Problem, pass: Pass, plan: &Plan, limits: &Limits) -> Self {
        let (tensor_cores, wgmma) = (plan.has_tensor_cores(), plan.cores.is_wgmma());
        let as_stored = tensor_cores || problem.dtype == dtype::F32;
        Self {
            pass,
            tile: plan.tile,
            dtype: problem.dtype,
            tensor_cores,
            wgmma,
            asynchronous: as_stored && limits.asynchronous_copies,
            chunk: if as_stored {
                16 / problem.dtype.size()
            } else {
                4
            },
            depths: match plan.cores {
                #[cfg(not(cubecl_0_11))]
                Cores::Wgmma => [hopper::depth(problem); 2],
                _ => problem.depths.map(|depth| depth.next_multiple_of(32)),
            },
        }
    }

    /// The types of the operands, of shared memory, and of what tensor cores multiply.
    pub fn types(&self) -> [StorageType; 3] {
        crate::gemm::tile::types(self.dtype, self.tensor_cores)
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
    pub fn has_tensor_cores(&self) -> bool {
        self.cores != Cores::Plain
    }

    /// Whether it beats the products and the softmax apart. Those stream the keys and the values past a few queries.
    pub fn pays(&self, problem: &Problem) -> bool {
        self.has_tensor_cores() || problem.scores[2] >= FEW_QUERIES
    }

    /// Checks that the plan can run a `pass` of `problem` on a device with `limits`.
    pub fn check(&self, problem: &Problem, pass: Pass, limits: &Limits) -> Result<(), Error> {
        // Any plan may have to copy its operands first, in cubes of this size.
        limits.check_units(Limits::PORTABLE_UNITS)?;
        let Tile {
            planes,
            blocks,
            columns,
        } = self.tile;
        let config = Config::new(problem, pass, self, limits);
        let fits = TILES.contains(&[planes, blocks, columns])
            && config.shared_bytes() <= limits.shared_bytes;
        let suits = match self.cores {
            Cores::Plain => fits && blocks == 1,
            Cores::Mma => fits && limits.tensor_cores && columns >= 16,
            #[cfg(not(cubecl_0_11))]
            Cores::Wgmma => hopper::takes(problem, config, limits),
        };
        let buffers = problem.scoring.with_tensors().count() + problem.scoring.dropouts().count();
        ensure!(
            problem.has_kernel()
                && suits
                && self
                    .splits
                    .is_none_or(|splits| splits > 0 && pass == Pass::Output)
                && buffers + 8 <= limits.buffers,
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
    cores: Cores,
) -> impl Iterator<Item = Plan> {
    let tiles = match cores {
        #[cfg(not(cubecl_0_11))]
        Cores::Wgmma => hopper::tiles(pass, hopper::depth(problem)),
        _ => &TILES,
    };
    let plan = move |&[planes, blocks, columns]: &[usize; 3]| Plan {
        tile: Tile {
            planes,
            blocks,
            columns,
        },
        cores,
        splits: None,
    };
    tiles.iter().map(plan).filter(move |plan| {
        (cores.is_wgmma() || Config::new(problem, pass, plan, limits).registers() <= REGISTERS)
            && plan.check(problem, pass, limits).is_ok()
    })
}

/// The plan for a `pass`, unless the device has no room for one. Without `tf32`, f32 stays in full f32.
pub fn plan(problem: &Problem, pass: Pass, limits: &Limits, tf32: bool) -> Option<Plan> {
    let tensor_cores = limits.tensor_cores && (tf32 || problem.dtype != dtype::F32);
    #[cfg(not(cubecl_0_11))]
    if let Some(plan) = hopper::plan(problem, pass, limits) {
        return Some(plan);
    }
    let cores = if tensor_cores {
        Cores::Mma
    } else {
        Cores::Plain
    };
    let ([_, _, queries, keys], [rows, _]) = (problem.scores, problem.sides(pass));
    let is_filled = |plan: &Plan| plan.tile.rows() < 2 * rows.max(16);
    let suited = || plans(problem, pass, limits, cores).filter(is_filled);
    // A second cube on the multiprocessor computes while the first waits.
    let leaves_room = |plan: &Plan| {
        let bytes = Config::new(problem, pass, plan, limits).shared_bytes();
        !tensor_cores
            || plan.tile.planes == suited().next().map_or(0, |first| first.tile.planes)
                && 2 * bytes <= limits.shared_bytes
    };
    let mut plan = suited().find(leaves_room).or_else(|| suited().next())?;

    let cubes = problem.row_tiles(pass, plan.tile.rows());
    let wanted = 8 * limits.multiprocessors / (cubes * plan.tile.planes);
    let splits = wanted.min(keys / (SPLIT_TILES * plan.tile.columns)).max(1);
    // Few queries take the second launch whatever the keys, so a growing cache compiles nothing.
    let is_split = pass == Pass::Output && (queries <= FEW_QUERIES || splits > 3);
    plan.splits = is_split.then_some(splits);
    Some(plan)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::attention::{MOST_DEPTH, Scoring};

    fn problem(dtype: ElemType, [queries, keys, depth]: [usize; 3]) -> Problem {
        let scoring = Scoring {
            changes: Vec::new(),
            is_causal: false,
            unseeing: 0.0.into(),
            thinning: None,
        };
        let [queries, keys] = [queries, keys].map(|len| [2, 16, len, depth]);
        Problem::new(dtype, [&queries, &keys, &keys], scoring).unwrap()
    }

    #[test]
    fn every_head_has_a_plan_on_tensor_cores() {
        let consumers = Limits {
            shared_bytes: 99 << 10,
            tma: false,
            ..Limits::H100
        };
        for (limits, dtype) in [
            (consumers, dtype::BF16),
            (Limits::H100, dtype::BF16),
            (Limits::H100, dtype::F32),
        ] {
            for depth in 1..=MOST_DEPTH + 1 {
                for pass in [Pass::Output, Pass::Queries, Pass::Keys] {
                    let plan = plan(&problem(dtype, [1000, 1000, depth]), pass, &limits, true);
                    assert_eq!(
                        plan.map(|plan| plan.has_tensor_cores()),
                        (depth <= MOST_DEPTH).then_some(true)
                    );
                }
            }
        }
    }

    #[test]
    fn a_growing_cache_changes_only_the_number_of_splits() {
        for (tma, splits) in [(false, 33), (true, 4)] {
            let limits = Limits {
                tma,
                ..Limits::H100
            };
            let of = |keys| {
                plan(
                    &problem(dtype::BF16, [1, keys, 128]),
                    Pass::Output,
                    &limits,
                    true,
                )
            };
            let [short, long] = [1, 100_000].map(|keys| of(keys).unwrap());
            assert_eq!(
                (short.tile, short.splits, long.splits),
                (long.tile, Some(1), Some(splits))
            );
        }
    }
}

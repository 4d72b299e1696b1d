//! Chooses the kernel for a convolution.

use std::fmt;

use super::Problem;
use crate::{Error, Limits, dtype, error::ensure};

/// How a convolution is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Plan {
    /// Plain loops in f32.
    Direct {
        /// The filters that a unit owns.
        filters: usize,
        /// The output positions that a unit owns.
        pixels: usize,
    },
    /// An implicit matrix product on tensor cores, which rounds f32 operands to TF32.
    Gemm(Tile),
}

/// The share of the matrix product that a cube, and each of its planes, owns.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    /// The output positions of a cube.
    pub pixels: usize,
    /// The filters of a cube.
    pub filters: usize,
    /// The output positions of a plane.
    pub plane_pixels: usize,
    /// The filters of a plane.
    pub plane_filters: usize,
    /// The depth of a stage, in chunks of 16 bytes.
    pub slab: usize,
}

impl Tile {
    /// The tiles that plans choose from.
    pub const CHOICES: [Self; 4] = [USUAL, LARGE, SMALL, NARROW];

    const fn new(cube: [usize; 2], plane: [usize; 2], slab: usize) -> Self {
        Self {
            pixels: cube[0],
            filters: cube[1],
            plane_pixels: plane[0],
            plane_filters: plane[1],
            slab,
        }
    }

    pub(super) fn units(&self) -> usize {
        32 * (self.pixels / self.plane_pixels) * (self.filters / self.plane_filters)
    }

    pub(super) fn stage_chunks(&self) -> usize {
        (self.pixels + self.filters) * self.slab
    }

    fn is_valid(&self, limits: &Limits) -> bool {
        let sides = [
            (self.pixels, self.plane_pixels),
            (self.filters, self.plane_filters),
        ];
        let nests = |(cube, plane): (usize, usize)| {
            cube.is_power_of_two() && plane.is_power_of_two() && (16..=cube).contains(&plane)
        };
        [2, 4, 8].contains(&self.slab)
            && sides.into_iter().all(nests)
            && self.units() <= limits.units.min(self.slab * self.pixels.min(self.filters))
            && 2 * 16 * self.stage_chunks() <= limits.shared_bytes
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Direct { .. } => "direct",
            Self::Gemm(_) => "implicit GEMM",
        })
    }
}

/// Below this many products a convolution costs a launch whatever runs it, so it keeps full f32.
const TENSOR_CORE_PRODUCTS: usize = 1 << 22;
/// Below this depth, padding the channels to whole chunks costs more than tensor cores gain.
const TENSOR_CORE_DEPTH: usize = 16;

// Times on an H100 in f16, beside `USUAL`'s.
/// Within 12% of the fastest of twelve tiles on the layers of ResNet-18.
const USUAL: Tile = Tile::new([128, 64], [32, 32], 8);
/// 399 µs against 448 for 256 filters of 3×3 on [16, 256, 64, 64].
const LARGE: Tile = Tile::new([128, 128], [64, 32], 4);
/// For few positions, where more cubes fill more of the device.
const SMALL: Tile = Tile::new([64, 64], [32, 32], 8);
/// For few filters.
const NARROW: Tile = Tile::new([128, 32], [32, 32], 8);

/// The plan for `problem` on a device with `limits`. Without `tf32`, f32 stays in full f32.
pub fn plan(problem: &Problem, limits: &Limits, tf32: bool) -> Plan {
    let filters = problem.filters();
    if problem.suits_tensor_cores(limits)
        && (tf32 || problem.dtype != dtype::F32)
        && problem.products() >= TENSOR_CORE_PRODUCTS
        && problem.depth() >= TENSOR_CORE_DEPTH
    {
        let cubes =
            |tile: Tile| problem.pixels().div_ceil(tile.pixels) * filters.div_ceil(tile.filters);
        let fills = |tile: Tile, times: usize| cubes(tile) >= times * limits.multiprocessors;
        return Plan::Gemm(match filters {
            ..=32 => NARROW,
            _ if filters.is_multiple_of(LARGE.filters) && fills(LARGE, 4) => LARGE,
            _ if fills(USUAL, 1) => USUAL,
            _ => SMALL,
        });
    }
    let mut sizes = [8, 4, 2, 1].into_iter();
    let vector = sizes.find(|&vector| problem.takes_filters(vector, limits));
    Plan::Direct {
        filters: vector.expect("a single filter suits any shape"),
        pixels: 4,
    }
}

impl Problem {
    fn suits_tensor_cores(&self, limits: &Limits) -> bool {
        limits.tensor_cores && self.options.groups == 1
    }

    /// Whether each filter reads one channel, which no other reads.
    pub fn is_depthwise(&self) -> bool {
        self.weight[1] == 1 && self.options.groups == self.filters()
    }

    /// Whether a unit of the direct kernel can own `vector` filters.
    fn takes_filters(&self, vector: usize, limits: &Limits) -> bool {
        let side_by_side = match self.is_depthwise() {
            true => self.filters(),
            false => self.filters() / self.options.groups,
        };
        vector.is_power_of_two()
            && vector <= limits.widest_vector(self.dtype)
            && side_by_side.is_multiple_of(vector)
    }
}

impl Plan {
    /// Checks that the plan can run `problem` on a device with `limits`.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        match *self {
            Self::Direct { filters, pixels } => ensure!(
                pixels > 0 && problem.takes_filters(filters, limits),
                Plan,
                "a unit cannot own {filters} filters at {pixels} positions"
            ),
            Self::Gemm(tile) => {
                ensure!(
                    problem.suits_tensor_cores(limits),
                    Plan,
                    "it needs tensor cores and a single group"
                );
                ensure!(tile.is_valid(limits), Plan, "{tile:?} cannot be laid out");
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::conv2d::Options;

    fn planned(input: [usize; 4], weight: [usize; 4], tf32: bool) -> Plan {
        let options = Options {
            stride: [1, 1],
            padding: [1, 1],
            dilation: [1, 1],
            groups: input[1] / weight[1],
        };
        let problem = Problem::new(dtype::F32, input, weight, options).unwrap();
        let plan = plan(&problem, &Limits::H100, tf32);
        plan.check(&problem, &Limits::H100).unwrap();
        plan
    }

    #[test]
    fn dense_convolutions_take_tensor_cores() {
        for (images, filters) in [(1, 64), (64, 24), (64, 256)] {
            let plan = planned([images, 64, 14, 14], [filters, 64, 3, 3], true);
            assert!(matches!(plan, Plan::Gemm(_)), "{plan:?}");
        }
    }

    #[test]
    fn tiny_grouped_and_full_precision_convolutions_do_not() {
        for plan in [
            planned([2, 2, 10, 10], [5, 2, 3, 3], true),
            planned([64, 64, 14, 14], [64, 8, 3, 3], true),
            planned([64, 64, 14, 14], [64, 64, 3, 3], false),
        ] {
            assert!(matches!(plan, Plan::Direct { .. }), "{plan:?}");
        }
    }
}

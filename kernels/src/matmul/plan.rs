//! Chooses the kernel of a product.

use std::fmt;

use super::{Problem, product::Product, streamed::IN_FLIGHT, tiles};
use crate::gemm::mainloop::wgmma::WgmmaConfig;
use crate::{
    Error, Limits,
    collective::check_team,
    dtype,
    error::ensure,
    gemm::{Tile, TileConfig},
};

/// How a product is launched. A plan that is `turned` multiplies the transposes in the other order. It
/// has at most so many `splits` of the depth.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Plan {
    Streamed {
        stream: Stream,
        turned: bool,
        splits: usize,
    },
    /// Tensor cores round f32 operands to TF32.
    Tiled {
        tile: Tile,
        tensor_cores: bool,
        splits: usize,
    },
    /// The tile is a cube's rows and columns.
    Wgmma {
        tile: [usize; 2],
        turned: bool,
        splits: usize,
    },
}

/// The shape of the streamed kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stream {
    /// The rows of a team.
    pub rows: usize,
    pub vector: usize,
    /// Of a cube, and of a team.
    pub units: usize,
    pub lanes: usize,
}

/// Up to so many multiplications, a product takes the time of its launch. It then needs no copy of an
/// operand, and keeps all of f32's digits.
const TINY_PRODUCTS: usize = 1 << 20;
/// Matrices of so few elements would leave most of any tile empty.
const TINY_MATRIX: usize = 256;
/// The most rows of a team.
const TEAM_ROWS: usize = 4;
/// The most rows that are streamed on any device, and without tensor cores or with as little depth.
pub const STREAMED_ROWS: usize = 2;
const FEW_ROWS: usize = 8;
/// The units that keep a multiprocessor's loads in flight.
const BUSY_UNITS: usize = 768;

/// The plan for `problem` on a device with `limits`. Without `tf32`, f32 stays in full f32.
pub fn plan(problem: &Problem, limits: &Limits, tf32: bool) -> Plan {
    let product = problem.product(false);
    let [rows, columns, depth] = product.sizes();
    let tensor_cores =
        limits.multiplies_on_tensor_cores(problem.dtype) && (tf32 || problem.dtype != dtype::F32);
    let products = [columns, depth, product.batch()]
        .into_iter()
        .fold(rows, usize::saturating_mul);
    let is_tiny = rows * columns <= TINY_MATRIX || products <= TINY_PRODUCTS;
    let is_flat = rows.min(columns)
        <= if tensor_cores && depth > FEW_ROWS {
            STREAMED_ROWS
        } else {
            FEW_ROWS
        };
    if tensor_cores
        && limits.tma
        && !is_tiny
        && (!is_flat || super::hopper_plans::is_mapped(problem, &product))
        && let Some(&plan) = super::wgmma_plans(problem, limits).first()
    {
        return plan;
    }
    let tiled = (!is_tiny && !is_flat).then(|| tiles::tiled_plans(problem, limits, tensor_cores));
    let tiled = tiled.and_then(|plans| plans.first().copied());
    tiled.unwrap_or_else(|| streams(problem, limits)[0])
}

/// Streamed plans, the likely fastest first.
pub fn streams(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let [rows, columns, _] = problem.product(false).sizes();
    let turned = columns < rows && columns <= FEW_ROWS;
    let product = problem.product(turned);
    let across = product.is_across(1);
    let mut vectors = limits.vectors(limits.widest_vector(problem.dtype));
    let vector = vectors.find(|&vector| product.has_vectors(1, across, vector));
    let single = Stream {
        rows: product.sides[0].len.next_power_of_two().min(TEAM_ROWS),
        vector: vector.unwrap_or(1),
        units: Limits::PORTABLE_UNITS.min(limits.units),
        lanes: 1,
    };
    // The lanes that would fill the device, as far as each has loads to keep in flight.
    let cut = product.cut(single.tile(across), 1);
    let wanted = (limits.multiprocessors * BUSY_UNITS).div_ceil(cut.count());
    let most = cut.slabs.div_ceil(IN_FLIGHT);
    // Neighbouring units should read whole sectors.
    let sector = (64 / (single.vector * problem.dtype.size())).max(1);
    let plan = |units: usize, wanted: usize| {
        let lanes = match across {
            true => wanted.min(units / sector.min(cut.tiles[1].next_power_of_two())),
            false => wanted.max(limits.plane.max(sector)).min(units),
        };
        let lanes = lanes.clamp(1, most).next_power_of_two();
        Plan::Streamed {
            stream: Stream {
                units,
                lanes,
                ..single
            },
            turned,
            // A second launch pays only for a deep split.
            splits: (wanted / lanes / 2).min(most / lanes / 8).max(1),
        }
    };
    // On an H200, the columns of a single row are read fastest by the largest cubes.
    let units = match across && wanted.min(most) > single.units / sector {
        true => [1024, 512, 256],
        false => [256, 512, 1024],
    };
    let wishes = [wanted, wanted / 2, wanted / 4, 2 * wanted].into_iter();
    let plans = wishes.flat_map(|wanted| units.map(|units| plan(units.min(limits.units), wanted)));
    let mut plans = Vec::from_iter(plans);
    plans.retain(|plan| plan.check(problem, limits).is_ok());
    // Any device has room for this one.
    let stream = Stream {
        rows: 1,
        vector: 1,
        ..single
    };
    plans.push(Plan::Streamed {
        stream,
        turned,
        splits: 1,
    });
    plans
}

impl Plan {
    /// Checks that the plan suits the problem and the device.
    pub fn check(&self, problem: &Problem, limits: &Limits) -> Result<(), Error> {
        let product = problem.product(self.is_turned());
        let across = self.across(problem, &product);
        let (suits, splits) = match *self {
            Self::Streamed { stream, splits, .. } => {
                check_team(limits, stream.units, stream.lanes)?;
                let totals = stream.rows * stream.units * stream.vector * dtype::F32.size();
                let suits = stream.rows > 0
                    && limits
                        .vectors(limits.widest_vector(problem.dtype))
                        .any(|vector| vector == stream.vector)
                    && product.has_vectors(1, across[1], stream.vector)
                    && 2 * totals <= limits.shared_bytes;
                (suits, splits)
            }
            Self::Tiled { tile, splits, .. } => (
                !tile.tma && self.tiled(problem, across, limits).is_valid(limits),
                splits,
            ),
            Self::Wgmma { splits, .. } => {
                let config = self.wgmma(
                    problem,
                    across,
                    self.splits(problem, &product, limits),
                    limits,
                );
                (config.is_some() && product.fits_maps(), splits)
            }
        };
        ensure!(
            suits && splits > 0,
            Plan,
            "{self:?} does not suit this product or device"
        );
        Ok(())
    }

    /// Whether it rounds f32 operands to TF32.
    pub fn uses_tensor_cores(&self) -> bool {
        !matches!(
            self,
            Self::Streamed { .. }
                | Self::Tiled {
                    tensor_cores: false,
                    ..
                }
        )
    }

    /// Its number of splits.
    pub fn splits_mut(&mut self) -> &mut usize {
        match self {
            Self::Streamed { splits, .. } | Self::Tiled { splits, .. } => splits,
            Self::Wgmma { splits, .. } => splits,
        }
    }

    pub(super) fn is_turned(&self) -> bool {
        match *self {
            Self::Streamed { turned, .. } => turned,
            Self::Tiled { .. } => false,
            Self::Wgmma { turned, .. } => turned,
        }
    }

    /// For each operand of the kernel, whether it is read across the depth.
    pub(super) fn across(&self, problem: &Problem, product: &Product) -> [bool; 2] {
        let [left, right] = [0, 1].map(|side| product.is_across(side));
        match self {
            Self::Wgmma { tile, .. } => {
                [left && tile[0] >= 64, right && problem.dtype != dtype::F32]
            }
            _ => [left, right],
        }
    }

    /// The vector that an operand must be copied into lines of, unless the kernel reads it as it lies.
    pub(super) fn needs_copy(
        &self,
        problem: &Problem,
        product: &Product,
        across: [bool; 2],
        side: usize,
        limits: &Limits,
    ) -> Option<usize> {
        match self {
            Self::Streamed { .. } => None,
            Self::Tiled { .. } => Some(self.tiled(problem, across, limits).piece)
                .filter(|&piece| !product.has_vectors(side, across[side], piece)),
            Self::Wgmma { .. } => Some(16 / problem.dtype.size())
                .filter(|&chunk| !product.has_map(side, across[side], chunk)),
        }
    }

    /// The splits that are not empty.
    pub(super) fn splits(&self, problem: &Problem, product: &Product, limits: &Limits) -> usize {
        let (depth, splits) = match *self {
            Self::Streamed { stream, splits, .. } => (stream.tile(product.is_across(1))[2], splits),
            Self::Tiled { splits, .. } => (self.tiled(problem, [false; 2], limits).depth(), splits),
            Self::Wgmma { splits, .. } => (WgmmaConfig::depth_of(problem.dtype), splits),
        };
        product.cut([1, 1, depth], splits.max(1)).splits
    }

    pub(super) fn tiled(
        &self,
        problem: &Problem,
        across: [bool; 2],
        limits: &Limits,
    ) -> TileConfig {
        let Self::Tiled {
            tile, tensor_cores, ..
        } = *self
        else {
            unreachable!("only a tiled plan is asked")
        };
        TileConfig::new(problem.dtype, across, limits, tile, tensor_cores).trading()
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, splits) = match *self {
            Self::Streamed { splits, .. } => ("streamed", splits),
            Self::Tiled {
                tensor_cores: true,
                splits,
                ..
            } => ("mma", splits),
            Self::Tiled { splits, .. } => ("tiles in registers", splits),
            Self::Wgmma { splits, .. } => ("wgmma", splits),
        };
        write!(f, "{name}{}", if splits > 1 { ", split" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use cubecl::ir::ElemType;

    use super::*;
    use crate::{Layout, gemm::Fused, matmul::Operand};

    /// Rows, depth and columns, in row-major matrices.
    fn problem(dtype: ElemType, [rows, depth, columns]: [usize; 3]) -> Problem {
        let operand = |shape: [usize; 2]| Operand::plain(Layout::row_major(dtype, &shape));
        let operands = [[rows, depth], [depth, columns]].map(operand);
        Problem::new(operands, Fused::nothing(dtype)).unwrap()
    }

    #[test]
    fn each_device_and_precision_has_its_loop() {
        let name =
            |dtype, sizes, limits, tf32| plan(&problem(dtype, sizes), &limits, tf32).to_string();
        let ampere = Limits {
            tma: false,
            ..Limits::H100
        };
        assert_eq!(name(dtype::BF16, [4096; 3], Limits::H100, false), "wgmma");
        assert_eq!(name(dtype::F32, [4096; 3], ampere, true), "mma");
        assert_eq!(
            name(dtype::F32, [4096; 3], Limits::H100, false),
            "tiles in registers"
        );
        assert_eq!(name(dtype::F32, [64; 3], Limits::H100, true), "streamed");
        // A rotary encoding's, which an H100 streams in a quarter of the time.
        assert_eq!(
            name(dtype::F32, [1 << 21, 2, 4], Limits::H100, true),
            "streamed"
        );
        assert_eq!(
            name(dtype::F16, [1, 4096, 4096], Limits::H100, true),
            "streamed"
        );
        assert_eq!(
            name(dtype::F16, [128, 65536, 128], Limits::H100, true),
            "wgmma, split"
        );
    }

    #[test]
    fn every_plan_fits_its_device_and_keeps_its_splits_small() {
        let shaders = Limits {
            shared_bytes: 16 << 10,
            vector: 4,
            tensor_cores: false,
            cooperative_matrices: false,
            asynchronous_copies: false,
            tma: false,
            ..Limits::H100
        };
        let devices = Limits::with_any_units().map(|Limits { plane, units, .. }| Limits {
            plane,
            units,
            ..shaders
        });
        let lens = [1, 3, 16, 100, 768, 50257];
        let vulkan = Limits {
            shared_bytes: 48 << 10,
            cooperative_matrices: true,
            ..shaders
        };
        assert_eq!(
            plan(&problem(dtype::F16, [768; 3]), &vulkan, true).to_string()[..3],
            *"mma"
        );
        for limits in devices.chain([vulkan, Limits::H100]) {
            for at in 0..lens.len().pow(3) {
                let sizes = [1, 6, 36].map(|step| lens[at / step % 6]);
                let problem = problem(dtype::F16, sizes);
                let plan = plan(&problem, &limits, true);
                plan.check(&problem, &limits).unwrap();
                let splits = plan.splits(&problem, &problem.product(plan.is_turned()), &limits);
                assert!(
                    splits == 1 || splits * sizes[0] * sizes[2] <= 1 << 25,
                    "{sizes:?}: {plan:?}"
                );
            }
        }
    }
}

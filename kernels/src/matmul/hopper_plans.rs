//! The plans for Hopper, and the estimate that chooses among them. Times are in cycles.

use super::{
    Plan, Problem,
    product::Product,
    tiles::{MOST_SPLITS, cheapest_first, finishing},
};
use crate::{
    Limits, dtype,
    gemm::{
        load::maps::MOST_BATCH_AXES,
        mainloop::wgmma::{TILES, WgmmaConfig},
    },
};

/// From this size on, `wgmma` takes even a few rows. On an H200 it is the faster at 86 MiB, and not at 32.
const MAPPED_BYTES: usize = 48 << 20;

// These are fitted to the linear layers of GPT-2, ViT-B and Llama-7B on an H200.
/// What of the launch that adds the splits Hopper hides, and the least time in which the host makes two.
const OVERLAP: f64 = 3000.0;
const TWO_LAUNCHES: f64 = 20000.0;
/// Decides between equal estimates. Each group reads a stage's columns, so 64×128 beats 128×64 by up to a tenth.
const EACH_GROUP: f64 = 0.01;
/// The elements that a copy moves in a cycle, for f32.
const COPIED: f64 = 200.0;
/// The bytes that all multiprocessors can read from memory in a cycle.
const READ: f64 = 1900.0;

/// Whether the accelerator reads the larger operand faster than units do, and needs no copy for that.
pub(super) fn is_mapped(problem: &Problem, product: &Product) -> bool {
    let ([rows, columns, _], size) = (product.sizes(), problem.dtype.size());
    let larger = usize::from(rows <= columns);
    problem.dtype != dtype::F32
        && product.elements(larger) * size >= MAPPED_BYTES
        && product.has_map(larger, product.is_across(larger), 16 / size)
}

/// Every plan for Hopper that the device can run, the likely fastest first.
pub fn wgmma_plans(problem: &Problem, limits: &Limits) -> Vec<Plan> {
    let (mut plans, depth) = (Vec::new(), WgmmaConfig::depth_of(problem.dtype));
    for turned in [false, true] {
        let product = problem.product(turned);
        let reading =
            ((product.elements(0) + product.elements(1)) * problem.dtype.size()) as f64 / READ;
        let is_filled = |tile: &[usize; 2]| tile[0] >= 64 || tile[0] >= product.sides[0].len;
        for tile in TILES
            .into_iter()
            .filter(|tile| is_filled(tile) && product.fits_maps())
        {
            let cut = |splits| product.cut([tile[0], tile[1], depth], splits);
            for splits in cut(1).even_splits(MOST_SPLITS, limits) {
                let (cut, plan) = (
                    cut(splits),
                    Plan::Wgmma {
                        tile,
                        turned,
                        splits,
                    },
                );
                let across = plan.across(problem, &product);
                let Some(config) = plan.wgmma(problem, across, cut.splits, limits) else {
                    continue;
                };
                let is_copied = |&side: &usize| {
                    plan.needs_copy(problem, &product, across, side, limits)
                        .is_some()
                };
                let copied: usize = (0..2)
                    .filter(is_copied)
                    .map(|side| product.elements(side))
                    .sum();
                let instructions =
                    problem.fused.expression.instructions() * usize::from(cut.splits == 1);
                let working = config.time(cut, instructions, limits);
                let time = working.max(0.95 * reading + 0.05 * working)
                    + finishing(&product, cut)
                    + (copied * problem.dtype.size() / dtype::F32.size()) as f64 / COPIED;
                let time = match cut.splits {
                    1 => time,
                    _ => (time - OVERLAP).max(time.min(TWO_LAUNCHES)),
                };
                plans.push((time + EACH_GROUP * config.groups() as f64, plan));
            }
        }
    }
    cheapest_first(plans)
}

impl Plan {
    pub(super) fn wgmma(
        &self,
        problem: &Problem,
        across: [bool; 2],
        splits: usize,
        limits: &Limits,
    ) -> Option<WgmmaConfig> {
        let Self::Wgmma { tile, turned, .. } = *self else {
            return None;
        };
        let config = WgmmaConfig {
            tile,
            dtype: problem.dtype,
            across,
            handed: if splits > 1 {
                dtype::F32
            } else {
                problem.dtype
            },
            turned,
            stages: 0,
        };
        config.fitted(limits)
    }
}

impl Product {
    /// The elements that an operand has of its own.
    pub fn elements(&self, operand: usize) -> usize {
        let moving = self
            .matrices
            .iter()
            .filter(|axis| axis.strides[operand] != 0);
        moving.fold(self.sides[operand].len * self.depth.len, |all, axis| {
            all * axis.len
        })
    }

    /// Whether the tensor memory accelerator can read an operand, whose chunks have so many elements.
    pub fn has_map(&self, operand: usize, across: bool, chunk: usize) -> bool {
        let axes = self.axes(operand, across);
        self.has_lines(operand, across, chunk)
            && (axes[1].0 == 1 || axes[1].1 != 0)
            && axes.iter().all(|axis| axis.1.cast_signed() >= 0)
    }

    /// Whether its maps can describe the axes.
    pub fn fits_maps(&self) -> bool {
        let lens = self.sizes().into_iter().chain([self.batch()]);
        self.matrices.len() <= MOST_BATCH_AXES && lens.max() < Some(Limits::NARROW_ELEMENTS / 2)
    }
}

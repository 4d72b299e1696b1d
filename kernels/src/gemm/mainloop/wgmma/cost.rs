//! The tiles of the `wgmma` loop, and an estimate of their time in cycles.
//!
//! It is fitted to the linear layers of GPT-2, ViT-B and Llama-7B on an H200.

use super::{WgmmaConfig, tile::GROUP_ROWS};
use crate::{Limits, gemm::schedule::Cut};

/// Widths of 160 and 192 fill an H100's 132 multiprocessors where a model is 768 wide.
pub(crate) const TILES: [[usize; 2]; 11] = [
    [128, 256],
    [192, 192],
    [128, 192],
    [128, 160],
    [128, 128],
    [128, 64],
    [64, 256],
    [64, 128],
    [64, 64],
    [16, 128],
    [16, 64],
];

/// What a line of a stage adds to its multiplications, and how long it takes where those are few.
const LINE_BESIDE: f64 = 0.35;
const LINE_ALONE: f64 = 2.4;
/// The least time of a slab.
const SLAB: f64 = 250.0;
/// How much faster a multiprocessor is when the others idle, and leave it their power and bandwidth.
const IDLE_GAIN: f64 = 0.3;
/// Where tiles share both operands, the cache is what they wait for. A multiprocessor that has it alone takes this
/// part of the time for a line.
const OWN_LIMIT: f64 = 0.6;
/// For each sum, to hand it over.
const HANDOVER: f64 = 0.02;
/// The instructions that store a sum, beside the epilogue's.
const STORE: f64 = 4.0;
/// Where it gains little, a turned plan would only be one more kernel to compile.
const TURNED: f64 = 1.015;

impl Cut {
    /// The tiles of the busiest multiprocessor.
    pub fn turns(&self, limits: &Limits) -> usize {
        self.count().div_ceil(limits.multiprocessors)
    }

    /// The part of their time that a slab's multiplications and its loads take, since some multiprocessors idle.
    pub fn easing(&self, limits: &Limits) -> [f64; 2] {
        let idle = 1.0 - self.count() as f64 / (self.turns(limits) * limits.multiprocessors) as f64;
        let eased = 1.0 - IDLE_GAIN * idle;
        match self.tiles.iter().all(|&tiles| tiles > 1) {
            true => [eased, (1.0 - idle).max(OWN_LIMIT)],
            false => [eased; 2],
        }
    }
}

impl WgmmaConfig {
    /// The lines of the cache that a slab of one operand reads. A panel that begins within one reads two.
    pub fn lines(&self, side: usize) -> f64 {
        let straddles = self.across[side] && !self.tile[side].is_multiple_of(self.depth());
        (self.side(side).panels * self.side(side).lines * (1 + usize::from(straddles))) as f64
    }

    /// The time of the busiest multiprocessor, with an epilogue of so many `instructions`.
    pub fn time(&self, cut: Cut, instructions: usize, limits: &Limits) -> f64 {
        let [rows, columns] = self.tile;
        let (turns, [eased, loading]) = (cut.turns(limits), cut.easing(limits));
        let sums = (rows.max(GROUP_ROWS) * columns) as f64;
        let lines = self.lines(0) + self.lines(1);
        let slab = ((sums / 32.0 + LINE_BESIDE * lines).max(SLAB) * eased)
            .max(LINE_ALONE * lines * loading);
        let multiplying = cut.share() as f64 * slab + HANDOVER * sums;

        // A plane of 32 units issues in about every other cycle.
        let issued = 16.0 * self.storers() as f64;
        let storing = (rows * columns) as f64 * (STORE + instructions as f64) / issued;
        let waiting = storing * (self.rounds() - 1) as f64 / self.rounds() as f64;
        let time = turns as f64 * (multiplying + waiting).max(storing) + storing;
        if self.turned { time * TURNED } else { time }
    }
}

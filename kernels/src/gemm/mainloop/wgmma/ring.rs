//! The stages, which the producer and the multiplying planes go round in step.

use super::{LINE, WgmmaConfig};
use crate::{
    compat::*,
    cuda::hopper::{arrive, arrive_and_expect, init_barrier, wait},
    gemm::tile::PLANE,
};

/// Where a ring lies in the cube's shared memory, in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct RingShape {
    pub start: usize,
    pub stages: usize,
    pub stage_bytes: usize,
    /// Each stage has 16 bytes from here on.
    pub barriers_start: usize,
    /// The planes that read each stage.
    pub planes: usize,
}

/// A stage, and the barrier for its copies.
#[derive(CubeType)]
pub(crate) struct Stage {
    pub address: u32,
    /// It opens when the stage is full. The next one opens when it is free.
    pub full: u32,
}

#[cube]
impl Stage {
    /// Tells the producer that this plane has done with it.
    pub fn release(&self) {
        if UNIT_POS.is_multiple_of(PLANE as u32) {
            arrive(self.full + 8);
        }
    }

    /// The address of a `panel` of one `side`.
    pub fn panel(
        &self,
        #[comptime] side: usize,
        #[comptime] panel: usize,
        #[comptime] config: WgmmaConfig,
    ) -> u32 {
        let side = comptime!(config.side(side));
        self.address + comptime!((side.start + panel * side.lines * LINE) as u32)
    }
}

/// One unit's position in the ring.
#[derive(CubeType)]
pub(crate) struct Ring {
    memory: u32,
    stage: u32,
    parity: u32,
    #[cube(comptime)]
    shape: RingShape,
}

#[cube]
impl Ring {
    /// A ring in the cube's shared `memory`. The cube must meet before it is used.
    pub fn new(memory: u32, #[comptime] shape: RingShape) -> Ring {
        #[allow(unused_mut, reason = "cubecl makes variables of its fields")]
        let mut ring = Ring {
            memory,
            stage: 0,
            parity: 0,
            shape,
        };
        if UNIT_POS < comptime!(shape.stages as u32) {
            let stage = ring.stage(UNIT_POS);
            init_barrier(stage.full, 1u32);
            init_barrier(stage.full + 8, comptime!(shape.planes as u32));
        }
        ring
    }

    /// The stage of this `number`.
    pub fn stage(&self, number: u32) -> Stage {
        let shape = comptime!(self.shape);
        Stage {
            address: self.memory
                + number * comptime!(shape.stage_bytes as u32)
                + comptime!(shape.start as u32),
            full: self.memory + number * 16 + comptime!(shape.barriers_start as u32),
        }
    }

    /// The number of the current stage.
    pub fn current(&self) -> u32 {
        self.stage
    }

    pub fn advance(&mut self) {
        self.stage += 1;
        if self.stage == comptime!(self.shape.stages as u32) {
            self.stage = 0;
            self.parity ^= 1;
        }
    }

    /// Waits until the stage is free, and moves on to the next.
    pub fn acquire(&mut self) -> Stage {
        let stage = self.stage(self.stage);
        wait(stage.full + 8, self.parity ^ 1);
        arrive_and_expect(stage.full, comptime!(self.shape.stage_bytes as u32));
        self.advance();
        stage
    }

    /// The current stage, once it is full.
    pub fn filled(&self) -> Stage {
        let stage = self.stage(self.stage);
        wait(stage.full, self.parity);
        stage
    }

    /// The same, after which it moves on to the next.
    #[cfg_attr(cubecl_0_11, allow(dead_code, reason = "attention alone calls it"))]
    pub fn take(&mut self) -> Stage {
        let stage = self.filled();
        self.advance();
        stage
    }
}

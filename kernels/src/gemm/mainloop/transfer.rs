//! Copies from an operand to shared memory, and the barrier that waits for them.

use cubecl::prelude::barrier::{Barrier, copy_async_checked};

use crate::compat::*;

/// One piece on its way from an operand to a stage.
#[derive(CubeType, Clone, Copy)]
pub(crate) struct Transfer {
    pub from: usize,
    /// If not, the piece is zeros, and `from` is not read.
    pub real: bool,
    pub to: usize,
}

#[cube]
impl Transfer {
    /// Copies the piece. If that is `asynchronous`, it lands by the next commit.
    pub fn start<E: Float, S: Float, N: Size>(
        &self,
        operand: &Global<Vector<E, N>>,
        stages: &mut SharedMemory<Vector<S, N>>,
        #[comptime] asynchronous: bool,
    ) {
        let assembles = checked_copies_assemble();
        if comptime!(asynchronous && assembles) {
            let (end, piece) = (self.from + usize::cast_from(self.real), N::value());
            copy_async_checked(
                &operand.slice(self.from, end).downcast(),
                &mut stages.slice_mut(self.to, self.to + 1),
                comptime!(piece as u32),
            );
        } else {
            self.store::<E, S, N>(stages, self.load::<E, N>(operand));
        }
    }

    /// Without a branch, a unit's loads are all in flight at once.
    pub fn load<E: Float, N: Size>(&self, operand: &Global<Vector<E, N>>) -> Vector<E, N> {
        operand[select(self.real, self.from, usize::cast_from(0u32))]
    }

    pub fn store<E: Float, S: Float, N: Size>(
        &self,
        stages: &mut SharedMemory<Vector<S, N>>,
        piece: Vector<E, N>,
    ) {
        stages[self.to] = select(
            self.real,
            Vector::<S, N>::cast_from(piece),
            Vector::new(S::from_int(0)),
        );
    }
}

/// The cube's barrier. Without asynchronous copies it is the plain one, and this holds none.
#[derive(CubeType)]
pub(crate) struct CubeBarrier {
    pub barrier: Sequence<Shared<Barrier>>,
}

#[cube]
impl CubeBarrier {
    pub fn new(#[comptime] asynchronous: bool) -> CubeBarrier {
        let mut barrier = Sequence::new();
        if asynchronous {
            barrier.push(Barrier::shared(CUBE_DIM, UNIT_POS == 0));
        }
        CubeBarrier { barrier }
    }

    /// If it is `due`, makes the barrier wait for this unit's copies so far.
    pub fn commit(&self, #[comptime] due: bool) {
        let count = self.barrier.len();
        if comptime!(due && count > 0) {
            self.barrier.index(0usize).commit_copy_async();
        }
    }

    pub fn arrive_and_wait(&self) {
        let count = self.barrier.len();
        if comptime!(count > 0) {
            self.barrier.index(0usize).arrive_and_wait();
        } else {
            sync_cube();
        }
    }
}

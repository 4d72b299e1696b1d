//! A cube's shared memory: its own rows, and the stages through which the columns pass.

use super::plan::Config;
use crate::{
    compat::*,
    gemm::mainloop::transfer::{CubeBarrier, Transfer},
};

/// Where the lines of an operand lie, in chunks.
#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub(super) struct Lines {
    batch_stride: usize,
    head_stride: usize,
    /// How many heads in a row share these lines.
    group: usize,
    stride: usize,
    len: usize,
    /// Of a line. Shared memory has zeros after them.
    chunks: usize,
}

/// One head of one item of the batch.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Matrix {
    pub batch: usize,
    pub head: usize,
}
copied_in_kernels!(MatrixExpand);

#[derive(CubeType)]
pub(super) struct Stages<S: Float, N: Size> {
    pub memory: SharedMemory<Vector<S, N>>,
    barrier: CubeBarrier,
    matrix: Matrix,
    #[cube(comptime)]
    config: Config,
}

#[cube]
impl<S: Float, N: Size> Stages<S, N> {
    pub fn new(matrix: Matrix, #[comptime] config: Config) -> Stages<S, N> {
        Stages::<S, N> {
            memory: aligned_shared_memory::<Vector<S, N>>(comptime!(config.all_chunks()), 16usize),
            barrier: CubeBarrier::new(config.asynchronous),
            matrix,
            config,
        }
    }

    /// Starts to copy `count` lines from the `first` on, of the first (0) or the second `operand`.
    fn copy<E: Float>(
        &mut self,
        source: &Global<Vector<E, N>>,
        lines: &Lines,
        first: usize,
        to: usize,
        #[comptime] count: usize,
        #[comptime] operand: usize,
    ) {
        let config = comptime!(self.config);
        let (chunks, units) = (
            comptime!(config.chunks(operand)),
            comptime!(config.tile.units()),
        );
        let head = self.matrix.head / lines.group;
        let origin = self.matrix.batch * lines.batch_stride + head * lines.head_stride;
        let turns = comptime!((count * chunks).div_ceil(units));
        let is_short = comptime!(turns <= 8);
        #[unroll(is_short)]
        for turn in 0..turns {
            let number = UNIT_POS as usize + turn * units;
            let (line, chunk) = (number / chunks, number % chunks);
            if comptime!((count * chunks).is_multiple_of(units)) || line < count {
                let transfer = Transfer {
                    from: origin + (first + line) * lines.stride + chunk,
                    real: first + line < lines.len && chunk < lines.chunks,
                    to: to + line * comptime!(config.pitch(operand)) + chunk,
                };
                transfer.start::<E, S, N>(source, &mut self.memory, config.asynchronous);
            }
        }
    }

    /// Starts to copy the cube's own rows of an `operand`, and gives their place.
    pub fn own<E: Float>(
        &mut self,
        source: &Global<Vector<E, N>>,
        lines: &Lines,
        first: usize,
        #[comptime] operand: usize,
    ) -> usize {
        let config = comptime!(self.config);
        let to = usize::cast_from(comptime!(
            (operand * config.tile.rows() * config.pitch(0)) as u32
        ));
        self.copy::<E>(
            source,
            lines,
            first,
            to,
            comptime!(config.tile.rows()),
            operand,
        );
        to
    }

    /// The places of a `tile` of both operands, once all units have it. It is one of those from `begin` to `end`,
    /// which they take in turn.
    #[allow(clippy::too_many_arguments)]
    pub fn next<E: Float>(
        &mut self,
        first: &Global<Vector<E, N>>,
        second: &Global<Vector<E, N>>,
        lines: &Sequence<Lines>,
        tile: usize,
        begin: usize,
        end: usize,
    ) -> (usize, usize) {
        let config = comptime!(self.config);
        let (own, size) = (comptime!(config.own()), comptime!(config.stage()));
        let mut stage = usize::cast_from(comptime!(own as u32));
        if comptime!(config.asynchronous) {
            if tile == begin {
                self.fill::<E>(first, second, lines, tile, tile % 2 * size + own);
            }
            self.meet();
            if tile + 1 < end {
                self.fill::<E>(first, second, lines, tile + 1, (tile + 1) % 2 * size + own);
            }
            stage += tile % 2 * size;
        } else {
            self.meet();
            self.fill::<E>(first, second, lines, tile, stage);
            self.meet();
        }
        (
            stage,
            stage + comptime!(config.tile.columns * config.pitch(0)),
        )
    }

    fn fill<E: Float>(
        &mut self,
        first: &Global<Vector<E, N>>,
        second: &Global<Vector<E, N>>,
        lines: &Sequence<Lines>,
        tile: usize,
        stage: usize,
    ) {
        let config = comptime!(self.config);
        let count = comptime!(config.tile.columns);
        let after = stage + comptime!(count * config.pitch(0));
        self.copy::<E>(
            first,
            lines.index(0usize),
            tile * count,
            stage,
            count,
            0usize,
        );
        self.copy::<E>(
            second,
            lines.index(1usize),
            tile * count,
            after,
            count,
            1usize,
        );
    }

    /// Waits for all units, and for all their copies. None may outlive the cube.
    pub fn meet(&self) {
        self.barrier.commit(true);
        self.barrier.arrive_and_wait();
    }
}

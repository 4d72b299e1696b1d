//! Writes large results past the caches. An ordinary store first reads its line from memory.
//!
//! A tile is computed in a block and then written, so reads and writes would take turns. The writing
//! therefore also asks for the operands of the next tile.

use std::ptr;

use smallvec::SmallVec;

use crate::{
    Tensor,
    prefetch::{Cache, LINE, prefetch},
    space::{Space, Tile},
    transfer::Strided,
};

/// The bytes of a result that its reader would not find in a cache anyway.
const LEAST: usize = 32 << 20;
/// The lines that are written between two requests for operands. With 1 or 2, the loop itself is the limit.
const BURST: usize = 8;

/// One thread's stores of this kind. Others see them once it is dropped.
pub(crate) struct Stream {
    ahead: SmallVec<[Lines; 4]>,
}

impl Stream {
    /// One for a large `result` at this `place` in `space`, whose tiles' rows are runs of several lines.
    pub fn of(result: &Tensor, space: &Space, place: usize) -> Option<Self> {
        let (size, across) = (result.dtype().size(), space.across());
        let pays = result.layout().elements() * size >= LEAST && across.tile * size >= 2 * LINE;
        (cfg!(target_arch = "x86_64") && across.strides[place] == 1 && pays).then(|| Self {
            ahead: SmallVec::new(),
        })
    }

    /// Has the next write ask for this `tile` of the `inputs`, which come first in `space`.
    pub fn expect(&mut self, inputs: &[Tensor], space: &Space, tile: &Tile) {
        let moving = (0..inputs.len()).filter(|&own| space.moves(own));
        self.ahead.clear();
        self.ahead.extend(moving.filter_map(|own| {
            let first = Strided {
                first: inputs[own].at(tile.offsets[own]),
                strides: space.strides(own),
            };
            Lines::of(first, inputs[own].dtype().size(), [tile.rows, tile.columns])
        }));
    }

    /// Copies a compact `block` to a `tile` of rows and columns, with elements of this `size`.
    ///
    /// # Safety
    /// The tile lies apart from the block, and nothing else uses it until the stream is dropped.
    pub unsafe fn write(&mut self, block: *const u8, to: Strided, size: usize, tile: [usize; 2]) {
        let [rows, columns] = match to.is_compact(tile) {
            true => [1, tile[0] * tile[1]],
            false => tile,
        };
        let (bytes, ahead) = (columns * size, &mut self.ahead[..]);
        let bursts = rows * bytes.div_ceil(BURST * LINE);
        (ahead.iter_mut()).for_each(|lines| lines.per_burst = lines.left.div_ceil(bursts));
        for row in 0..rows {
            // SAFETY: the row lies within both.
            unsafe {
                let from = block.add(row * bytes);
                let to = to.first.offset((row * size) as isize * to.strides[0]);
                let head = to.align_offset(LINE).min(bytes);
                let end = bytes - (bytes - head) % LINE;
                for first in (head..end).step_by(BURST * LINE) {
                    ahead.iter_mut().for_each(Lines::fetch);
                    (first..end.min(first + BURST * LINE))
                        .step_by(LINE)
                        .for_each(|at| write_line(from.add(at), to.add(at)));
                }
                if end - head < bytes {
                    ptr::copy_nonoverlapping(from, to, head);
                    ptr::copy_nonoverlapping(from.add(end), to.add(end), bytes - end);
                }
            }
        }
    }
}

/// The lines of a tile that have yet to be asked for, as runs with a `pitch` between them.
struct Lines {
    run: *const u8,
    pitch: isize,
    per_run: usize,
    /// The next one's place in its run.
    next: usize,
    left: usize,
    per_burst: usize,
}

impl Lines {
    /// Those of a `tile` whose elements of this `size` lie close together along one side.
    fn of(tile: Strided, size: usize, lens: [usize; 2]) -> Option<Self> {
        let steps = tile.strides.map(|stride| stride * size as isize);
        let is_close = |&side: &usize| (1..LINE).contains(&steps[side].unsigned_abs());
        let along = [1, 0].into_iter().find(is_close)?;
        let reach = steps[along] * (lens[along] as isize - 1);
        let run = tile.first.wrapping_offset(reach.min(0));
        let per_run = (run.addr() % LINE + reach.unsigned_abs() + size).div_ceil(LINE);
        let runs = if steps[1 - along] == 0 {
            1
        } else {
            lens[1 - along]
        };
        Some(Self {
            run,
            pitch: steps[1 - along],
            per_run,
            next: 0,
            left: runs * per_run,
            per_burst: 0,
        })
    }

    #[inline(always)]
    fn fetch(&mut self) {
        let count = self.per_burst.min(self.left);
        self.left -= count;
        let (mut run, mut next) = (self.run, self.next);
        for _ in 0..count {
            prefetch(run.wrapping_add(next * LINE), Cache::Second);
            next += 1;
            if next == self.per_run {
                (run, next) = (run.wrapping_offset(self.pitch), 0);
            }
        }
        (self.run, self.next) = (run, next);
    }
}

/// `to` begins a line of the cache.
#[inline(always)]
unsafe fn write_line(from: *const u8, to: *mut u8) {
    // SAFETY: both have a line, and every x86-64 has these instructions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        for at in (0..LINE).step_by(16) {
            use std::arch::x86_64::{_mm_loadu_si128, _mm_stream_si128};
            _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
        }
        #[cfg(not(target_arch = "x86_64"))]
        ptr::copy_nonoverlapping(from, to, LINE);
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: every x86-64 has the instruction.
        #[cfg(target_arch = "x86_64")]
        unsafe {
            std::arch::x86_64::_mm_sfence()
        }
    }
}

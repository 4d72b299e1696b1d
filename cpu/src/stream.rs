//! Writes large results past the caches. An ordinary store first reads its line from memory.

use std::ptr;

use crate::{Tensor, space::Space, transfer::Strided};

/// The bytes of a result that its reader would not find in a cache anyway.
const LEAST: usize = 32 << 20;
const LINE: usize = 64;
/// Fewer threads leave the memory time to spare, and lose by storing each block twice.
const CROWD: usize = 4;

/// One thread's stores of this kind. Others see them once it is dropped.
pub(crate) struct Stream(());

impl Stream {
    /// One for a large `result` at this `place` in `space`, whose tiles' rows are runs of several lines.
    pub fn for_copy(result: &Tensor, space: &Space, place: usize) -> Option<Self> {
        let (size, across) = (result.dtype().size(), space.across());
        let pays = result.layout().elements() * size >= LEAST && across.tile * size >= 2 * LINE;
        (cfg!(target_arch = "x86_64") && across.strides[place] == 1 && pays).then(|| Self(()))
    }

    /// The same for one that is computed. A transposed operand makes the stores too scattered for the prefetcher.
    pub fn for_map(result: &Tensor, space: &Space, place: usize) -> Option<Self> {
        let is_scattered = space.across().strides.iter().any(|step| step.abs() > 1);
        Self::for_copy(result, space, place)
            .filter(|_| is_scattered || rayon::current_num_threads() >= CROWD)
    }

    /// Copies a compact `block` of `rows` of so many `bytes`, with elements of this `size`.
    ///
    /// # Safety
    /// The tile lies apart from the block, and nothing else uses it until the stream is dropped.
    pub unsafe fn write(&self, block: *const u8, to: Strided, size: usize, tile: [usize; 2]) {
        let [rows, columns] = match to.is_compact(tile) {
            true => [1, tile[0] * tile[1]],
            false => tile,
        };
        let bytes = columns * size;
        for row in 0..rows {
            // SAFETY: the row lies within both.
            unsafe {
                let from = block.add(row * bytes);
                let to = to.first.offset((row * size) as isize * to.strides[0]);
                let head = to.align_offset(LINE).min(bytes);
                let end = bytes - (bytes - head) % LINE;
                (head..end)
                    .step_by(LINE)
                    .for_each(|at| write_line(from.add(at), to.add(at)));
                if end - head < bytes {
                    ptr::copy_nonoverlapping(from, to, head);
                    ptr::copy_nonoverlapping(from.add(end), to.add(end), bytes - end);
                }
            }
        }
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

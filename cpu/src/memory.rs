//! Allocates buffers, and keeps large ones for the next tensor. The system would hand out fresh pages,
//! whose faults take longer than most kernels do.

use std::{
    alloc::{self, Layout},
    collections::{BTreeMap, VecDeque},
    mem::MaybeUninit,
    ptr::NonNull,
    slice,
};

use burn_jet_kernels::Error;
use cubecl::bytes::{AllocationController, AllocationProperty, Bytes};
use parking_lot::Mutex;

use crate::Result;

/// The smallest buffer that is kept. From this size on, glibc tidies up all its small ones at each allocation.
const LEAST_KEPT: usize = 1 << 10;
/// The most bytes that are kept. They also stay below the most that were ever in use at once.
const MOST_KEPT: usize = 1 << 30;
const CACHE_LINE: usize = 64;
/// The alignment up to which the system's allocator zeroes without touching the pages.
const NATIVE_ALIGNMENT: usize = 16;

/// An allocation, every byte of which is initialised.
struct Block {
    base: NonNull<u8>,
    /// Its bytes from the first whole cache line on.
    size: usize,
}

// SAFETY: a block owns its memory.
unsafe impl Send for Block {}

impl Block {
    fn layout(size: usize) -> Option<Layout> {
        Layout::from_size_align(size.checked_add(CACHE_LINE)?, NATIVE_ALIGNMENT).ok()
    }

    fn new(size: usize) -> Option<Self> {
        // SAFETY: the layout has at least a cache line.
        let base = NonNull::new(unsafe { alloc::alloc_zeroed(Self::layout(size)?) })?;
        let block = Self { base, size };
        #[cfg(target_os = "linux")]
        block.ask_for_huge_pages();
        Some(block)
    }

    /// Small pages take longer to fault in, and a walk down a column misses the TLB in each row.
    #[cfg(target_os = "linux")]
    fn ask_for_huge_pages(&self) {
        use rustix::mm::{Advice, madvise};
        const HUGE_PAGE: usize = 2 << 20;
        let skipped = self.base.align_offset(HUGE_PAGE);
        let len = self.size.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
        if len > 0 {
            // SAFETY: the pages are this block's, and the advice changes no byte. It may be refused.
            _ = unsafe {
                madvise(
                    self.base.as_ptr().add(skipped).cast(),
                    len,
                    Advice::LinuxHugepage,
                )
            };
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let layout = Self::layout(self.size).expect("it was allocated");
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.base.as_ptr(), layout) }
    }
}

struct Pool {
    /// By size, each with its place among all that were freed. The one that was freed first is at the front.
    kept: BTreeMap<usize, VecDeque<(u64, Block)>>,
    freed: u64,
    kept_bytes: usize,
    used_bytes: usize,
    most_used: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool {
    kept: BTreeMap::new(),
    freed: 0,
    kept_bytes: 0,
    used_bytes: 0,
    most_used: 0,
});

impl Pool {
    fn take(&mut self, size: usize) -> Option<Block> {
        // Eight sizes to each doubling let tensors of nearly one size share their buffers.
        let size = size.checked_next_multiple_of(1 << (size.ilog2() - 3))?;
        let block = match self.kept.get_mut(&size).and_then(VecDeque::pop_back) {
            Some((_, block)) => {
                self.kept_bytes -= size;
                Some(block)
            }
            None => Block::new(size).or_else(|| {
                self.trim(0);
                Block::new(size)
            }),
        }?;
        self.used_bytes += size;
        self.most_used = self.most_used.max(self.used_bytes);
        Some(block)
    }

    fn give(&mut self, block: Block) {
        self.used_bytes -= block.size;
        self.kept_bytes += block.size;
        self.freed += 1;
        self.kept
            .entry(block.size)
            .or_default()
            .push_back((self.freed, block));
        self.trim(self.most_used.min(MOST_KEPT));
    }

    fn trim(&mut self, bytes: usize) {
        let first_freed =
            |list: &&mut VecDeque<(u64, Block)>| list.front().map_or(u64::MAX, |kept| kept.0);
        while self.kept_bytes > bytes
            && let Some(oldest) = self.kept.values_mut().min_by_key(first_freed)
            && let Some((_, block)) = oldest.pop_front()
        {
            self.kept_bytes -= block.size;
        }
    }
}

/// Returns the buffers that no tensor uses to the system.
pub fn free_cached() {
    let mut pool = POOL.lock();
    pool.trim(0);
    pool.kept.clear();
    pool.most_used = pool.used_bytes;
}

/// Memory that starts at a cache line, with any bytes in it.
pub(crate) struct Buffer {
    block: Option<Block>,
    start: *mut u8,
    len: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Result<Self> {
        let block = match len < LEAST_KEPT {
            true => Block::new(len),
            false => POOL.lock().take(len),
        };
        let block = block.ok_or_else(|| out_of_memory(len))?;
        let base = block.base.as_ptr();
        Ok(Self {
            start: base.map_addr(|address| address.next_multiple_of(CACHE_LINE)),
            block: Some(block),
            len,
        })
    }

    pub fn start<T>(&self) -> *mut T {
        self.start.cast()
    }

    pub fn into_bytes(self) -> Bytes {
        let len = self.len;
        // SAFETY: so many bytes are initialised.
        unsafe { Bytes::from_controller(Box::new(self), len) }
    }
}

pub(crate) fn out_of_memory(bytes: impl std::fmt::Display) -> Error {
    Error::Problem(format!("out of memory: cannot allocate {bytes} bytes"))
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(block) = self.block.take_if(|block| block.size >= LEAST_KEPT) {
            POOL.lock().give(block);
        }
    }
}

impl AllocationController for Buffer {
    fn alloc_align(&self) -> usize {
        NATIVE_ALIGNMENT
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Native
    }

    unsafe fn memory_mut(&mut self) -> &mut [MaybeUninit<u8>] {
        // SAFETY: the block has so many bytes from the start on.
        unsafe { slice::from_raw_parts_mut(self.start(), self.len) }
    }

    fn memory(&self) -> &[MaybeUninit<u8>] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts(self.start(), self.len) }
    }
}

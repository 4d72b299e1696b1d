//! What the suite asks of the CPU.

use std::alloc::System;

use burn_jet_kernels::Limits;
use cap::Cap;

pub const IS_GPU: bool = false;

#[global_allocator]
pub static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

pub fn device_limits() -> Limits {
    Limits::CPU
}

/// The bytes that the process has allocated, less those that are kept for later tensors.
pub fn allocated() -> u64 {
    burn_jet_cpu::free_cached();
    ALLOCATOR.allocated() as u64
}

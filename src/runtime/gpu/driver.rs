//! What launches kernels in the place of cubecl's server, on a device that has such a thing.

use cubecl::{
    CubeTask,
    bytes::Bytes,
    prelude::{ExecutionMode, KernelId, Runtime},
    server::{CopyDescriptor, KernelArguments},
};
use cubecl_runtime::memory_management::{ManagedMemoryHandle, MemoryAllocationMode};

pub(super) type Task<R> = Box<dyn CubeTask<<R as Runtime>::Compiler>>;
pub(super) type Cubes = (u32, u32, u32);

/// It works on the memory and the stream of cubecl's server, which each method is given as `below`.
/// A kernel goes by the number that [`find`](Self::find) or [`compile`](Self::compile) gave it.
pub(super) trait Driver<R: Runtime>: Send {
    /// The peak of the device's memory in GB/s, or 0.
    fn bandwidth(&self) -> usize;

    /// Whether it can pass these arguments.
    fn takes(&self, arguments: &KernelArguments) -> bool;

    /// The kernel for a launch of so many `cubes`.
    fn find(&self, id: &KernelId, cubes: Cubes) -> Option<usize>;

    /// Starts to compile a new kernel on another thread, for a launch like this.
    fn compile(
        &mut self,
        id: KernelId,
        task: Task<R>,
        mode: ExecutionMode,
        launch: (Cubes, &KernelArguments),
    ) -> usize;

    /// Whether a launch of `kernel` would not wait for the compiler.
    fn is_ready(&self, kernel: usize) -> bool;

    /// It may hold the launch back until the next one, or until a [`release`](Self::release).
    ///
    /// # Safety
    ///
    /// As for cubecl's own launch.
    unsafe fn launch(
        &mut self,
        below: &mut R::Server,
        kernel: usize,
        cubes: Cubes,
        arguments: KernelArguments,
    ) -> Result<(), String>;

    /// Launches what it has held back. If that fails, the device is lost, and each later call fails too.
    fn release(&mut self) -> Result<(), String>;

    /// Gives `memory` its bytes, while the program has asked for this `mode`.
    fn allocate(
        &mut self,
        below: &mut R::Server,
        memory: ManagedMemoryHandle,
        size: u64,
        mode: MemoryAllocationMode,
    ) -> Result<(), String>;

    /// Learns that `below` has freed what it had cached.
    fn cleaned_up(&mut self);

    /// Whether `below` must be flushed after these writes, so that it lets go of their bytes.
    fn is_flush_due(&mut self, writes: &[(CopyDescriptor, Bytes)]) -> bool;
}

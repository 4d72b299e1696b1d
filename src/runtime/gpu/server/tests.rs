use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cubecl::{
    CompilationError, Compiler, CubeTask,
    device::Device,
    ir::StorageType,
    prelude::{KernelId, KernelMetadata},
    wgpu::{WgpuDevice, WgpuRuntime},
};
use cubecl_runtime::kernel::CompiledKernel;
use parking_lot::Mutex;

use super::{super::driver::Cubes, *};

type Wgpu = <WgpuRuntime as Runtime>::Server;

struct Unbuilt;

impl KernelMetadata for Unbuilt {
    fn id(&self) -> KernelId {
        KernelId::new::<Self>()
    }

    fn address_type(&self) -> StorageType {
        unreachable!()
    }
}

impl<C: Compiler> CubeTask<C> for Unbuilt {
    fn compile(
        &self,
        _: &mut C,
        _: &C::CompilationOptions,
        _: ExecutionMode,
        _: StorageType,
    ) -> Result<CompiledKernel<C>, CompilationError> {
        unreachable!()
    }
}

/// Notes what it is asked for. Its first kernels are `ready`.
#[derive(Clone, Default)]
struct Noting {
    notes: Arc<Mutex<Vec<String>>>,
    ready: Arc<AtomicUsize>,
    kernels: usize,
    is_lost: bool,
}

impl Driver<WgpuRuntime> for Noting {
    fn bandwidth(&self) -> usize {
        0
    }

    fn takes(&self, _: &KernelArguments) -> bool {
        true
    }

    fn find(&self, _: &KernelId, _: Cubes) -> Option<usize> {
        None
    }

    fn compile(
        &mut self,
        _: KernelId,
        _: Task<WgpuRuntime>,
        _: ExecutionMode,
        _: (Cubes, &KernelArguments),
    ) -> usize {
        self.notes.lock().push(format!("compile {}", self.kernels));
        self.kernels += 1;
        self.kernels - 1
    }

    fn is_ready(&self, kernel: usize) -> bool {
        kernel < self.ready.load(Relaxed)
    }

    unsafe fn launch(
        &mut self,
        _: &mut Wgpu,
        kernel: usize,
        _: Cubes,
        _: KernelArguments,
    ) -> Result<(), String> {
        self.notes.lock().push(format!("launch {kernel}"));
        Ok(())
    }

    fn release(&mut self) -> Result<(), String> {
        match self.is_lost {
            true => Err("a held launch was refused".into()),
            false => Ok(()),
        }
    }

    fn allocate(
        &mut self,
        _: &mut Wgpu,
        _: ManagedMemoryHandle,
        size: u64,
        _: MemoryAllocationMode,
    ) -> Result<(), String> {
        self.notes.lock().push(format!("allocate {size}"));
        Ok(())
    }

    fn cleaned_up(&mut self) {}

    fn is_flush_due(&mut self, _: &[(CopyDescriptor, Bytes)]) -> bool {
        false
    }
}

#[test]
fn later_kernels_compile_while_the_steps_keep_their_order() {
    let (device, driver) = (WgpuDevice::default(), Noting::default());
    let (below, stream) = (DeviceHandle::new(device.to_id()), StreamId::current());
    let mut server = Server::new(below, Some(Box::new(driver.clone())), "test", stream);
    let call = |server: &mut Server<WgpuRuntime>, size| {
        server.initialize_memory(ManagedMemoryHandle::new(), size, stream);
        let task = Box::new(Unbuilt);
        let (count, mode) = (CubeCount::new_single(), ExecutionMode::Checked);
        // SAFETY: nothing runs.
        unsafe { server.launch(task, count, KernelArguments::new(), mode, stream) };
    };
    let notes = || driver.notes.lock().split_off(0).join(", ");
    call(&mut server, 10);
    call(&mut server, 11);
    assert_eq!(notes(), "allocate 10, compile 0, compile 1");
    driver.ready.store(1, Relaxed);
    call(&mut server, 12);
    assert_eq!(notes(), "launch 0, allocate 11, compile 2");
    server.caught_up();
    assert_eq!(notes(), "launch 1, allocate 12, launch 2");

    (0..MOST_STEPS as u64).for_each(|size| call(&mut server, size));
    assert!(server.backlog.len() <= MOST_STEPS && notes().contains("launch 3,"));
}

#[test]
fn nothing_is_read_once_a_held_launch_has_been_refused() {
    for is_lost in [false, true] {
        let driver = Box::new(Noting {
            is_lost,
            ..Noting::default()
        });
        let device = WgpuDevice::default();
        let (below, stream) = (DeviceHandle::new(device.to_id()), StreamId::current());
        let mut server = Server::new(below, Some(driver), "test", stream);
        let error = cubecl::future::block_on(server.read(Vec::new(), stream)).err();
        let is_refused = error.map(|error| error.to_string().contains("a held launch was refused"));
        assert_eq!(is_refused, is_lost.then_some(true));
    }
}

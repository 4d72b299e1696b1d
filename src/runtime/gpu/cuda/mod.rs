//! Compiles and launches CUDA kernels through the driver, on cubecl's memory and stream.
//!
//! cubecl compiles one kernel at a time, assembles each twice, and cannot let a launch overlap the one
//! before it.

mod compile;
pub(super) mod compiling;
mod function;
mod maps;
mod shared;
mod stream;

use std::{
    any::Any,
    ffi::c_void,
    ops::Range,
    ptr,
    sync::{Arc, OnceLock},
};

use burn_jet_kernels::replay::comes_in_runs;
use compile::{Binary, Compiler};
use cubecl::{
    Runtime,
    bytes::Bytes,
    device::DeviceId,
    device_handle::DeviceHandle,
    prelude::{CubeElement, ExecutionMode, KernelId},
    server::{Binding, ComputeServer, CopyDescriptor, Handle, KernelArguments},
    stream_id::StreamId,
};
use cubecl_cuda::CudaRuntime;
use cubecl_runtime::memory_management::{ManagedMemoryHandle, MemoryAllocationMode};
use cudarc::driver::result::memcpy_htod_async;
use function::Function;
use hashbrown::HashMap;
use shared::{Calls, Form};
use smallvec::SmallVec;
use stream::Stream;

use super::driver::{Cubes, Driver, Task};
use crate::{nvidia, runtime::failure::caught};

type Below = <CudaRuntime as Runtime>::Server;

/// cubecl pads each buffer to a multiple of this.
const ALIGNMENT: u64 = 512;
/// The uploads, and their bytes, after which cubecl's own launch would free what it has staged.
const MOST_STAGED: (usize, usize) = (64, 64 << 20);

struct Cuda {
    id: StreamId,
    stream: Stream,
    bandwidth: usize,
    compiler: Arc<Compiler>,
    /// The kernel for a large launch, and that for a small one.
    numbers: HashMap<KernelId, [Option<usize>; 2]>,
    kernels: Vec<(Kernel, Option<Form>)>,
    /// The kernel of the calls that are held back, and their buffers.
    held: Option<(usize, Function)>,
    calls: Calls,
    buffers: Vec<Binding>,
    /// Why the driver refused calls that had been held back. Their results count as written, so none can be trusted since.
    lost: Option<String>,
    /// A bit for each multiple of [`ALIGNMENT`] that cubecl keeps a list of buffers for.
    listed: u64,
    staged: (usize, usize),
}

enum Kernel {
    Compiling(Arc<OnceLock<Result<Binary, String>>>),
    Loaded(Function),
    /// The driver has taken a launch of it, so its calls may be held back.
    Proven(Function),
}

/// The driver of an open `device`, if it is a CUDA one that can have it.
pub(super) fn open<R: Runtime>(device: DeviceId, id: StreamId) -> Option<Box<dyn Driver<R>>> {
    let mut driver = None;
    let slot: &mut Option<Box<dyn Driver<CudaRuntime>>> =
        (&mut driver as &mut dyn Any).downcast_mut()?;
    let open = |below: &mut Below| {
        let compiler = Arc::new(Compiler::new(below, device, id)?);
        Ok::<_, String>(Cuda {
            id,
            stream: Stream::of(below, id).ok_or("cubecl does not show its stream")?,
            bandwidth: nvidia::bandwidth(device).unwrap_or(0),
            compiler,
            numbers: HashMap::default(),
            kernels: Vec::new(),
            held: None,
            calls: Calls::default(),
            buffers: Vec::new(),
            lost: None,
            listed: 0,
            staged: (0, 0),
        })
    };
    let opened = DeviceHandle::<Below>::new(device).submit_blocking(open);
    match opened.unwrap_or_else(|_| Err("cubecl has panicked".into())) {
        Ok(cuda) => *slot = Some(Box::new(cuda)),
        Err(reason) => tracing::info!(target: "burn_jet", ?device, reason, "cubecl launches"),
    }
    driver
}

impl Cuda {
    /// The kernel of this number, once it has compiled.
    fn function(&mut self, number: usize) -> Result<Function, String> {
        let function = match &self.kernels[number].0 {
            Kernel::Loaded(function) | Kernel::Proven(function) => return Ok(*function),
            Kernel::Compiling(binary) => Function::load(binary.wait().as_ref()?)?,
        };
        self.kernels[number].0 = Kernel::Loaded(function);
        Ok(function)
    }

    fn memory(&self, below: &mut Below, buffer: Binding) -> Result<Range<u64>, String> {
        let found = below.get_resource(buffer, self.id);
        let found = found.map_err(|error| error.to_string())?;
        let (start, size) = (found.resource().ptr, found.resource().size);
        Ok(start..start + size)
    }

    fn address(&self, below: &mut Below, buffer: Binding) -> Result<u64, String> {
        Ok(self.memory(below, buffer)?.start)
    }

    /// Adds a call of a `kernel` in its shared `form` to those that are held back, or launches those first.
    fn hold(
        &mut self,
        below: &mut Below,
        (kernel, form): (usize, Form),
        cubes: u32,
        arguments: KernelArguments,
    ) -> Result<(), String> {
        let function = self.function(kernel)?;
        let buffers = (arguments.buffers.iter()).map(|buffer| self.memory(below, buffer.clone()));
        let buffers = buffers.collect::<Result<SmallVec<[_; 16]>, _>>()?;
        let is_alike = self.held.is_some_and(|held| held.0 == kernel);
        if !is_alike || !self.calls.admit(form, &buffers, function.writes) {
            self.release()?;
        }
        self.held = Some((kernel, function));
        (self.calls).push(cubes, &buffers, function.writes, &arguments.info.data);
        self.buffers.extend(arguments.buffers);
        if let Kernel::Loaded(_) = self.kernels[kernel].0 {
            self.launch_held()?;
            self.kernels[kernel].0 = Kernel::Proven(function);
        }
        Ok(())
    }

    fn launch_held(&mut self) -> Result<(), String> {
        let Some((_, function)) = self.held.take() else {
            return Ok(());
        };
        // SAFETY: that is the one parameter of the shared form, and the caller of `launch` has vouched for each call.
        let launched = self.calls.take(|cubes, words| unsafe {
            function.launch(self.stream, (cubes, 1, 1), &[words.as_ptr().cast()])
        });
        self.buffers.clear();
        launched
    }

    /// The address of a copy of `words`, which lasts until the next allocation.
    fn upload(&mut self, below: &mut Below, words: &[u64]) -> Result<u64, String> {
        let bytes = u64::as_bytes(words);
        let size = (bytes.len() as u64).next_multiple_of(ALIGNMENT);
        let buffer = Handle::new(self.id, size);
        below.initialize_memory(buffer.memory.clone(), size, self.id);
        let address = self.address(below, buffer.binding())?;
        // SAFETY: the buffer has room, and the driver has read pageable memory when it returns.
        let copied = unsafe { memcpy_htod_async(address, bytes, self.stream.0) };
        copied.map_err(|error| format!("an upload failed: {error}"))?;
        Ok(address)
    }
}

impl Driver<CudaRuntime> for Cuda {
    fn bandwidth(&self) -> usize {
        self.bandwidth
    }

    fn takes(&self, arguments: &KernelArguments) -> bool {
        (arguments.tensor_maps.iter()).all(|binding| maps::is_known(&binding.map))
    }

    fn find(&self, id: &KernelId, cubes: Cubes) -> Option<usize> {
        self.numbers.get(id)?[usize::from(shared::is_small(cubes, id.cube_dim.num_elems()))]
    }

    fn compile(
        &mut self,
        id: KernelId,
        task: Task<CudaRuntime>,
        mode: ExecutionMode,
        (cubes, arguments): (Cubes, &KernelArguments),
    ) -> usize {
        let (is_small, number) = (
            shared::is_small(cubes, id.cube_dim.num_elems()),
            self.kernels.len(),
        );
        let form = Form::of(arguments).filter(|_| comes_in_runs(task.name()));
        let numbers = self.numbers.entry(id.clone()).or_default();
        match form {
            Some(_) => numbers[usize::from(is_small)] = Some(number),
            None => *numbers = [Some(number); 2],
        }
        let form = form.filter(|_| is_small);
        let binary = self.compiler.start(id, task, mode, form);
        self.kernels.push((Kernel::Compiling(binary), form));
        number
    }

    fn is_ready(&self, kernel: usize) -> bool {
        match &self.kernels[kernel].0 {
            Kernel::Compiling(binary) => binary.get().is_some(),
            Kernel::Loaded(_) | Kernel::Proven(_) => true,
        }
    }

    // cubecl's kernels take their maps, their buffers, one of any shapes and strides, and their scalars.
    unsafe fn launch(
        &mut self,
        below: &mut Below,
        kernel: usize,
        cubes: Cubes,
        arguments: KernelArguments,
    ) -> Result<(), String> {
        if let Some(form) = self.kernels[kernel].1 {
            return self.hold(below, (kernel, form), cubes.0, arguments);
        }
        self.release()?;
        let words = &arguments.info.data;
        let shapes = words.get(arguments.info.dynamic_metadata_offset..);
        // First, while the arguments keep their memory.
        let shapes = shapes.filter(|shapes| !shapes.is_empty());
        let shapes = shapes.map(|it| self.upload(below, it)).transpose()?;

        let mut maps = SmallVec::<[_; 4]>::new();
        let mut addresses = SmallVec::<[u64; 16]>::new();
        for tensor in arguments.tensor_maps {
            let address = self.address(below, tensor.binding)?;
            maps.push(maps::encode(&tensor.map, address)?);
            addresses.push(address);
        }
        for buffer in arguments.buffers {
            addresses.push(self.address(below, buffer)?);
        }
        addresses.extend(shapes);

        let maps = maps.iter().map(|map| ptr::from_ref(map).cast::<c_void>());
        let addresses = addresses.iter().map(|at| ptr::from_ref(at).cast());
        let all = maps.chain(addresses).chain([words.as_ptr().cast()]);
        let all = SmallVec::<[_; 24]>::from_iter(all);
        // SAFETY: these are the kernel's parameters, and the caller vouches for what it does with them.
        unsafe { self.function(kernel)?.launch(self.stream, cubes, &all) }
    }

    fn release(&mut self) -> Result<(), String> {
        if let Err(cause) = self.launch_held() {
            self.lost = Some(format!("the device is lost: {cause}"));
        }
        self.lost.clone().map_or(Ok(()), Err)
    }

    // For each buffer that cubecl cuts from a page, it passes over all the others there three times.
    // A model has thousands of small ones, so those come from its lists of one size. A size stays
    // listed once it has been allocated in the persistent mode.
    fn allocate(
        &mut self,
        below: &mut Below,
        memory: ManagedMemoryHandle,
        size: u64,
        mode: MemoryAllocationMode,
    ) -> Result<(), String> {
        let place = size.div_ceil(ALIGNMENT).checked_sub(1);
        let bit = place.filter(|&place| place < 64).map_or(0, |it| 1 << it);
        let is_new = bit & !self.listed != 0;
        if is_new {
            below.allocation_mode(MemoryAllocationMode::Persistent, self.id);
        }
        let allocated = caught(|| below.initialize_memory(memory, size, self.id));
        if is_new {
            below.allocation_mode(mode, self.id);
        }
        allocated.inspect(|()| self.listed |= bit)
    }

    fn cleaned_up(&mut self) {
        self.listed = 0;
    }

    fn is_flush_due(&mut self, writes: &[(CopyDescriptor, Bytes)]) -> bool {
        self.staged.0 += writes.len();
        self.staged.1 += writes.iter().map(|write| write.1.len()).sum::<usize>();
        let is_due = self.staged.0 >= MOST_STAGED.0 || self.staged.1 >= MOST_STAGED.1;
        if is_due {
            self.staged = (0, 0);
        }
        is_due
    }
}

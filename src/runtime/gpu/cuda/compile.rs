//! Turns cubecl's tasks into machine code, on all cores, or takes that from the cache.

use std::{
    ffi::{CStr, CString},
    sync::{Arc, LazyLock, OnceLock, mpsc},
};

use cubecl::{
    CompilationError, CubeTask,
    backtrace::BackTrace,
    device::DeviceId,
    ir::{AddressType, StorageType},
    prelude::{CubeCount, CubeDim, ExecutionMode, KernelId, KernelMetadata},
    server::{ComputeServer, KernelArguments, ServerUtilities},
    stream_id::StreamId,
};
use cubecl_cuda::{CudaCompiler, CudaRuntime, install};
use cubecl_runtime::{
    kernel::{CompiledKernel, DebugInformation},
    validation::{validate_cube_dim, validate_units},
};
use cudarc::{
    driver::sys::CUdevice_attribute::*,
    nvrtc::{result as nvrtc, sys},
};
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::{Below, Task, compiling::Compiling, shared::Form};
use crate::{
    cache::{self, Store},
    nvidia,
    runtime::failure::caught,
};

type Options = <CudaCompiler as cubecl::Compiler>::CompilationOptions;

/// cubecl's compiler recurses once for each nested block of a kernel.
const STACK_BYTES: usize = 64 << 20;

/// The compilers move a load of a `__restrict__` buffer past any statement, but not past a branch that
/// they cannot decide. A kernel does not also release the next one: on an H200 that was the slower.
const WAIT: &str = r#"{ unsigned place;
asm volatile("griddepcontrol.wait; mov.u32 %0, %%smid;" : "=r"(place) :: "memory");
if (place == ~0u) return; }
"#;

/// Not rayon's own pool, whose threads the program may have blocked on a read.
static POOL: LazyLock<Result<ThreadPool, String>> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    let pool = pool.thread_name(|_| "burn-jet-nvrtc".into()).build();
    pool.map_err(|error| error.to_string())
});

/// A compiled kernel.
pub(super) struct Binary {
    pub name: CString,
    pub code: Vec<u8>,
    pub units: CubeDim,
    pub shared_bytes: u32,
    /// Whether it waits for the launch before it by itself, and so may start early.
    pub waits: bool,
    /// In the shared form, a bit for each buffer that it may write.
    pub writes: u64,
}

pub(super) struct Compiler {
    pool: &'static ThreadPool,
    options: Options,
    /// The compute capability, such as 90.
    architecture: i32,
    utilities: Arc<ServerUtilities<Below>>,
    store: Option<Store>,
}

impl Compiler {
    /// The compiler for the `device` of `below`, or why cubecl must compile.
    pub fn new(below: &mut Below, device: DeviceId, stream: StreamId) -> Result<Self, String> {
        let options = options_of(below, stream).ok_or("cubecl does not show its options")?;
        if !options.supports_features.grid_constants {
            return Err("the GPU is older than Volta".into());
        }
        let part = |part| nvidia::attribute(device, part).map_err(|error| error.to_string());
        Ok(Self {
            pool: POOL.as_ref()?,
            options,
            architecture: 10 * part(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + part(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            utilities: ComputeServer::utilities(below),
            store: cache::open(device),
        })
    }

    /// Where the kernel will be, in any `shared` form, or why there is none.
    pub fn start(
        self: &Arc<Self>,
        id: KernelId,
        task: Task<CudaRuntime>,
        mode: ExecutionMode,
        shared: Option<Form>,
    ) -> Arc<OnceLock<Result<Binary, String>>> {
        let binary = Arc::new(OnceLock::new());
        let (this, place) = (self.clone(), binary.clone());
        let compiling = Compiling::start();
        self.pool.spawn_fifo(move || {
            place.get_or_init(move || caught(|| this.binary(&id, task, mode, shared))?);
            drop(compiling);
        });
        binary
    }

    /// An entry of the cache is the shared memory's size, the buffers that are written, the kernel's name and its code.
    fn binary(
        &self,
        id: &KernelId,
        task: Task<CudaRuntime>,
        mode: ExecutionMode,
        shared: Option<Form>,
    ) -> Result<Binary, String> {
        let (mut hash, name) = (id.stable_hash(), task.name());
        if shared.is_some() {
            hash = !hash;
        }
        let entry = match self.store.as_ref().and_then(|store| store.load(hash)) {
            Some(entry) => entry,
            None => {
                let entry = self.compile(id, task, mode, shared)?;
                tracing::debug!(target: "burn_jet", name, "kernel compiled");
                if let Some(Err(error)) = self.store.as_ref().map(|it| it.save(hash, &entry)) {
                    tracing::debug!(target: "burn_jet", %error, "kernel not stored");
                }
                entry
            }
        };
        let (shared_bytes, rest) = entry.split_first_chunk().expect("a whole entry");
        let (writes, rest) = rest.split_first_chunk().expect("a whole entry");
        let name = CStr::from_bytes_until_nul(rest).expect("a whole entry");
        Ok(Binary {
            name: name.into(),
            code: rest[name.count_bytes() + 1..].to_vec(),
            units: id.cube_dim,
            shared_bytes: u32::from_le_bytes(*shared_bytes),
            waits: self.overlaps(),
            writes: u64::from_le_bytes(*writes),
        })
    }

    /// Whether the GPU can start a kernel before the one before it has ended.
    fn overlaps(&self) -> bool {
        self.architecture >= 90
    }

    fn compile(
        &self,
        id: &KernelId,
        task: Task<CudaRuntime>,
        mode: ExecutionMode,
        shared: Option<Form>,
    ) -> Result<Vec<u8>, String> {
        let (properties, logger) = (&self.utilities.properties, &self.utilities.logger);
        let valid = validate_cube_dim(properties, id).and_then(|()| validate_units(properties, id));
        valid.map_err(|error| error.to_string())?;
        let address = task.address_type();
        let kernel = task.compile(&mut Default::default(), &self.options, mode, address);
        let mut kernel = kernel.map_err(|error| error.to_string())?;
        let shared_bytes = kernel.repr.as_ref().map_or(0, |it| it.shared_memory_size());
        let most = properties.hardware.max_shared_memory_size;
        if shared_bytes > most {
            return Err(format!(
                "{shared_bytes} bytes of shared memory are past the device's limit of {most}"
            ));
        }
        const UNKNOWN: &str = "cubecl begins a kernel in a new way";
        let mut writes = 0;
        if let Some(form) = shared {
            (kernel.source, writes) = form.source(&kernel.source).ok_or(UNKNOWN)?;
        }
        if self.overlaps() {
            kernel.source = waiting(&kernel.source).ok_or(UNKNOWN)?;
        }
        if logger.compilation_activated() {
            kernel.debug_info = Some(DebugInformation::new("cpp", id.clone()));
            logger.log_compilation(&kernel);
        }
        let code = self.assemble(kernel.source)?;
        let (size, name) = ((shared_bytes as u32).to_le_bytes(), kernel.entrypoint_name);
        Ok([
            &size[..],
            &writes.to_le_bytes(),
            name.as_bytes(),
            &[0],
            &code,
        ]
        .concat())
    }

    fn assemble(&self, source: String) -> Result<Vec<u8>, String> {
        let exact = if self.architecture >= 90 { "a" } else { "" };
        let mut flags = vec![format!(
            "--gpu-architecture=sm_{}{exact}",
            self.architecture
        )];
        let folders = [install::include_path(), install::cccl_include_path()];
        flags.extend(folders.map(|folder| format!("--include-path={}", folder.display())));
        if nvidia::nvrtc_version().is_ok_and(|(major, _)| major >= 13) {
            // No kernel has textures, and the driver's cache would only hold ours again.
            flags.extend(["--minimal", "--no-cache"].map(String::from));
        }
        let source = CString::new(source).map_err(|error| error.to_string())?;
        let program = nvrtc::create_program(&source, None).map_err(|error| error.to_string())?;
        // SAFETY: the program is alive until the last call, and the code has the size that NVRTC asks for.
        unsafe {
            let code = nvrtc::compile_program(program, &flags).and_then(|()| {
                let mut size = 0;
                sys::nvrtcGetCUBINSize(program, &mut size).result()?;
                let mut code = vec![0u8; size];
                sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result()?;
                Ok(code)
            });
            let code = code.map_err(|error| match nvrtc::get_program_log(program) {
                Ok(log) => {
                    let log = CStr::from_ptr(log.as_ptr()).to_string_lossy();
                    format!("its kernel did not compile: {error}: {log}")
                }
                Err(_) => format!("its kernel did not compile: {error}"),
            });
            _ = nvrtc::destroy_program(program);
            code
        }
    }
}

/// `source`, whose kernel first waits for the launch before it to end.
fn waiting(source: &str) -> Option<String> {
    let start = source.find("extern \"C\" __global__")?;
    let body = start + source[start..].find(") {\n")? + 4;
    Some([&source[..body], WAIT, &source[body..]].concat())
}

/// The options that `below` compiles with, which it shows to a task alone.
fn options_of(below: &mut Below, stream: StreamId) -> Option<Options> {
    let (sender, options) = mpsc::channel();
    let (count, mode) = (CubeCount::new_single(), ExecutionMode::Checked);
    let probe = Box::new(Probe(sender));
    // SAFETY: the probe does not compile.
    unsafe { below.launch(probe, count, KernelArguments::new(), mode, stream) };
    // That is the error which this takes.
    _ = below.flush(stream);
    options.try_recv().ok()
}

struct Probe(mpsc::Sender<Options>);

impl KernelMetadata for Probe {
    fn id(&self) -> KernelId {
        KernelId::new::<Self>()
    }

    fn address_type(&self) -> StorageType {
        AddressType::U32.unsigned_type()
    }
}

impl CubeTask<CudaCompiler> for Probe {
    fn compile(
        &self,
        _: &mut CudaCompiler,
        options: &Options,
        _: ExecutionMode,
        _: StorageType,
    ) -> Result<CompiledKernel<CudaCompiler>, CompilationError> {
        _ = self.0.send(options.clone());
        let (reason, backtrace) = ("a probe".into(), BackTrace::default());
        Err(CompilationError::Generic { reason, backtrace })
    }
}

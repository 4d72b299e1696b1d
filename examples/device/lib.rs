//! Chooses the device that an example runs on.

#[cfg(feature = "wgpu")]
mod adapter;
#[cfg(feature = "cuda")]
mod cuda;

use anyhow::Result;
use clap::ValueEnum;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
use cubecl::Runtime;

#[derive(Clone, Copy, ValueEnum)]
pub enum Choice {
    /// The first of the three below that works
    Auto,
    /// An NVIDIA GPU, through CUDA
    Cuda,
    /// A Vulkan or Metal GPU
    Gpu,
    /// The CPU
    Cpu,
    /// Vulkan on the CPU, which runs the GPU's kernels, slowly
    Software,
}

pub struct Device {
    pub handle: Handle,
    pub name: String,
    pub is_software: bool,
}

/// burn's device, which burn-jet takes as it is.
pub enum Handle {
    Cpu(burn::backend::flex::FlexDevice),
    #[cfg(feature = "cuda")]
    Cuda(burn::backend::cuda::CudaDevice),
    #[cfg(feature = "wgpu")]
    Wgpu(burn::backend::wgpu::WgpuDevice),
}

impl Device {
    pub fn open(choice: Choice) -> Result<Self> {
        match choice {
            Choice::Auto => Self::first_usable(),
            Choice::Cpu => Ok(Self {
                handle: Handle::Cpu(Default::default()),
                name: "the CPU".into(),
                is_software: false,
            }),
            #[cfg(feature = "cuda")]
            Choice::Cuda => cuda::open(),
            #[cfg(not(feature = "cuda"))]
            Choice::Cuda => anyhow::bail!("no CUDA: this build lacks the feature `cuda`"),
            #[cfg(feature = "wgpu")]
            Choice::Gpu => adapter::gpu(),
            #[cfg(feature = "wgpu")]
            Choice::Software => adapter::software(),
            #[cfg(not(feature = "wgpu"))]
            Choice::Gpu | Choice::Software => {
                anyhow::bail!("no Vulkan or Metal: this build lacks the feature `wgpu`")
            }
        }
    }

    fn first_usable() -> Result<Self> {
        let built = [
            (Choice::Cuda, cfg!(feature = "cuda")),
            (Choice::Gpu, cfg!(feature = "wgpu")),
        ];
        for (choice, _) in built.into_iter().filter(|(_, is_built)| *is_built) {
            match Self::open(choice) {
                Ok(device) => return Ok(device),
                Err(reason) => eprintln!("note: {reason}"),
            }
        }
        Self::open(Choice::Cpu)
    }

    /// The memory that a GPU has reserved for tensors.
    pub fn reserved_bytes(&self) -> Result<Option<u64>> {
        Ok(match &self.handle {
            Handle::Cpu(_) => None,
            #[cfg(feature = "cuda")]
            Handle::Cuda(device) => Some(
                cubecl::cuda::CudaRuntime::client(device)
                    .memory_usage()?
                    .bytes_reserved,
            ),
            #[cfg(feature = "wgpu")]
            Handle::Wgpu(device) => Some(
                cubecl::wgpu::WgpuRuntime::client(device)
                    .memory_usage()?
                    .bytes_reserved,
            ),
        })
    }
}

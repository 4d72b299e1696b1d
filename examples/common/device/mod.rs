//! Chooses the device that an example runs on.

#[cfg(feature = "wgpu")]
mod adapter;
#[cfg(feature = "cuda")]
mod cuda;

use anyhow::{Result, bail};
use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
pub enum Choice {
    /// The first of the three below that works
    Auto,
    /// An NVIDIA GPU, through CUDA
    Cuda,
    /// A Vulkan or Metal GPU
    Gpu,
    /// Vulkan on the CPU
    Software,
}

pub struct Device {
    pub handle: Handle,
    pub name: String,
    pub is_software: bool,
}

/// burn's device, which burn-jet takes as it is.
pub enum Handle {
    #[cfg(feature = "cuda")]
    Cuda(burn::backend::cuda::CudaDevice),
    #[cfg(feature = "wgpu")]
    Wgpu(burn::backend::wgpu::WgpuDevice),
}

impl Device {
    pub fn open(choice: Choice) -> Result<Self> {
        match choice {
            Choice::Auto => Self::first_usable(),
            #[cfg(feature = "cuda")]
            Choice::Cuda => cuda::open(),
            #[cfg(not(feature = "cuda"))]
            Choice::Cuda => bail!("no CUDA: this build lacks the feature `cuda`"),
            #[cfg(feature = "wgpu")]
            Choice::Gpu => adapter::gpu(),
            #[cfg(feature = "wgpu")]
            Choice::Software => adapter::software(),
            #[cfg(not(feature = "wgpu"))]
            Choice::Gpu | Choice::Software => {
                bail!("no Vulkan or Metal: this build lacks the feature `wgpu`")
            }
        }
    }

    fn first_usable() -> Result<Self> {
        for choice in [Choice::Cuda, Choice::Gpu, Choice::Software] {
            match Self::open(choice) {
                Ok(device) => return Ok(device),
                Err(reason) => eprintln!("note: {reason}"),
            }
        }
        bail!("there is no device to run on")
    }
}

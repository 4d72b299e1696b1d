//! What a run is measured on: the GPU, the versions, and the speed of a plain copy.

use std::{env, process::Command};

use anyhow::{Result, anyhow};
use burn::tensor::DType;
use burn_cubecl::{CubeRuntime, kernel::prng::random_uniform};
use cubecl::wgpu::{AutoGraphicsApi, init_setup};

use crate::{Device, Options, timing};

pub struct Machine {
    pub gpu: String,
    pub versions: String,
    /// Bytes read plus bytes written, per second.
    pub copy_bandwidth: f64,
}

impl Machine {
    pub fn measure<R: CubeRuntime>(options: &Options) -> Result<Self> {
        let mut versions = options.flags.versions();
        let autotune = cfg!(feature = "autotune");
        versions.push(format!("autotune {}", if autotune { "on" } else { "off" }));

        let (gpu, copy_bytes) = match options.device {
            Device::Cuda => {
                versions.extend(nvidia_smi("driver_version").map(|v| format!("driver {v}")));
                (nvidia_smi("name").unwrap_or("CUDA".into()), 256 << 20)
            }
            Device::Wgpu => {
                let setup = init_setup::<AutoGraphicsApi>(&Default::default(), Default::default());
                let adapter = setup.adapter.get_info();
                versions.push(format!("driver {}", adapter.driver_info));
                let compiler = R::name(&R::client(&Default::default()));
                versions.push(format!("{compiler} on {}", adapter.backend));
                // A software device cannot bind 256 MiB.
                let is_software = adapter.device_type == wgpu::DeviceType::Cpu;
                (adapter.name, if is_software { 4 << 20 } else { 256 << 20 })
            }
        };
        Ok(Self {
            gpu,
            versions: versions.join("; "),
            copy_bandwidth: copy_bandwidth::<R>(copy_bytes, options.flags.memory << 20)?,
        })
    }
}

/// Copies below any fusion, which would merge a batch of copies and read their source once.
fn copy_bandwidth<R: CubeRuntime>(bytes: usize, memory: usize) -> Result<f64> {
    let shape = [bytes / DType::F32.size()].into();
    let source = random_uniform::<R>(shape, &Default::default(), 0.0, 1.0, DType::F32);
    let sync = || cubecl::future::block_on(source.client.sync()).map_err(|e| anyhow!("{e}"));
    let seconds = timing::median_seconds(
        || source.copy(),
        sync,
        memory / bytes,
        None,
        timing::BATCH_MS,
    )?;
    Ok(2.0 * bytes as f64 / seconds)
}

/// A property of the first GPU that CUDA may use.
fn nvidia_smi(property: &str) -> Option<String> {
    let visible = env::var("CUDA_VISIBLE_DEVICES").unwrap_or("0".into());
    let output = Command::new("nvidia-smi")
        .arg(format!("--id={}", visible.split(',').next()?))
        .arg(format!("--query-gpu={property}"))
        .arg("--format=csv,noheader")
        .output()
        .ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}

//! Finds out whether CUDA works here. cubecl has no call that asks: it panics where it does not.

use std::{
    panic::{self, AssertUnwindSafe},
    process::Command,
    sync::{Arc, OnceLock},
};

use anyhow::{Context, Result, anyhow, ensure};
use burn::{
    backend::{Cuda, cuda::CudaDevice},
    prelude::*,
};

use super::{Device, Handle};

pub fn open() -> Result<Device> {
    let device = CudaDevice::default();
    quietly(|| <Cuda as Backend>::name(&device))
        .context("no CUDA: there is no usable NVIDIA driver and GPU")?;
    quietly(|| run_a_kernel(&device)).flatten().context(
        "no CUDA: the driver works, but kernels do not; \
         install the CUDA toolkit (NVRTC and the headers), or point CUDA_PATH at it",
    )?;
    let name = gpu_name().unwrap_or_else(|| "NVIDIA GPU 0".into());
    Ok(Device {
        handle: Handle::Cuda(device),
        name: format!("{name}, through CUDA"),
        is_software: false,
    })
}

/// NVRTC is loaded only for the first kernel, and a failed launch may just leave its output
/// unwritten, so this checks a result.
fn run_a_kernel(device: &CudaDevice) -> Result<()> {
    let product = Tensor::<Cuda, 1>::from_floats([6.0], device).mul_scalar(7.0);
    let product = product.try_into_scalar()?;
    ensure!(product == 42.0, "a kernel gave {product} for 6 × 7");
    Ok(())
}

/// Runs `probe` with panics unprinted. The first one is the error, also if it happens on one of
/// cubecl's threads, of which the caller sees only a closed channel or nothing.
fn quietly<T>(probe: impl FnOnce() -> T) -> Result<T> {
    let first_panic = Arc::new(OnceLock::new());
    let slot = Arc::downgrade(&first_panic);
    let loud_hook = panic::take_hook();
    // burn-jet adds its hook on top of this one, which therefore stays, and later passes panics on.
    panic::set_hook(Box::new(move |info| match slot.upgrade() {
        Some(slot) => _ = slot.set(info.payload_as_str().unwrap_or_default().trim().to_owned()),
        None => loud_hook(info),
    }));
    let outcome = panic::catch_unwind(AssertUnwindSafe(probe));
    match (outcome, first_panic.get()) {
        (Ok(value), None) => Ok(value),
        (_, message) => Err(anyhow!(message.cloned().unwrap_or_default())),
    }
}

/// cubecl does not tell the name, and `nvidia-smi` may number GPUs otherwise than CUDA does. So
/// the name is known only if all GPUs share it.
fn gpu_name() -> Option<String> {
    let output = Command::new("nvidia-smi")
        .args(["--query-gpu=name", "--format=csv,noheader"])
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    let listing = String::from_utf8(output.stdout).ok()?;
    let mut names = listing.lines();
    let first = names.next()?;
    names.all(|name| name == first).then(|| first.to_owned())
}

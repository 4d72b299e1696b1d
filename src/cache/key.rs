//! Everything beside a kernel's id that decides what the kernel compiles to.

use std::{fs, io, panic, path::Path};

use cubecl::device::DeviceId;
use cubecl_common::hash::{StableHash, StableHasher};
use cudarc::driver::{
    DriverError,
    result::{self as driver, device},
    sys::CUdevice_attribute::*,
};

use super::binaries::{self, Build};
use crate::nvidia;

/// The headers that tell the toolkit's version, and those that most kernels include.
const HEADERS: [&str; 6] = [
    "cuda_runtime_api.h",
    "cuda/std/__cccl/version.h",
    "cccl/cuda/std/__cccl/version.h",
    "cuda_fp16.hpp",
    "cuda_bf16.hpp",
    "crt/mma.hpp",
];

/// The key of the kernels that this program compiles for `device`.
///
/// cubecl shows the source of burn's kernels, and of the user's, to nobody. The program that
/// generates the source stands for it.
pub(super) fn of(device: DeviceId) -> io::Result<StableHash> {
    let gpu = gpu(device).map_err(io::Error::other)?;
    let toolkit = cubecl_cuda::install::cuda_path();
    let toolkit = toolkit.ok_or_else(|| io::Error::other("CUDA's headers are missing"))?;
    let headers = headers(&toolkit.join("include"));
    // The program comes last, since it may count the libraries that the others have loaded.
    let parts = (gpu, headers, nvrtc()?, binaries::program()?);
    Ok(StableHasher::hash_one(&parts))
}

/// The model and the architecture. A slice of a GPU differs from the whole in its multiprocessors.
fn gpu(id: DeviceId) -> Result<(String, Vec<i32>), DriverError> {
    driver::init()?;
    let gpu = device::get(id.index_id.into())?;
    let attributes = [
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
    ];
    let values = attributes.map(|attribute| nvidia::attribute(id, attribute));
    let values = values.into_iter().collect::<Result<_, _>>()?;
    Ok((device::get_name(gpu)?, values))
}

fn headers(folder: &Path) -> StableHash {
    StableHasher::hash_one(&HEADERS.map(|name| fs::read(folder.join(name)).ok()))
}

/// The NVRTC that cubecl calls. Its version leaves out the patch level, which its build tells.
fn nvrtc() -> io::Result<((i32, i32), Vec<Build>)> {
    let Ok(Ok(version)) = panic::catch_unwind(nvidia::nvrtc_version) else {
        return Err(io::Error::other("NVRTC does not load"));
    };
    Ok((version, binaries::libraries("libnvrtc.")?))
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_header_counts_by_its_text_and_not_by_its_place() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let mut seen = HashSet::from([headers(folders[0].path())]);
        for name in HEADERS {
            for text in ["#define VERSION 1", "#define VERSION 2"] {
                let [key, elsewhere] = folders.each_ref().map(|folder| {
                    let path = folder.path().join(name);
                    fs::create_dir_all(path.parent().unwrap()).unwrap();
                    fs::write(path, text).unwrap();
                    headers(folder.path())
                });
                assert_eq!(key, elsewhere);
                assert!(seen.insert(key), "{name}");
            }
        }
    }
}

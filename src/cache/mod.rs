//! Keeps compiled CUDA kernels between runs, ours and burn's alike.
//!
//! cubecl's own cache is the only way past NVRTC. But it knows a kernel by its id alone, checks
//! nothing that it reads, and panics if it cannot write. So cubecl gets a [`Spool`] in memory, which
//! is filled from a [`Store`] on disk when a device opens, and copied back at each read.

mod binaries;
mod key;
mod server;
mod spool;
mod store;

use std::{
    any::TypeId,
    env, io,
    path::{self, PathBuf},
};

use cubecl::{
    Runtime,
    config::{CubeClRuntimeConfig, RuntimeConfig, compilation::CompilationLogLevel},
    device::{Device, DeviceId},
    device_handle::DeviceHandle,
};
use cubecl_cuda::CudaRuntime;
use parking_lot::Mutex;

use self::{spool::Spool, store::Store};
use crate::{Config, config::CachePlace};

type CudaServer = <CudaRuntime as Runtime>::Server;

/// The cache of each device that has one.
static CACHES: Mutex<Vec<(Spool, Store)>> = Mutex::new(Vec::new());

/// Opens a CUDA device with its cache. Any other device is left for cubecl to open, as is one that
/// cannot have a cache.
pub(crate) fn open<R: Runtime>(device: &R::Device) {
    if TypeId::of::<R>() != TypeId::of::<CudaRuntime>() {
        return;
    }
    // The first operator reports a bad variable.
    let Ok(config) = Config::try_current() else {
        return;
    };
    let root = root(&config.cache, &CubeClRuntimeConfig::get());
    match root.and_then(|root| attach(device.to_id(), root)) {
        Ok(cache) => CACHES.lock().push(cache),
        Err(reason) => tracing::info!(target: "burn_jet", ?device, %reason, "no kernel cache"),
    }
}

/// Stores the kernels that were compiled since the last call.
pub(crate) fn save() {
    for (spool, store) in CACHES.lock().iter_mut() {
        for kernel in spool.take_new() {
            match store.save(kernel.id, &kernel.entry) {
                Ok(()) => tracing::debug!(target: "burn_jet", name = kernel.name, "kernel stored"),
                Err(error) => tracing::debug!(target: "burn_jet", %error, "kernel not stored"),
            }
        }
    }
}

/// The cache's folder, or why there is none.
fn root(place: &CachePlace, cubecl: &CubeClRuntimeConfig) -> io::Result<PathBuf> {
    if cubecl.compilation.cache.is_some() {
        return Err(io::Error::other("cubecl's configuration names its own"));
    }
    if matches!(cubecl.compilation.logger.level, CompilationLogLevel::Full) {
        return Err(io::Error::other("cubecl is to log every kernel's source"));
    }
    match place {
        CachePlace::Off => Err(io::Error::other("it is turned off")),
        CachePlace::Folder(folder) => path::absolute(folder),
        CachePlace::UserFolder => dirs::cache_dir()
            .map(|folder| folder.join("burn-jet"))
            .ok_or_else(|| io::Error::other("the user has no cache folder")),
    }
}

fn attach(device: DeviceId, root: PathBuf) -> io::Result<(Spool, Store)> {
    let store = Store::new(&root, key::of(device)?);
    let mut spool = Spool::new()?;
    let mut kernels = 0;
    for entry in store.load() {
        spool.offer(&entry)?;
        kernels += 1;
    }
    let links = spool.link_in(&env::temp_dir());
    let links = links.or_else(|_| spool.link_in(&root))?;
    let server = server::start::<CudaServer>(device, links.path());
    spool.clear()?;
    DeviceHandle::insert(device, server)
        .map_err(|_| io::Error::other("the device was opened before burn-jet used it"))?;
    let folder = store.folder().display();
    tracing::info!(target: "burn_jet", %folder, kernels, "kernel cache loaded");
    Ok((spool, store))
}

#[cfg(test)]
mod tests {
    use cubecl::config::cache::CacheConfig;

    use super::*;

    #[test]
    fn the_settings_choose_the_folder() {
        let root = |config: Config| root(&config.cache, &Default::default()).ok();
        let users = dirs::cache_dir().map(|folder| folder.join("burn-jet"));
        assert_eq!(root(Config::default()), users);
        assert_eq!(root(Config::default().cache(false)), None);
        let moved = env::current_dir().unwrap().join("here");
        assert_eq!(root(Config::default().cache_dir("here")), Some(moved));
    }

    #[test]
    fn cubecls_configuration_comes_first() {
        let has_root = |change: fn(&mut CubeClRuntimeConfig)| {
            let mut cubecl = CubeClRuntimeConfig::default();
            change(&mut cubecl);
            root(&Config::default().cache_dir("here").cache, &cubecl).is_ok()
        };
        assert!(has_root(|c| c.autotune.cache = CacheConfig::Local));
        assert!(has_root(
            |c| c.compilation.logger.level = CompilationLogLevel::Basic
        ));
        assert!(!has_root(
            |c| c.compilation.logger.level = CompilationLogLevel::Full
        ));
        assert!(!has_root(|c| c.compilation.cache = Some(CacheConfig::Local)));
    }
}

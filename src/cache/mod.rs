//! Keeps compiled CUDA kernels between runs.

mod binaries;
mod key;
mod store;

use std::{
    fs, io,
    path::{self, PathBuf},
};

use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig, compilation::CompilationLogLevel},
    device::DeviceId,
};
pub(crate) use store::Store;

use crate::{Config, config::CachePlace};

/// The kernels of this program on `device`, unless it is to have no cache.
pub(crate) fn open(device: DeviceId) -> Option<Store> {
    // The first operator reports a bad variable.
    let config = Config::try_current().ok()?;
    let store = root(&config.cache, &CubeClRuntimeConfig::get()).and_then(|root| {
        // A write past such a limit ends the process.
        if limits_files(&fs::read_to_string("/proc/self/limits").unwrap_or_default()) {
            return Err(io::Error::other("the process has a limit on file sizes"));
        }
        Ok(Store::new(&root, key::of(device)?))
    });
    match &store {
        Ok(store) => {
            let folder = store.folder().display();
            tracing::info!(target: "burn_jet", ?device, %folder, "kernel cache");
        }
        Err(reason) => tracing::info!(target: "burn_jet", ?device, %reason, "no kernel cache"),
    }
    store.ok()
}

/// The cache's folder, or why there is none.
fn root(place: &CachePlace, cubecl: &CubeClRuntimeConfig) -> io::Result<PathBuf> {
    if matches!(cubecl.compilation.logger.level, CompilationLogLevel::Full) {
        return Err(io::Error::other("cubecl is to log every kernel's source"));
    }
    match (place, &cubecl.compilation.cache) {
        (CachePlace::Off, _) => Err(io::Error::other("it is turned off")),
        (CachePlace::Folder(folder), _) => path::absolute(folder),
        (CachePlace::UserFolder, Some(theirs)) => path::absolute(theirs.root().join("burn-jet")),
        (CachePlace::UserFolder, None) => dirs::cache_dir()
            .map(|folder| folder.join("burn-jet"))
            .ok_or_else(|| io::Error::other("the user has no cache folder")),
    }
}

/// Whether the text of `/proc/self/limits` bounds the size of a file.
fn limits_files(limits: &str) -> bool {
    let mut lines = limits.lines();
    let limit = lines.find_map(|line| line.strip_prefix("Max file size"));
    limit.is_some_and(|limit| !limit.trim_start().starts_with("unlimited"))
}

#[cfg(test)]
mod tests {
    use std::env;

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
    fn cubecls_configuration_counts() {
        let mut cubecl = CubeClRuntimeConfig::default();
        cubecl.compilation.cache = Some(CacheConfig::File("/theirs".into()));
        cubecl.compilation.logger.level = CompilationLogLevel::Basic;
        let ours = CachePlace::Folder(path::Path::new("/ours").into());
        assert_eq!(root(&ours, &cubecl).ok(), Some("/ours".into()));
        let theirs = root(&CachePlace::UserFolder, &cubecl);
        assert_eq!(theirs.ok(), Some("/theirs/burn-jet".into()));
        cubecl.compilation.logger.level = CompilationLogLevel::Full;
        assert!(root(&ours, &cubecl).is_err());
    }

    #[test]
    fn a_limit_on_file_sizes_is_seen() {
        let with = |soft| format!("Max cpu time  9  9\nMax file size  {soft}  unlimited  bytes\n");
        assert!(limits_files(&with("4096")));
        assert!(!limits_files(&with("unlimited")) && !limits_files(""));
    }
}

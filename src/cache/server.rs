//! Starts the server of one device with a cache of its own.
//!
//! A server takes its cache from cubecl's configuration, which the whole process shares. So the
//! configuration is changed for that moment, inside the start of another service: cubecl starts one
//! service at a time, so no other device can see the change.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig, cache::CacheConfig},
    device::{DeviceId, DeviceService, ServerUtilitiesHandle},
    device_handle::DeviceHandle,
};
use log::LevelFilter;
use parking_lot::Mutex;

/// The cache of each device that is starting. A service's start takes no other argument.
static ROOTS: Mutex<Vec<(DeviceId, PathBuf)>> = Mutex::new(Vec::new());

/// A server for `device` whose cache is at `root`, yet to be registered. Each device gets one.
pub(super) fn start<S: DeviceService>(device: DeviceId, root: &Path) -> S {
    ROOTS.lock().retain(|(other, _)| *other != device);
    ROOTS.lock().push((device, root.into()));
    let starter = DeviceHandle::<Starter<S>>::new(device);
    let server = starter.submit_blocking(|starter| starter.0.take());
    server.ok().flatten().expect("a device is opened once")
}

struct Starter<S>(Option<S>);

impl<S: DeviceService> DeviceService for Starter<S> {
    fn init(device: DeviceId) -> Self {
        let root = ROOTS.lock().iter().find(|(id, _)| *id == device).cloned();
        let _changed = root.map(|(_, root)| Changed::to_cache_at(root));
        Self(Some(S::init(device)))
    }

    fn utilities(&self) -> ServerUtilitiesHandle {
        Arc::new(())
    }
}

/// The settings of the process, which come back when this is dropped.
struct Changed {
    config: Arc<CubeClRuntimeConfig>,
    level: LevelFilter,
}

impl Changed {
    fn to_cache_at(root: PathBuf) -> Self {
        let (config, level) = (CubeClRuntimeConfig::get(), log::max_level());
        let mut changed = CubeClRuntimeConfig::clone(&config);
        changed.compilation.cache = Some(CacheConfig::File(root));
        *CubeClRuntimeConfig::storage().lock() = Some(Arc::new(changed));
        // cubecl would log as an error that a spool has no table of contents.
        if level != LevelFilter::Off {
            log::set_max_level(LevelFilter::Off);
        }
        Self { config, level }
    }
}

impl Drop for Changed {
    fn drop(&mut self) {
        *CubeClRuntimeConfig::storage().lock() = Some(self.config.clone());
        // Another thread may have set a level meanwhile.
        if log::max_level() == LevelFilter::Off {
            log::set_max_level(self.level);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    /// A server that notes the cache that it finds.
    struct Server(Option<PathBuf>);

    impl DeviceService for Server {
        fn init(_: DeviceId) -> Self {
            thread::yield_now();
            let config = CubeClRuntimeConfig::get();
            Self(config.compilation.cache.as_ref().map(CacheConfig::root))
        }

        fn utilities(&self) -> ServerUtilitiesHandle {
            Arc::new(())
        }
    }

    #[test]
    fn devices_that_start_together_see_only_their_own_cache() {
        let before = CubeClRuntimeConfig::get();
        let users = before.compilation.cache.as_ref().map(CacheConfig::root);
        let open = |index_id: u16| {
            let device = DeviceId {
                type_id: u16::MAX,
                index_id,
            };
            if index_id.is_multiple_of(2) {
                let root = PathBuf::from(index_id.to_string());
                assert_eq!(start::<Server>(device, &root).0, Some(root));
            } else {
                let server = DeviceHandle::<Server>::new(device);
                assert_eq!(server.submit_blocking(|s| s.0.clone()).unwrap(), users);
            }
        };
        thread::scope(|scope| {
            for index in 0..4 {
                scope.spawn(move || open(index));
            }
        });
        assert!(Arc::ptr_eq(&before, &CubeClRuntimeConfig::get()));
    }
}

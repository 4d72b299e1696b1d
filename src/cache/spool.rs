//! A file in memory, which cubecl takes for its cache.
//!
//! cubecl reads the file once, when a device opens, and then appends each kernel that it compiles.
//! No disk can fail under it. The paths and the format are cubecl's private ones, which is why
//! `Cargo.toml` pins its version.

use std::{
    ffi::c_char,
    fs::{self, File},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, PermissionsExt, symlink},
    },
    path::Path,
};

use cubecl_common::hash::StableHash;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tempfile::TempDir;

#[derive(Serialize, Deserialize)]
struct Entry<Ptx> {
    key: StableHash,
    value: Compiled<Ptx>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Compiled<Ptx> {
    entrypoint_name: String,
    shared_mem_bytes: usize,
    ptx: Ptx,
}

/// A kernel that cubecl has compiled.
pub(super) struct Kernel {
    pub id: StableHash,
    pub name: String,
    /// What a later spool is [offered](Spool::offer).
    pub entry: Vec<u8>,
}

impl Kernel {
    /// cubecl writes PTX as a list of numbers. It also reads ASCII as a string of bytes, which is
    /// half the size and much faster.
    fn new(Entry { key, value }: Entry<Vec<c_char>>) -> Option<Self> {
        let ptx = ByteBuf::from(Vec::from_iter(value.ptx.iter().map(|c| c.to_ne_bytes()[0])));
        if !ptx.is_ascii() {
            return None;
        }
        let name = value.entrypoint_name;
        let value = Compiled {
            entrypoint_name: name.clone(),
            shared_mem_bytes: value.shared_mem_bytes,
            ptx,
        };
        let mut entry = Vec::new();
        ciborium::into_writer(&Entry { key, value }, &mut entry).ok()?;
        Some(Self {
            id: key,
            name,
            entry,
        })
    }
}

pub(super) struct Spool {
    file: File,
    /// The bytes that have been taken.
    taken: u64,
}

impl Spool {
    pub fn new() -> io::Result<Self> {
        // Such a limit holds in memory too, and a write past it ends the process.
        if limits_files(&fs::read_to_string("/proc/self/limits").unwrap_or_default()) {
            return Err(io::Error::other("the process has a limit on file sizes"));
        }
        let file = memfd_create("burn-jet-kernels", MemfdFlags::CLOEXEC)?.into();
        Ok(Self { file, taken: 0 })
    }

    /// Adds a kernel for cubecl to find.
    pub fn offer(&mut self, entry: &[u8]) -> io::Result<()> {
        self.file.write_all(entry)
    }

    /// A folder in `parent` that leads cubecl to the spool. It can go once the device is open.
    pub fn link_in(&self, parent: &Path) -> io::Result<TempDir> {
        let root = tempfile::Builder::new()
            .prefix("burn-jet-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)?;
        let folder = root.path().join("cuda/0.10.0/ptx");
        fs::create_dir_all(&folder)?;
        let chunk = folder.join("chunk0.cbor");
        symlink(format!("/proc/self/fd/{}", self.file.as_raw_fd()), &chunk)?;
        // cubecl would panic if the link led nowhere, as it does without `/proc`.
        File::options().read(true).append(true).open(chunk)?;
        // cubecl does without a table of contents that it cannot create. With one, it would write a
        // lock file for each kernel, and panic on a full disk.
        symlink("missing/toc", folder.join("toc.json.log"))?;
        Ok(root)
    }

    /// Frees what was offered, once cubecl has read it.
    pub fn clear(&mut self) -> io::Result<()> {
        self.file.set_len(0)
    }

    /// The kernels that cubecl has appended since the last call. One that it is still writing is
    /// left for the next.
    pub fn take_new(&mut self) -> Vec<Kernel> {
        let end = self.file.metadata().map_or(0, |file| file.len());
        let mut bytes = vec![0; end.saturating_sub(self.taken) as usize];
        let mut kernels = Vec::new();
        if bytes.is_empty() || self.file.read_exact_at(&mut bytes, self.taken).is_err() {
            return kernels;
        }
        let mut rest = &bytes[..];
        while let Ok(entry) = ciborium::from_reader(&mut rest) {
            self.taken = end - rest.len() as u64;
            kernels.extend(Kernel::new(entry));
        }
        kernels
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

    use cubecl_common::{cache::CacheOption, compilation_cache::CompilationCache};

    use super::*;

    type Value = Compiled<Vec<c_char>>;

    fn compiled(text: &str) -> Value {
        Compiled {
            entrypoint_name: format!("kernel of {}", text.len()),
            shared_mem_bytes: text.len(),
            ptx: text.bytes().map(|c| c_char::from_ne_bytes([c])).collect(),
        }
    }

    /// A spool with `kernels`, and the cache that cubecl's CUDA server makes of it.
    fn open(kernels: &[Kernel]) -> (Spool, CompilationCache<StableHash, Value>) {
        let mut spool = Spool::new().unwrap();
        for kernel in kernels {
            spool.offer(&kernel.entry).unwrap();
        }
        let links = spool.link_in(&env::temp_dir()).unwrap();
        let option = CacheOption::default().name("cuda").root(links.path());
        let cache = CompilationCache::new("ptx", option);
        spool.clear().unwrap();
        (spool, cache)
    }

    fn ids(kernels: &[Kernel]) -> Vec<StableHash> {
        kernels.iter().map(|kernel| kernel.id).collect()
    }

    #[test]
    fn cubecl_finds_what_it_wrote_to_an_earlier_spool() {
        let long = compiled(&"add.f32 %f1, %f2, %f3;\n".repeat(1000));
        let values = [(1, compiled("ret;\0")), (StableHash::MAX, long)];
        let (mut spool, mut cache) = open(&[]);
        for (id, value) in values.clone() {
            cache.insert(id, value).unwrap();
        }
        let kernels = spool.take_new();
        assert!(spool.take_new().is_empty());

        let (mut spool, mut cache) = open(&kernels);
        for (id, value) in &values {
            assert_eq!(cache.get(id), Some(value));
        }
        assert_eq!(cache.get(&2), None);
        cache.insert(2, compiled("exit;")).unwrap();
        assert_eq!(ids(&spool.take_new()), [2]);
    }

    #[test]
    fn a_kernel_is_taken_once_it_is_whole() {
        let (key, value, mut bytes) = (7, compiled("ret;"), Vec::new());
        ciborium::into_writer(&Entry { key, value }, &mut bytes).unwrap();
        let mut spool = Spool::new().unwrap();
        let (last, others) = bytes.split_last().unwrap();
        for &byte in others {
            spool.offer(&[byte]).unwrap();
            assert!(spool.take_new().is_empty());
        }
        spool.offer(&[*last]).unwrap();
        assert_eq!(ids(&spool.take_new()), [key]);
    }

    #[test]
    fn ptx_that_is_not_ascii_is_passed_over() {
        let (mut spool, mut cache) = open(&[]);
        cache.insert(1, compiled("// 5 µs")).unwrap();
        cache.insert(2, compiled("ret;")).unwrap();
        assert_eq!(ids(&spool.take_new()), [2]);
    }

    #[test]
    fn a_limit_on_file_sizes_is_seen() {
        let with = |soft| format!("Max cpu time  9  9\nMax file size  {soft}  unlimited  bytes\n");
        assert!(limits_files(&with("4096")));
        assert!(!limits_files(&with("unlimited")) && !limits_files(""));
    }
}

//! Tells one build of the running program, or of a library in it, from another.

use std::{
    fs, io,
    path::{Path, PathBuf},
    ptr,
    time::SystemTime,
};

use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use findshlibs::{Avma, Segment, SharedLibrary, TargetSharedLibrary};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) enum Build {
    /// The linker's digest of the binary. It is read from memory, so it is that of the running code
    /// even if the file has been replaced.
    Id(Vec<u8>),
    /// The path, size and time of a binary without one.
    File(PathBuf, u64, SystemTime),
}

struct Binary {
    path: PathBuf,
    id: Option<Vec<u8>>,
    holds_cubecl: bool,
}

impl Binary {
    fn build(self) -> io::Result<Build> {
        if let Some(id) = self.id {
            return Ok(Build::Id(id));
        }
        let path = fs::canonicalize(self.path)?;
        let file = fs::metadata(&path)?;
        Ok(Build::File(path, file.len(), file.modified()?))
    }
}

/// The binaries that can define a kernel.
pub(super) fn program() -> io::Result<Vec<Build>> {
    with_kernels(loaded()).map(Binary::build).collect()
}

/// The loaded libraries whose file names begin with `prefix`.
pub(super) fn libraries(prefix: &str) -> io::Result<Vec<Build>> {
    let is_named = |binary: &Binary| {
        let name = binary.path.file_name().unwrap_or_default();
        name.to_string_lossy().starts_with(prefix)
    };
    let named = loaded().into_iter().filter(is_named);
    named.map(Binary::build).collect()
}

/// The executable alone if cubecl is linked into it. Otherwise any library may call cubecl.
fn with_kernels(mut binaries: Vec<Binary>) -> impl Iterator<Item = Binary> {
    if binaries.first().is_some_and(|first| first.holds_cubecl) {
        binaries.truncate(1);
    }
    // The system's own code has no file, and changes from one machine to the next.
    let is_system = |binary: &Binary| binary.path == Path::new("linux-vdso.so.1");
    binaries.into_iter().filter(move |one| !is_system(one))
}

/// The executable, and then its libraries.
fn loaded() -> Vec<Binary> {
    let cubecl = Avma(ptr::from_ref(CubeClRuntimeConfig::storage()).addr());
    let mut binaries = Vec::new();
    TargetSharedLibrary::each(|binary| {
        let mut segments = binary.segments().filter(Segment::is_load);
        binaries.push(Binary {
            path: binary.name().into(),
            id: binary.id().map(|id| id.as_bytes().to_vec()),
            holds_cubecl: segments.any(|segment| segment.contains_avma(binary, cubecl)),
        });
    });
    binaries
}

#[cfg(test)]
mod tests {
    use std::{env, fs::File};

    use super::*;

    #[test]
    fn this_program_is_its_executable() {
        let executable = loaded().remove(0);
        assert_eq!(executable.path, env::current_exe().unwrap());
        assert_eq!(program().unwrap(), [executable.build().unwrap()]);
    }

    #[test]
    fn every_library_counts_where_cubecl_is_in_one() {
        let mut binaries = loaded();
        binaries[0].holds_cubecl = false;
        let builds = with_kernels(binaries).map(Binary::build);
        let builds = builds.collect::<io::Result<Vec<_>>>().unwrap();
        let c_library = libraries("libc.").unwrap();
        assert_eq!(c_library.len(), 1);
        assert!(builds.contains(&c_library[0]));
    }

    #[test]
    fn a_binary_without_an_id_goes_by_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        let build = || {
            let binary = Binary {
                path: path.clone(),
                id: None,
                holds_cubecl: true,
            };
            binary.build()
        };
        assert!(build().is_err());
        let file = File::create(&path).unwrap();
        let first = build().unwrap();
        assert_eq!(build().unwrap(), first);
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_ne!(build().unwrap(), first);
    }
}

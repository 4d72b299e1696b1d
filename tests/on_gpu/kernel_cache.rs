//! The kernel cache, as processes that start one after another see it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    thread,
};

use burn::{
    prelude::*,
    tensor::{DType, module::conv2d, ops::ConvOptions},
};
use burn_jet::Config;
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
use findshlibs::{IterationControl, SharedLibrary, TargetSharedLibrary};
use tempfile::TempDir;

use super::{
    child,
    harness::{Skippable, device},
    tensors::{row, values},
};
use crate::{Jet, Stock};

trials! {
    a_second_start_compiles_nothing,
    the_settings_move_the_cache_or_turn_it_off,
    a_program_with_an_edited_kernel_runs_the_new_one,
    a_damaged_cache_is_compiled_again,
    a_program_that_reads_nothing_ends_after_its_kernels_have_compiled,
    a_cache_that_cannot_be_written_costs_time_alone,
    processes_that_start_together_share_the_cache,
    cubecls_configuration_still_counts,
    a_second_device_finds_its_own_kernels,
}

/// What the child does before its work.
const FIRST: &str = "BURN_JET_TEST_FIRST";
const CACHE: &str = "BURN_JET_CACHE";

/// A kernel whose source changes with a variable while its id does not.
mod custom {
    use cubecl::prelude::*;

    use crate::suite::harness::client;

    pub const EDIT: &str = "BURN_JET_TEST_EDIT";

    fn constant() -> u32 {
        std::env::var(EDIT).map_or(1, |value| value.parse().unwrap())
    }

    #[cube(launch)]
    fn write_constant(output: &mut Array<u32>) {
        let value = comptime![constant()];
        output[0] = value;
    }

    pub fn check() {
        let client = client();
        let output = client.empty(4);
        // SAFETY: the buffer holds one `u32`.
        let array = unsafe { ArrayArg::from_raw_parts(output.clone(), 1) };
        let (count, dim) = (CubeCount::new_single(), CubeDim::new_single());
        write_constant::launch(&client, count, dim, array);
        assert_eq!(
            client.read_one(output).unwrap()[..],
            constant().to_le_bytes()
        );
    }
}

/// Runs and checks kernels of ours and of burn's, with all logs on.
pub fn work() {
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_max_level(tracing::Level::TRACE)
        .init();
    let first = env::var(FIRST).unwrap_or_default();
    match &first[..] {
        "move" => Config::default().cache_dir("moved").install(),
        "turn off" => Config::default().cache(false).install(),
        "configure cubecl" => CubeClRuntimeConfig::set(Default::default()),
        "open stock" => _ = Stock::name(&device()),
        "count devices" => _ = Jet::device_count(0),
        "allocate" => Jet::memory_persistent_allocations(&device(), (), |()| ()),
        _ => Jet::seed(&device(), 1),
    }
    let numbers = [1.0, 2.0, 4.0];
    let x = row(&numbers, DType::F32);
    if first == "read nothing" {
        // More than cubecl's queue holds, so that the first has started to compile.
        return (0..100).for_each(|_| _ = x.clone().cumsum(0));
    }
    custom::check();
    assert_eq!(values(x.clone() * 2 + 1), numbers.map(|x| x * 2.0 + 1.0));
    assert_eq!(values(x.clone().cumsum(0)), [1.0, 3.0, 7.0]);
    assert_eq!(values(x.clone().sum()), [numbers.iter().sum::<f64>()]);
    let image = x.clone().reshape([1, 1, 1, 3]);
    let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let squares = values(conv2d(image.clone(), image, None, options));
    assert_eq!(squares, [numbers.iter().map(|x| x * x).sum::<f64>()]);
    if first == "two devices" {
        let x = x.to_device(&crate::second_device().unwrap());
        assert_eq!(values(x.sum()), [numbers.iter().sum::<f64>()]);
    }
}

/// A user with an empty home, in which the program runs.
struct User {
    home: TempDir,
    program: PathBuf,
}

impl User {
    fn new() -> Result<Self, &'static str> {
        if !cfg!(target_os = "linux") || !Jet::name(&device()).contains("cuda") {
            return Err("the kernel cache is for CUDA on Linux");
        }
        let (home, program) = (tempfile::tempdir().unwrap(), env::current_exe().unwrap());
        Ok(Self { home, program })
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    fn stored(&self) -> Vec<PathBuf> {
        files(&self.path("cache/burn-jet"))
    }

    /// Runs the program, and counts the kernels that NVRTC compiled.
    #[track_caller]
    fn compiles(&self, variables: &[(&str, &str)]) -> usize {
        let mut command = Command::new(&self.program);
        command
            .current_dir(self.home.path())
            .env_remove(CACHE)
            .env("XDG_CACHE_HOME", self.path("cache"));
        let (success, log, errors) = child::run_as(command, "use the cache", variables);
        assert!(success && !errors.contains("panicked"), "{errors}");
        assert!(!log.contains("ERROR") && !log.contains("WARN"), "{log}");
        log.matches("kernel compiled").count()
    }
}

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|e| files(&e.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.is_file().then(|| path.into())),
    }
}

fn a_second_start_compiles_nothing() -> Skippable {
    let user = User::new()?;
    let cold = user.compiles(&[]);
    assert!(cold > 0);
    assert_eq!(user.stored().len(), cold);
    for first in ["seed", "count devices", "allocate", "open stock"] {
        assert_eq!(user.compiles(&[(FIRST, first)]), 0, "{first}");
    }
    Ok(())
}

fn the_settings_move_the_cache_or_turn_it_off() -> Skippable {
    let user = User::new()?;
    let cold = user.compiles(&[(CACHE, "moved")]);
    assert_eq!(files(&user.path("moved")).len(), cold);
    assert_eq!(user.compiles(&[(FIRST, "move")]), 0);
    assert_eq!(
        user.compiles(&[(CACHE, "moved"), (FIRST, "turn off")]),
        cold
    );
    assert_eq!(user.compiles(&[(CACHE, "off")]), cold);
    assert!(user.stored().is_empty() && !user.path("off").exists());
    Ok(())
}

fn a_program_with_an_edited_kernel_runs_the_new_one() -> Skippable {
    let mut user = User::new()?;
    let mut id = None;
    TargetSharedLibrary::each(|executable| {
        id = executable.id();
        IterationControl::Break
    });
    let id = id.ok_or("the linker wrote no build id")?;
    let cold = user.compiles(&[]);

    let mut bytes = fs::read(&user.program).unwrap();
    let copy = user.path("program");
    fs::copy(&user.program, &copy).unwrap();
    user.program = copy;
    assert_eq!(user.compiles(&[]), 0);

    // The linker gives an edited program another id.
    let mut windows = bytes.windows(id.as_bytes().len());
    let place = windows.position(|bytes| bytes == id.as_bytes()).unwrap();
    bytes[place] ^= 1;
    fs::write(&user.program, bytes).unwrap();
    assert_eq!(user.compiles(&[(custom::EDIT, "2")]), cold);
    Ok(())
}

fn a_damaged_cache_is_compiled_again() -> Skippable {
    let user = User::new()?;
    user.compiles(&[]);
    let damages: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| *bytes.iter_mut().nth_back(20).unwrap() ^= 1,
    ];
    for (file, damage) in user.stored().iter().zip(damages) {
        let mut bytes = fs::read(file).unwrap();
        damage(&mut bytes);
        fs::write(file, bytes).unwrap();
    }
    assert_eq!(user.compiles(&[]), damages.len());
    assert_eq!(user.compiles(&[]), 0);
    Ok(())
}

fn a_program_that_reads_nothing_ends_after_its_kernels_have_compiled() -> Skippable {
    let user = User::new()?;
    let compiled = user.compiles(&[(FIRST, "read nothing")]);
    assert!(compiled > 0 && user.stored().len() == compiled);
    Ok(())
}

fn a_cache_that_cannot_be_written_costs_time_alone() -> Skippable {
    let user = User::new()?;
    // Permissions would not stop root.
    fs::write(user.path("file"), "").unwrap();
    let cold = user.compiles(&[(CACHE, "file/cache")]);
    assert!(cold > 0);
    assert_eq!(user.compiles(&[(CACHE, "file/cache")]), cold);
    Ok(())
}

fn processes_that_start_together_share_the_cache() -> Skippable {
    let user = User::new()?;
    thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| user.compiles(&[]))));
    assert_eq!(user.compiles(&[]), 0);
    Ok(())
}

fn cubecls_configuration_still_counts() -> Skippable {
    let user = User::new()?;
    let configure = |text| fs::write(user.path("cubecl.toml"), text).unwrap();
    configure("[compilation]\ncache = { file = \"theirs\" }\n");
    let cold = user.compiles(&[]);
    assert!(user.stored().is_empty());
    assert_eq!(files(&user.path("theirs/burn-jet")).len(), cold);
    assert_eq!(user.compiles(&[]), 0);

    assert_eq!(user.compiles(&[(FIRST, "configure cubecl")]), cold);
    configure("[compilation.logger]\nlevel = \"basic\"\nfile = \"compiled.log\"\n");
    assert_eq!(user.compiles(&[]), 0);
    assert!(user.path("compiled.log").exists());
    configure("[compilation]\ncheck_mode = \"enforce\"\n");
    assert!(user.compiles(&[]) > 0);
    Ok(())
}

fn a_second_device_finds_its_own_kernels() -> Skippable {
    let user = User::new()?;
    crate::second_device().ok_or("there is no second device")?;
    assert!(user.compiles(&[(FIRST, "two devices")]) > 0);
    assert_eq!(user.compiles(&[(FIRST, "two devices")]), 0);
    Ok(())
}

//! Puts our fuser among burn's.

use burn_cubecl::fusion::{RegistryError, register};
use parking_lot::Mutex;

use crate::{Config, ConfigError, fusion::Provider};

/// Why [`install`] failed. burn then runs as it would without it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InstallError {
    /// A tensor operation came first.
    #[error("burn-jet must be installed before the first tensor operation, and burn has run one")]
    TooLate,
    /// An environment variable has a bad value.
    #[error(transparent)]
    Config(#[from] ConfigError),
}

/// Makes burn take our kernels, on every CubeCL device of the process.
///
/// Call it before the first tensor operation. Once it has succeeded, further calls do nothing.
pub fn install() -> Result<(), InstallError> {
    static INSTALLED: Mutex<bool> = Mutex::new(false);
    let mut installed = INSTALLED.lock();
    if !*installed {
        // Later the variables would be read on burn's thread, where a panic is only logged.
        _ = Config::try_current()?;
        match register(Provider) {
            Ok(()) | Err(RegistryError::DuplicateOptimization { .. }) => *installed = true,
            Err(RegistryError::ServiceRunning) => return Err(InstallError::TooLate),
        }
    }
    Ok(())
}

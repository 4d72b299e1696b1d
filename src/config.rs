//! The settings, from code or from the environment. The plugin builds this file too.

use std::{env, ffi::OsString};
#[cfg(all(feature = "cuda", not(plugin)))]
use std::{path::Path, sync::Arc};

use parking_lot::RwLock;
use strum::{Display, EnumCount, EnumString, VariantNames};

#[cfg(all(feature = "cuda", not(plugin)))]
const CACHE: &str = "BURN_JET_CACHE";
const DISABLE: &str = "BURN_JET_DISABLE";
const STRICT: &str = "BURN_JET_STRICT";
const TF32: &str = "BURN_JET_TF32";

/// A group of operators that can be handed back to burn as one.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Display,
    EnumCount,
    EnumString,
    VariantNames,
)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum Family {
    /// Sums, means, products, extremes and their indices, `any` and `all`; the norms.
    Reduce,
    /// Softmax and log-softmax.
    Softmax,
    /// Cross-entropy and binary cross-entropy.
    Loss,
    /// Convolutions in one and two dimensions, plain and transposed, with their gradients.
    Conv2d,
    /// Keeping a memory layout between operators.
    Layout,
    /// Lookups and scatters by index, sorts and `topk`.
    Index,
    /// Pooling and interpolation.
    Pool,
    /// Arithmetic, functions, comparisons, logic and casts.
    Elementwise,
    /// Products of float matrices, and linear layers.
    Matmul,
    /// Attention, called as such or written as its products and softmax.
    Attention,
    /// The operators that are always burn's, such as 3-D convolutions.
    Other,
}

/// Where compiled kernels are kept.
#[cfg(all(feature = "cuda", not(plugin)))]
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum CachePlace {
    Off,
    UserFolder,
    Folder(Arc<Path>),
}

/// An environment variable with a value that burn-jet does not know.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{variable} cannot be {value:?}: it takes {expected}")]
pub struct ConfigError {
    variable: &'static str,
    value: String,
    expected: String,
}

/// The settings of the whole process.
///
/// Unless one is [installed](Self::install), the first operator reads them [from the
/// environment](Self::from_env), and panics on a bad value.
///
/// ```
#[doc = concat!("use ", env!("CARGO_CRATE_NAME"), "::{Config, Family};")]
///
/// Config::default().disable(Family::Conv2d).tf32(false).install();
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "a configuration has no effect until it is installed"]
pub struct Config {
    disabled: [bool; Family::COUNT],
    pub(crate) strict: bool,
    pub(crate) tf32: bool,
    #[cfg(all(feature = "cuda", not(plugin)))]
    pub(crate) cache: CachePlace,
}

static INSTALLED: RwLock<Option<Config>> = RwLock::new(None);

impl Default for Config {
    /// Every family on, strict mode off, TF32 on. The environment is not read.
    fn default() -> Self {
        Self {
            disabled: Default::default(),
            strict: false,
            tf32: true,
            #[cfg(all(feature = "cuda", not(plugin)))]
            cache: CachePlace::UserFolder,
        }
    }
}

impl Config {
    /// The defaults, changed by `BURN_JET_DISABLE`, `BURN_JET_STRICT` and `BURN_JET_TF32`.
    #[cfg_attr(
        all(feature = "cuda", not(plugin)),
        doc = "`BURN_JET_CACHE` takes a switch or a folder."
    )]
    pub fn from_env() -> Result<Self, ConfigError> {
        Self::from_variables(|name| env::var_os(name))
    }

    /// Hands a family back to burn, in strict mode too.
    pub fn disable(mut self, family: Family) -> Self {
        self.disabled[family as usize] = true;
        self
    }

    /// Whether to take our kernel wherever one exists, even where burn's is faster, and to panic
    /// where none does.
    pub fn strict(self, strict: bool) -> Self {
        Self { strict, ..self }
    }

    /// Whether our f32 matmuls, convolutions and attention may round their operands to TF32.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Whether to keep compiled CUDA kernels in the user's cache folder, as by default on Linux.
    ///
    /// A device takes this setting when it is first used.
    #[cfg(all(feature = "cuda", not(plugin)))]
    pub fn cache(self, on: bool) -> Self {
        let cache = match on {
            true => CachePlace::UserFolder,
            false => CachePlace::Off,
        };
        Self { cache, ..self }
    }

    /// Turns the [cache](Self::cache) on, in `folder`.
    #[cfg(all(feature = "cuda", not(plugin)))]
    pub fn cache_dir(self, folder: impl AsRef<Path>) -> Self {
        let cache = CachePlace::Folder(folder.as_ref().into());
        Self { cache, ..self }
    }

    pub(crate) fn put_in_force(self) {
        *INSTALLED.write() = Some(self);
    }

    /// The settings in force.
    pub(crate) fn current() -> Self {
        Self::try_current().unwrap_or_else(|error| panic!("burn-jet: {error}"))
    }

    pub(crate) fn try_current() -> Result<Self, ConfigError> {
        if let Some(config) = &*INSTALLED.read() {
            return Ok(config.clone());
        }
        let config = Self::from_env()?;
        let mut installed = INSTALLED.write();
        Ok(installed.get_or_insert(config).clone())
    }

    pub(crate) fn is_disabled(&self, family: Family) -> bool {
        self.disabled[family as usize]
    }

    fn from_variables(read: impl Fn(&str) -> Option<OsString>) -> Result<Self, ConfigError> {
        let text = |variable| {
            read(variable)
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned()
        };
        let switch = |variable, default| {
            let value = text(variable);
            match value.trim().to_ascii_lowercase().as_str() {
                "" => Ok(default),
                "1" | "true" | "on" | "yes" => Ok(true),
                "0" | "false" | "off" | "no" => Ok(false),
                _ => Err(ConfigError {
                    variable,
                    value,
                    expected: "1, true, on or yes; or 0, false, off or no".into(),
                }),
            }
        };
        let default = Self::default();
        let (strict, tf32) = (switch(STRICT, default.strict)?, switch(TF32, default.tf32)?);
        let mut config = default.strict(strict).tf32(tf32);
        #[cfg(all(feature = "cuda", not(plugin)))]
        {
            config = match switch(CACHE, true) {
                Ok(on) => config.cache(on),
                Err(_) => config.cache_dir(read(CACHE).unwrap_or_default()),
            };
        }

        let names = text(DISABLE);
        for name in names
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
        {
            config = config.disable(name.parse().map_err(|_| ConfigError {
                variable: DISABLE,
                value: name.into(),
                expected: format!(
                    "any of {}, with commas between",
                    Family::VARIANTS.join(", ")
                ),
            })?);
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
        Config::from_variables(|name| {
            let found = variables.iter().find(|(variable, _)| *variable == name);
            found.map(|(_, value)| value.into())
        })
    }

    #[test]
    fn unset_and_empty_variables_leave_the_defaults() {
        assert_eq!(parse(&[]), Ok(Config::default()));
        assert_eq!(
            parse(&[(DISABLE, ""), (STRICT, " "), (TF32, "")]),
            Ok(Config::default())
        );
    }

    #[test]
    fn values_are_read_in_any_letter_case() {
        let parsed = parse(&[(DISABLE, "Reduce, CONV2D,"), (STRICT, "TRUE"), (TF32, "0")]);
        let families = Config::default()
            .disable(Family::Reduce)
            .disable(Family::Conv2d);
        assert_eq!(parsed, Ok(families.strict(true).tf32(false)));
    }

    #[cfg(all(feature = "cuda", not(plugin)))]
    #[test]
    fn the_cache_takes_a_switch_or_a_folder() {
        let default = Config::default;
        assert_eq!(parse(&[(CACHE, "")]), Ok(default()));
        assert_eq!(parse(&[(CACHE, "1")]), Ok(default()));
        assert_eq!(parse(&[(CACHE, "Off")]), Ok(default().cache(false)));
        assert_eq!(parse(&[(CACHE, "./Off")]), Ok(default().cache_dir("./Off")));
    }

    #[test]
    fn a_bad_value_is_named_with_the_good_ones() {
        assert_eq!(
            parse(&[(DISABLE, "loss,conv")]).unwrap_err().to_string(),
            "BURN_JET_DISABLE cannot be \"conv\": it takes any of reduce, softmax, loss, conv2d, \
             layout, index, pool, elementwise, matmul, attention, other, with commas between"
        );
        assert_eq!(
            parse(&[(TF32, "2")]).unwrap_err().to_string(),
            "BURN_JET_TF32 cannot be \"2\": it takes 1, true, on or yes; or 0, false, off or no"
        );
    }
}

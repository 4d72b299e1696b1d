/// Why a kernel was not launched.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The arguments do not describe a valid call.
    #[error("{0}")]
    Problem(String),
    /// The plan does not suit the problem or the device.
    #[error("the plan does not fit: {0}")]
    Plan(String),
    /// A tensor is too large for the device to index.
    #[error("{elements} elements need 64-bit indexing, and this device has only 32-bit")]
    Addressing {
        /// The size of the largest tensor.
        elements: usize,
    },
}

/// Returns the given [`Error`] variant, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $variant:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::$variant(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

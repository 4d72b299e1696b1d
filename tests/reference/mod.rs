//! The right results, by plain loops in f64.

mod array;
mod convolution;
mod indexing;
mod operators;
mod pooling;

pub use array::Array;
pub use convolution::Convolution;
pub use operators::{bce, bce_with_logits, cross_entropy, erf, fold};
pub use pooling::Taps;

//! The right results, by plain loops in f64.

mod array;
mod operators;

pub use array::Array;
pub use operators::{Convolution, bce, bce_with_logits, cross_entropy, fold};

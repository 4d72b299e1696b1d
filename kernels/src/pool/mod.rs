//! Pooling and interpolation of images and sequences, and their gradients.
//!
//! Along each axis, an output meets a *band* of inputs. A gradient walks the same bands from the
//! other side, so each of its elements is one unit's sum in a fixed order. Results are
//! channels-last, and an operand that is not is copied first.

mod band;
mod launch;
mod maximum;
mod problem;
mod weighted;

pub use launch::{Launched, gradient, output};
pub use problem::{Filter, Problem, Side, Window};

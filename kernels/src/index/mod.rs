//! Reads and updates a table at the places that a tensor of indices names.
//!
//! Every index is checked. One out of range reads a stand-in value, and its update is dropped.

mod aim;
mod gather;
mod problem;
pub mod scatter;

pub use gather::gather;
pub use problem::Form;

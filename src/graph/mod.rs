//! Tensors, the operations that wait in them, and what one kernel takes in.
//!
//! A tensor is a [`Node`]: a view of a buffer, or the record of an operation that has not run. One
//! launch is one [`Anchor`], or none, with the elementwise nodes before it on load and those after it
//! on store.

#[macro_use]
pub(crate) mod burn;
pub(crate) mod check;
mod derived;
mod elementwise;
mod fallback;
mod host;
mod inner;
mod keep;
mod launch;
mod load;
pub(crate) mod map;
mod node;
pub(crate) mod queue;
pub(crate) mod read;
pub(crate) mod rows;
mod tensor;
pub(crate) mod views;

pub(crate) use elementwise::{Elementwise, Formula, rounded};
pub(crate) use fallback::{Fallback, is_ours};
pub(crate) use host::{Host, OnStore};
pub use inner::Inner;
#[cfg(feature = "gpu")]
pub use inner::OnGpu;
pub(crate) use inner::{Below, Raw};
pub(crate) use launch::launch;
pub(crate) use load::{Load, Loaded};
pub(crate) use node::{Deferred, Layer, Linked, Node, Nodes};
pub use tensor::Jet;
#[cfg(feature = "autodiff")]
pub(crate) use tensor::cast;
pub(crate) use tensor::{Anchor, JetNode, JetTensor, Op, Stored};

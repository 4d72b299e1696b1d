//! Where a tensor's elements lie, on the host and inside a kernel.

mod buffer;
mod divisor;
mod flat;
mod geometry;
mod index;
mod pack;
mod span;
mod view;

pub(crate) use buffer::{Buffer, BufferArg};
pub(crate) use divisor::Divisor;
pub(crate) use flat::{flat_grid, flat_position};
pub(crate) use geometry::{Axis, Geometry, dense_strides, merge};
pub(crate) use index::{Indexer, indexer};
pub(crate) use pack::{pack, pack_to};
pub use span::Span;
pub(crate) use span::{BACKWARDS, Origin, narrow, wrapped};
pub use view::{Layout, View};

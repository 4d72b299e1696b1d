//! Transforms on load: elementwise arithmetic that a kernel applies as it reads its inputs, so that
//! no intermediate tensor is written.

mod expression;
mod ops;
mod reader;
mod source;

pub use expression::{Expression, Value};
pub use ops::{Binary, Unary};
pub(crate) use reader::{Reader, reader};
pub use source::Source;

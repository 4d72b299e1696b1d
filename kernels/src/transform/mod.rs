//! Transforms on load: elementwise arithmetic that a kernel applies as it reads its inputs, so that
//! no intermediate tensor is written.

mod expression;
mod ops;
mod program;
mod reader;
mod source;

pub(crate) use expression::Step;
pub use expression::{Expression, Value};
pub use ops::{Binary, Unary};
pub(crate) use ops::{log_with_offset, log1p};
pub(crate) use program::{Program, program};
pub(crate) use reader::{Reader, reader};
pub use source::Source;

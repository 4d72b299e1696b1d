//! Transforms on load: elementwise arithmetic that a kernel applies as it reads its inputs, so that
//! no intermediate tensor is written.

mod exact;
mod expression;
mod math;
mod ops;
mod outputs;
mod program;
mod reader;
mod rounding;
mod shaders;
mod source;
mod step;

pub use expression::Expression;
pub(crate) use math::{log_of_normal, log1p, quick_exp};
pub use ops::{Binary, Bits, Unary};
pub(crate) use outputs::{Outputs, OutputsLaunch};
pub(crate) use program::{Program, program};
pub(crate) use reader::{Reader, Skew, reader, skewed_reader};
pub(crate) use rounding::rounded;
pub(crate) use shaders::unless_nan;
pub use source::Source;
pub use step::{Exact, Lead, Literal, Stage, Step, Value};
pub(crate) use step::{reads, uniform};

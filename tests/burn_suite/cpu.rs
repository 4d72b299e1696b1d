//! burn's backend suite on the CPU.

extern crate alloc;
extern crate self as burn_tensor;

#[macro_use]
mod backends;
#[macro_use]
mod modules;
mod old_names;

pub use old_names::*;

backends!(f32: burn_jet::Cpu, burn_flex::Flex);

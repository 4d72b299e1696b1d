//! The suite on the CPU.

mod reference;
#[macro_use]
mod suite;

mod on_cpu;

use on_cpu as own;

type Jet = burn_jet::Cpu;
type Stock = burn_flex::Flex;

fn second_device() -> Option<burn_flex::FlexDevice> {
    None
}

fn main() -> std::process::ExitCode {
    suite::run()
}

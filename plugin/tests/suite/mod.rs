//! The tests, one module to a subject. A test that the device cannot run is reported as ignored.

#[macro_use]
#[path = "../../../tests/suite/trials.rs"]
mod trials;
#[path = "../../../tests/suite/compare.rs"]
#[allow(dead_code, reason = "the backend's suite uses the rest")]
mod compare;
#[path = "../../../tests/on_gpu/plans/mod.rs"]
#[allow(dead_code, reason = "the plugin launches no batch norm")]
mod plans;

mod attention;
mod conv2d;
mod divisors;
mod harness;
mod indexing;
mod layers;
mod losses;
mod model;
mod norms;
mod passed_on;
mod planted_faults;
mod pooling;
mod products;
mod programs;
mod reduce;
mod replays;
mod settings;
mod softmax;
mod tensors;

use std::process::ExitCode;

use libtest_mimic::Arguments;

pub fn run() -> ExitCode {
    if settings::serve() {
        return ExitCode::SUCCESS;
    }
    burn_jet_plugin::install().expect("no tensor exists yet");
    let mut arguments = Arguments::from_args();
    // The settings and the report belong to the whole process.
    arguments.test_threads = Some(1);
    let subjects = [
        plans::reduce::trials(),
        plans::rows::trials(),
        plans::map::trials(),
        plans::index::trials(),
        plans::pool::trials(),
        plans::conv2d::trials(),
        plans::conv2d::tensor_core_trials(),
        plans::conv_wgmma::trials(),
        plans::matmul::trials(),
        plans::attention::trials(),
        settings::trials(),
        reduce::trials(),
        norms::trials(),
        softmax::trials(),
        divisors::trials(),
        losses::trials(),
        conv2d::trials(),
        products::trials(),
        layers::trials(),
        attention::trials(),
        indexing::trials(),
        pooling::trials(),
        replays::trials(),
        passed_on::trials(),
        model::trials(),
        programs::trials(),
    ];
    libtest_mimic::run(&arguments, subjects.into_iter().flatten().collect()).exit_code()
}

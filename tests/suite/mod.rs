//! The tests, one module to a subject. A test that the device cannot run is reported as ignored.

#[macro_use]
mod trials;

mod attention;
mod bce;
mod burns_faults;
mod child;
mod compare;
mod conv2d;
mod conv_kinds;
mod convergence;
mod cross_entropy;
mod delegation;
mod elementwise;
mod extension;
mod failures;
mod gradients;
mod graphs;
mod harness;
mod indexing;
#[cfg(feature = "cuda")]
mod kernel_cache;
mod large;
mod layout;
mod operators;
mod ops_bce;
mod passed_on;
mod plans;
mod planted_faults;
mod pooling;
mod programs;
mod reduce;
mod reduce_edges;
mod repeats;
mod settings;
mod softmax;
mod strided;
mod structure;
mod tensors;
mod threads;
mod training;
mod transforms;
mod unported;
mod waiting;

use std::process::ExitCode;

use libtest_mimic::Arguments;

pub fn run() -> ExitCode {
    if child::serve() {
        return ExitCode::SUCCESS;
    }
    let mut arguments = Arguments::from_args();
    // The settings and the report belong to the whole process.
    arguments.test_threads = Some(1);
    let subjects = [
        plans::reduce::trials(),
        plans::rows::trials(),
        plans::map::trials(),
        plans::index::trials(),
        plans::pool::trials(),
        plans::batch_norm::trials(),
        plans::conv2d::trials(),
        plans::conv2d::tensor_core_trials(),
        delegation::trials(),
        structure::trials(),
        operators::trials(),
        passed_on::trials(),
        burns_faults::trials(),
        indexing::trials(),
        pooling::trials(),
        unported::trials(),
        waiting::trials(),
        elementwise::trials(),
        extension::trials(),
        repeats::trials(),
        settings::trials(),
        #[cfg(feature = "cuda")]
        kernel_cache::trials(),
        reduce::trials(),
        reduce_edges::trials(),
        transforms::trials(),
        softmax::trials(),
        attention::trials(),
        cross_entropy::trials(),
        bce::trials(),
        ops_bce::trials(),
        conv2d::trials(),
        conv_kinds::trials(),
        strided::trials(),
        layout::trials(),
        gradients::batch_norm::trials(),
        gradients::conv2d::trials(),
        gradients::softmax::trials(),
        gradients::cross_entropy::trials(),
        gradients::bce::trials(),
        gradients::reduce::trials(),
        gradients::trials(),
        graphs::trials(),
        programs::trials(),
        threads::trials(),
        failures::trials(),
        large::trials(),
        training::trials(),
        convergence::trials(),
    ];
    let trials = subjects.into_iter().flatten().collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}

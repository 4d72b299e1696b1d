//! The tests for every device, one module to a subject. A test that the device cannot run is reported as ignored.

#[macro_use]
mod trials;

mod attention;
mod bce;
mod burns_faults;
pub mod child;
pub mod compare;
pub mod conv2d;
mod conv_kinds;
mod convergence;
mod cross_entropy;
mod delegation;
mod elementwise;
mod gradients;
mod graphs;
mod group_norm;
pub mod harness;
mod indexing;
mod layout;
mod matmul;
mod norm_layers;
mod norms;
mod operators;
mod ops_bce;
mod passed_on;
mod pooling;
mod programs;
mod quantized;
mod reduce;
mod reduce_edges;
mod repeats;
mod settings;
mod softmax;
mod strided;
mod structure;
pub mod tensors;
mod threads;
pub mod training;
mod transforms;
mod unported;
mod variance;
pub mod waiting;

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
        crate::own::trials(),
        delegation::trials(),
        structure::trials(),
        operators::trials(),
        passed_on::trials(),
        burns_faults::trials(),
        indexing::trials(),
        pooling::trials(),
        unported::trials(),
        quantized::trials(),
        waiting::trials(),
        elementwise::trials(),
        repeats::trials(),
        settings::trials(),
        reduce::trials(),
        reduce_edges::trials(),
        transforms::trials(),
        norms::trials(),
        group_norm::trials(),
        variance::trials(),
        softmax::trials(),
        attention::trials(),
        cross_entropy::trials(),
        bce::trials(),
        ops_bce::trials(),
        conv2d::trials(),
        conv_kinds::trials(),
        matmul::trials(),
        strided::trials(),
        layout::trials(),
        gradients::batch_norm::trials(),
        gradients::chunked::trials(),
        gradients::conv2d::trials(),
        gradients::softmax::trials(),
        gradients::cross_entropy::trials(),
        gradients::bce::trials(),
        gradients::leaves::trials(),
        gradients::reduce::trials(),
        gradients::trials(),
        graphs::trials(),
        programs::trials(),
        threads::trials(),
        training::trials(),
        convergence::trials(),
    ];
    let trials = subjects.into_iter().flatten().collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}

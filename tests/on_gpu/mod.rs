//! The tests that only a GPU, or software Vulkan, can run.

mod append;
mod attention;
mod conv_layers;
pub mod device;
mod dtypes;
mod extension;
mod failures;
mod in_place;
#[cfg(feature = "cuda")]
mod kernel_cache;
mod large;
mod plans;
mod planted_faults;
mod rotary;

use crate::suite::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let subjects = [
        plans::reduce::trials(),
        plans::rows::trials(),
        plans::map::trials(),
        plans::index::trials(),
        plans::pool::trials(),
        plans::batch_norm::trials(),
        plans::conv2d::trials(),
        plans::conv2d::tensor_core_trials(),
        plans::conv_wgmma::trials(),
        conv_layers::trials(),
        plans::matmul::trials(),
        plans::attention::trials(),
        attention::trials(),
        rotary::trials(),
        in_place::trials(),
        append::trials(),
        dtypes::trials(),
        extension::trials(),
        #[cfg(feature = "cuda")]
        kernel_cache::trials(),
        failures::trials(),
        large::trials(),
    ];
    subjects.into_iter().flatten().collect()
}

/// Does a `task` that needs a process of its own.
pub fn serve(task: &str) {
    match task {
        #[cfg(feature = "cuda")]
        "use the cache" => kernel_cache::work(),
        "mix dtypes" => dtypes::mix_default_dtypes(),
        "memcheck" | "racecheck" | "initcheck" => planted_faults::commit(task),
        _ => failures::provoke(task),
    }
}

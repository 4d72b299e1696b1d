//! The tests that concern the CPU alone.

pub mod device;
mod failures;
mod flex;
mod sizes;
mod threads;

use crate::suite::*;

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let subjects = [
        sizes::trials(),
        threads::trials(),
        failures::trials(),
        flex::trials(),
    ];
    subjects.into_iter().flatten().collect()
}

/// Does a `task` that needs a process of its own.
pub fn serve(task: &str) {
    match task {
        "count threads" => threads::count(),
        _ => panic!("there is no task {task}"),
    }
}

//! Starts this program again, for tests that need a process of their own.

use std::{env, process::Command};

use super::{burns_faults, settings};

const TASK: &str = "BURN_JET_TEST_CHILD";

/// Does the task that the parent has set, if there is one.
pub fn serve() -> bool {
    match env::var(TASK).as_deref() {
        Err(_) => return false,
        Ok("report") => settings::report_and_log(),
        Ok("set dtype") => burns_faults::set_default_dtype(),
        Ok(task) => crate::own::serve(task),
    }
    true
}

/// Whether `task` succeeds with these variables set, and its output and errors.
pub fn run(task: &str, variables: &[(&str, &str)]) -> (bool, String, String) {
    run_as(Command::new(env::current_exe().unwrap()), task, variables)
}

/// As [`run`], by a `command` that starts this program or a copy of it.
pub fn run_as(
    mut command: Command,
    task: &str,
    variables: &[(&str, &str)],
) -> (bool, String, String) {
    command.env(TASK, task).envs(variables.iter().copied());
    let output = command.output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    (output.status.success(), out, errors)
}

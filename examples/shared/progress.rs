//! Shows how far training is: a bar on a terminal, plain lines in a pipe or a log.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress {
    bar: ProgressBar,
    steps: usize,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        let style = ProgressStyle::with_template("{elapsed:>4} {wide_bar} {pos}/{len} {msg:24}")
            .expect("the template is well formed");
        let bar = ProgressBar::new(steps as u64)
            .with_style(style)
            .with_message("compiling kernels")
            .with_finish(ProgressFinish::Abandon);
        // The first steps can take a minute: a running clock shows that nothing hangs.
        bar.enable_steady_tick(Duration::from_millis(500));
        Self { bar, steps }
    }

    pub fn show(&self, step: usize, message: String) {
        if self.bar.is_hidden() {
            let seconds = self.bar.elapsed().as_secs_f64();
            eprintln!("{seconds:7.1}s  step {step}/{}, {message}", self.steps);
        } else {
            self.bar.set_position(step as u64);
            self.bar.set_message(message);
        }
    }
}

//! Launches that are prepared once and repeated.
//!
//! Building a kernel's arguments takes longer than a small kernel runs, and depends only on the layouts and sizes of
//! its inputs. So a call that comes again is also made on a [tape], whose notes serve for all later ones.

mod recording;
mod tape;

use std::sync::{Arc, OnceLock};

use burn_jet_kernels::{Error, View};
use cubecl::{client::Client, server::Handle};

use recording::Recording;

/// The launch that is also recorded. Many calls have only one, where a length grows at each step.
const RECORDED: usize = 2;

/// The launches of one call.
#[derive(Default)]
pub(crate) struct Replay {
    launches: usize,
    /// The device's thread fills it in, for which nothing waits.
    recording: Arc<OnceLock<Recording>>,
}

impl Replay {
    /// What `call` makes of `inputs`.
    ///
    /// # Safety
    ///
    /// Each `call` must do the same with its inputs, and each input must have the size and alignment that it had
    /// in the first.
    pub unsafe fn launch(
        &mut self,
        client: &Client,
        inputs: Vec<Handle>,
        call: impl Fn(&Client, Vec<Handle>) -> Result<Vec<View>, Error>,
    ) -> Result<Vec<View>, Error> {
        if let Some(recording) = self.recording.get() {
            return Ok(recording.replay(client, inputs));
        }
        let sizes = Vec::from_iter(inputs.iter().map(Handle::size_in_used));
        let results = call(client, inputs)?;
        self.launches += 1;
        if self.launches == RECORDED {
            let recording = self.recording.clone();
            tape::record(client, &sizes, call, move |notes| {
                recording.get_or_init(|| Recording::new(notes));
            })?;
        }
        Ok(results)
    }
}

//! A call's kernel, for inputs that lie in memory as those of its latest launch did.

use std::iter::zip;

use burn_jet_kernels::{Error, Layout, Limits, View};
use cubecl::{client::Client, server::Handle};

use super::{input::Stored, job::Kernel};
use crate::{replay::Replay, report::Counter};

pub(super) struct Planned {
    inputs: Vec<(Layout, Span)>,
    kernel: Kernel,
    counter: Counter,
    /// With a convolution's own weights, and with their reordered copy.
    replays: [Replay; 2],
}

/// The bytes of a buffer, and whether they start where a kernel can load vectors.
type Span = (u64, bool);

fn span(handle: &Handle) -> Span {
    let start = handle.offset_start.unwrap_or(0);
    (handle.size_in_used(), start.is_multiple_of(16))
}

impl Planned {
    pub fn new(inputs: Vec<View>, kernel: Kernel, counter: Counter) -> Self {
        let stored = |view: View| (view.layout, span(&view.handle));
        Self {
            inputs: inputs.into_iter().map(stored).collect(),
            kernel,
            counter,
            replays: Default::default(),
        }
    }

    pub fn suits(&self, inputs: &[Stored]) -> bool {
        zip(&self.inputs, inputs)
            .all(|((layout, known), input)| input.has(layout) && span(input.handle()) == *known)
    }

    /// Launches on the buffers of inputs that it [suits](Self::suits).
    pub fn launch(
        &mut self,
        client: &Client,
        limits: &Limits,
        mut inputs: Vec<Handle>,
    ) -> Result<Vec<View>, Error> {
        let kept = self.kernel.keep_weights(client, limits, &mut inputs)?;
        let call = |client: &Client, inputs: Vec<Handle>| {
            let view = |(handle, (layout, _)): (_, &(Layout, _))| View {
                handle,
                layout: layout.clone(),
            };
            let mut views = Vec::from_iter(zip(inputs, &self.inputs).map(view));
            if let Some(layout) = &kept {
                views[1].layout.clone_from(layout);
            }
            self.kernel.launch(client, limits, views)
        };
        let replay = &mut self.replays[usize::from(kept.is_some())];
        let results = match self.kernel.always_does_the_same() {
            // SAFETY: the inputs suit, and the copies of weights have one size.
            true => unsafe { replay.launch(client, inputs, call) },
            false => call(client, inputs),
        }?;
        self.counter.count();
        Ok(results)
    }
}

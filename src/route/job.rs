//! Remembers how each call was launched, so that the same call again costs no planning.

use std::{
    any::Any,
    collections::HashMap,
    hash::{BuildHasher, Hash},
    sync::{Arc, Mutex, PoisonError},
};

use burn_backend::{DType, Shape};
use burn_cubecl_fusion::CubeFusionHandle;
use burn_jet_kernels::{
    Error, Layout, Limits, View, map,
    replay::{Recorder, Recording, Taped},
};
use burn_std::Strides;
use cubecl::{Runtime, client::ComputeClient};

use super::stream::element;
use crate::{Family, Route, report::Counter};

/// The most calls that a device remembers. With one more, it starts afresh.
const MOST_CALLS: usize = 4096;
/// The most sets of layouts that a call remembers. With one more, it forgets the oldest.
const MOST_LAYOUTS: usize = 8;

pub(super) type Launched = Result<Launch, Error>;

/// What a launch gives.
pub(super) struct Launch {
    outputs: Vec<View>,
    /// The report's name for the kernel.
    kernel: String,
    copies: usize,
}

impl Launch {
    pub fn new(outputs: Vec<View>, kernel: impl ToString) -> Self {
        Self {
            outputs,
            kernel: kernel.to_string(),
            copies: 0,
        }
    }

    /// Tells the report how many tensors it copies into another layout.
    pub fn with_copies(self, copies: usize) -> Self {
        Self { copies, ..self }
    }
}

/// What a kernel is asked for. Equal jobs on inputs that are laid out alike must launch alike.
pub(super) trait Job<R: Runtime>: Any + Send + Sync {
    /// Whether it writes to its first input. It gets a copy of one that is shared or overlaps.
    fn updates_first(&self) -> bool {
        false
    }

    fn launch(&self, client: &ComputeClient<R>, limits: &Limits, inputs: Vec<View>) -> Launched;
}

/// A call as the caller's thread knows it, but for its job.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature {
    pub family: Family,
    pub operator: &'static str,
    pub inputs: Vec<(Shape, DType)>,
    pub outputs: Vec<(Shape, DType)>,
}

/// The calls that a device has seen, by their hash.
pub(super) struct Calls<R: Runtime> {
    device: Arc<(Limits, Recorder<R>)>,
    known: Mutex<HashMap<u64, Arc<Call<R>>>>,
}

impl<R: Runtime> Calls<R> {
    pub fn new(device: &R::Device, limits: Limits) -> Self {
        Self {
            device: Arc::new((limits, Recorder::new(device))),
            known: Mutex::default(),
        }
    }

    /// The call with this signature and job.
    pub fn find<J: Job<Taped<R>> + Hash + Eq>(&self, signature: Signature, job: J) -> Arc<Call<R>> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let hash = known.hasher().hash_one((&signature, &job));
        if let Some(call) = known.get(&hash)
            && call.signature == signature
            && (&*call.job as &dyn Any).downcast_ref() == Some(&job)
        {
            return call.clone();
        }
        if known.len() >= MOST_CALLS {
            known.clear();
        }
        let call = Arc::new(Call {
            signature,
            job: Box::new(job),
            device: self.device.clone(),
            prepared: Mutex::default(),
        });
        known.insert(hash, call.clone());
        call
    }
}

/// A call, and its launches for the layouts that its inputs have had.
pub(super) struct Call<R: Runtime> {
    pub signature: Signature,
    job: Box<dyn Job<Taped<R>>>,
    device: Arc<(Limits, Recorder<R>)>,
    prepared: Mutex<Vec<Prepared<R>>>,
}

struct Prepared<R: Runtime> {
    /// The strides of each input, and the size of its buffer.
    inputs: Vec<(Strides, u64)>,
    /// Whether the job updates a first input that something else holds too.
    is_shared: bool,
    recording: Recording<R>,
    /// The strides of each output.
    outputs: Vec<Strides>,
    /// The rows of the report that each call adds one to.
    counters: Vec<Counter>,
}

impl<R: Runtime> Call<R> {
    /// Launches the call on `inputs`, and gives each output to `take`.
    pub fn run(
        &self,
        inputs: &[CubeFusionHandle<R>],
        mut take: impl FnMut(CubeFusionHandle<R>),
    ) -> Result<(), Error> {
        let mut all = self.prepared.lock().unwrap_or_else(PoisonError::into_inner);
        let alike = |(held, (strides, size)): (&CubeFusionHandle<R>, &(Strides, u64))| {
            held.strides == *strides
                && held.handle.size_in_used() == *size
                && held.handle.offset_start.unwrap_or(0).is_multiple_of(16)
        };
        let is_shared = self.job.updates_first() && !inputs[0].handle.can_mut();
        let fits = |prepared: &Prepared<R>| {
            prepared.is_shared == is_shared && inputs.iter().zip(&prepared.inputs).all(alike)
        };
        let prepared = match all.iter().position(fits) {
            Some(at) => &all[at],
            None => {
                all.insert(0, self.prepare(inputs, is_shared)?);
                all.truncate(MOST_LAYOUTS);
                &all[0]
            }
        };

        let CubeFusionHandle { client, device, .. } = &inputs[0];
        let buffers = inputs.iter().map(|held| held.handle.clone()).collect();
        // SAFETY: the buffers are aligned, and have the recorded sizes.
        let handles = unsafe { prepared.recording.replay(client, buffers) };
        let outputs = prepared.outputs.iter().zip(&self.signature.outputs);
        for (handle, (strides, &(_, dtype))) in handles.zip(outputs) {
            take(CubeFusionHandle {
                client: client.clone(),
                device: device.clone(),
                dtype,
                strides: strides.clone(),
                handle,
                qparams: None,
            });
        }
        prepared.counters.iter().for_each(Counter::count);
        Ok(())
    }

    fn prepare(
        &self,
        inputs: &[CubeFusionHandle<R>],
        is_shared: bool,
    ) -> Result<Prepared<R>, Error> {
        let (signature, (limits, recorder)) = (&self.signature, &*self.device);
        let view = |(held, (shape, _)): (&CubeFusionHandle<R>, &(Shape, DType))| View {
            layout: Layout {
                dtype: element(held.dtype),
                shape: shape.to_vec(),
                strides: held.strides.to_vec(),
            },
            handle: held.handle.clone(),
        };
        let views: Vec<View> = inputs.iter().zip(&signature.inputs).map(view).collect();
        let mut counters = Vec::new();
        let recording = recorder.record(&views, |client, mut views| {
            if is_shared || self.job.updates_first() && views[0].layout.overlaps() {
                let own = Layout::row_major(views[0].layout.dtype, &views[0].layout.shape);
                (views[0], _) = map::copy(client, limits, views[0].clone(), 0, own)?;
            }
            let launch = self.job.launch(client, limits, views)?;
            let (family, operator) = (signature.family, signature.operator);
            let copy = || Route::Kernel(format!("for {operator}"));
            counters.resize_with(launch.copies, || {
                Counter::of(Family::Layout, "copy", copy())
            });
            counters.push(Counter::of(family, operator, Route::Kernel(launch.kernel)));
            Ok(launch.outputs)
        })?;
        let outputs = recording.layouts().zip(&signature.outputs);
        Ok(Prepared {
            inputs: Vec::from_iter(
                inputs
                    .iter()
                    .map(|held| (held.strides.clone(), held.handle.size_in_used())),
            ),
            outputs: Vec::from_iter(
                outputs.map(|(layout, (shape, _))| strides_for_burn(layout, shape)),
            ),
            is_shared,
            counters,
            recording,
        })
    }
}

/// The strides of an output. burn copies a tensor whose strides are not the usual row-major ones,
/// even where they differ only along axes of length 1, so those get the usual ones if they can.
fn strides_for_burn(layout: &Layout, shape: &Shape) -> Strides {
    match layout.is_row_major() {
        true => Layout::row_major(layout.dtype, shape).strides.into(),
        false => layout.strides.clone().into(),
    }
}

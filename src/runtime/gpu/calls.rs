//! Remembers how each call was launched, so that the same call again costs no planning.

use std::{
    any::Any,
    hash::{BuildHasher, Hash},
    num::NonZero,
    sync::Arc,
};

use burn_backend::{DType, Shape};
use burn_jet_kernels::{
    Error, Layout, Limits, View, map,
    replay::{Recorder, Recording},
};
use burn_std::Strides;
use cubecl::{Runtime, server::Handle};
use hashbrown::DefaultHashBuilder;
use lru::LruCache;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{
    Family,
    report::Counter,
    runtime::{Job, element, failure::caught},
};

/// The most calls that a device remembers.
const MOST_CALLS: NonZero<usize> = NonZero::new(8192).unwrap();

/// The [numbers](Job::numbers) of one call.
pub(super) type Numbers = SmallVec<[u32; 16]>;

/// A call, but for its job.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature {
    pub family: Family,
    pub operator: &'static str,
    /// With the size of each one's buffer.
    pub inputs: SmallVec<[(Shape, Strides, DType, u64); 12]>,
    /// Whether the job updates a first input that something else holds too.
    pub is_shared: bool,
}

/// The calls that a device has seen, by their hash.
pub(super) struct Calls<R: Runtime> {
    limits: Limits,
    /// Whether a kernel may get one buffer twice, which shaders forbid.
    overwrites: bool,
    recorder: Recorder<R>,
    hasher: DefaultHashBuilder,
    known: Mutex<LruCache<u64, Arc<Prepared<R>>>>,
}

/// A call, and its launches.
pub(super) struct Prepared<R: Runtime> {
    pub signature: Signature,
    job: Box<dyn Any + Send + Sync>,
    pub recording: Recording<R>,
    /// The places of an input and of an allocation that may be one buffer.
    overwritable: Vec<(usize, usize)>,
    /// The rows of the report that each call adds one to.
    counters: Vec<Counter>,
}

impl<R: Runtime> Calls<R> {
    pub(super) fn new(device: &R::Device, limits: Limits, overwrites: bool) -> Self {
        Self {
            limits,
            overwrites,
            recorder: Recorder::new(device),
            hasher: DefaultHashBuilder::default(),
            known: Mutex::new(LruCache::new(MOST_CALLS)),
        }
    }

    /// The launches of `job` on `buffers` as `signature` describes them, or why there are none.
    pub fn prepared<J: Job>(
        &self,
        signature: Signature,
        mut job: J,
        buffers: &[Handle],
    ) -> Result<(Arc<Prepared<R>>, Numbers), String> {
        let numbers = Numbers::from_slice(job.numbers());
        job.numbers().fill(0);
        let hash = self.hasher.hash_one((&signature, &job));
        if let Some(call) = self.known.lock().get(&hash)
            && call.signature == signature
            && call.job.downcast_ref() == Some(&job)
        {
            return Ok((call.clone(), numbers));
        }
        let call = caught(|| self.prepare(signature, job, buffers))?;
        let call = Arc::new(call.map_err(|error| error.to_string())?);
        self.known.lock().put(hash, call.clone());
        Ok((call, numbers))
    }

    fn prepare<J: Job>(
        &self,
        signature: Signature,
        mut job: J,
        buffers: &[Handle],
    ) -> Result<Prepared<R>, Error> {
        let (family, operator, limits) = (signature.family, signature.operator, &self.limits);
        let views = signature.inputs.iter().zip(buffers);
        let views = views.map(|((shape, strides, dtype, _), handle)| View {
            layout: Layout {
                dtype: element(*dtype),
                shape: shape.to_vec(),
                strides: strides.to_vec(),
            },
            handle: handle.clone(),
        });
        let (views, mut counters) = (Vec::from_iter(views), Vec::new());
        let (count, mut overwritable) = (job.numbers().len(), Vec::new());
        let recording = Recording::with_numbers(count, |numbers| {
            job.numbers().copy_from_slice(numbers);
            self.recorder.record(&views, |client, mut views| {
                if signature.is_shared || J::UPDATES_FIRST && views[0].layout.overlaps() {
                    let own = Layout::row_major(views[0].layout.dtype, &views[0].layout.shape);
                    (views[0], _) = map::copy(client, limits, views[0].clone(), own)?;
                }
                let launch = job.launch(client, limits, views)?;
                counters = launch.counters(family, operator).collect();
                overwritable = launch.overwritable;
                Ok(launch.outputs)
            })
        })?;
        job.numbers().fill(0);
        let places = Vec::from_iter(recording.places());
        let placed = |(input, output): (usize, usize)| (input, places[output]);
        let overwritable = overwritable.into_iter().filter(|_| self.overwrites);
        Ok(Prepared {
            overwritable: overwritable.map(placed).collect(),
            signature,
            job: Box::new(job),
            recording,
            counters,
        })
    }
}

impl<R: Runtime> Prepared<R> {
    /// An input among `buffers` that can stand for the next allocation, of so many `bytes`. Nothing else has it, an
    /// earlier allocation included.
    pub fn overwritten(&self, buffers: &[Handle], bytes: u64) -> Option<Handle> {
        let pairs = self.overwritable.iter();
        let inputs = pairs.filter(|pair| pair.1 == buffers.len());
        let mut inputs = inputs.map(|pair| &buffers[pair.0]);
        // A small part of a large buffer would keep all of that alive.
        let is_free = |input: &&Handle| {
            input.size() == bytes && input.offset_start.unwrap_or(0) == 0 && input.can_mut()
        };
        inputs.find(is_free).cloned()
    }

    /// Counts one more call, and panics unless `buffers` fit it: they are aligned, and have the recorded sizes.
    pub fn admit(&self, buffers: &[Handle]) {
        let fits = |(buffer, (.., size)): (&Handle, &(_, _, _, u64))| {
            buffer.size_in_used() == *size && buffer.offset_start.unwrap_or(0).is_multiple_of(16)
        };
        assert!(
            buffers.iter().zip(&self.signature.inputs).all(fits),
            "burn-jet: {} needs tensors that start at a multiple of 16 bytes",
            self.signature.operator
        );
        self.counters.iter().for_each(Counter::count);
    }
}

//! Launches that are prepared once and repeated.
//!
//! Planning a call and building cubecl's arguments take longer than a small kernel runs. Both
//! depend only on the layouts and sizes of the inputs. So a [`Recorder`] runs them against a
//! runtime that merely takes notes, and the [`Recording`] repeats the notes on any such inputs.

mod tape;

use std::{any::Any, sync::Arc};

use bytemuck::{cast_slice, cast_slice_mut};
use cubecl::{
    CompilationError, Compiler, CubeTask,
    backtrace::BackTrace,
    device::{Device, DeviceId},
    prelude::*,
    server::{
        Binding, Handle, KernelArguments, MetadataBindingInfo, TensorMapBinding, TensorMapMeta,
    },
};
use cubecl_runtime::kernel::CompiledKernel;

use parking_lot::Mutex;
pub use tape::Taped;
use tape::{Notes, place_of, placeholder, skipped_bytes};

use crate::{Error, Layout, View, cuda, error::ensure, map};

/// Whether programs often call the kernel of this `name` several times in a row, on other tensors: an optimiser for its
/// parameters, and a step of decoding for its queries, keys and values.
pub fn comes_in_runs(name: &str) -> bool {
    let modules = ["map::straight", "matmul::streamed", "rotary", "append"];
    modules
        .iter()
        .any(|module| name.contains(&format!("burn_jet_kernels::{module}::")))
}

/// Makes recordings for one device.
pub struct Recorder<R: Runtime>(Arc<Mutex<ComputeClient<Taped<R>>>>);

impl<R: Runtime> Recorder<R> {
    /// The recorder of `device`. cubecl allows a device one tape, so its recorders take turns.
    pub fn new(device: &R::Device) -> Self {
        static FIRSTS: Mutex<Vec<(DeviceId, Box<dyn Any + Send>)>> = Mutex::new(Vec::new());
        let mut firsts = FIRSTS.lock();
        let mut of_device = firsts.iter().filter(|(id, _)| *id == device.to_id());
        if let Some(first) = of_device.find_map(|(_, first)| first.downcast_ref::<Self>()) {
            return Self(first.0.clone());
        }
        let client = Arc::new(Mutex::new(Taped::client(device)));
        firsts.push((device.to_id(), Box::new(Self(client.clone()))));
        Self(client)
    }

    /// Notes what `launch` does with tensors like `inputs`. Nothing reaches the device.
    pub fn record(
        &self,
        inputs: &[View],
        launch: impl FnOnce(&ComputeClient<Taped<R>>, Vec<View>) -> Result<Vec<View>, Error>,
    ) -> Result<Recording<R>, Error> {
        let client = self.0.lock();
        let stand_in = |(place, view): (usize, &View)| {
            view.layout.check(&view.handle)?;
            Ok(View {
                handle: placeholder(place, view.handle.size_in_used()),
                layout: view.layout.clone(),
            })
        };
        let views = inputs.iter().enumerate().map(stand_in);
        let views = views.collect::<Result<_, Error>>()?;
        client.info().begin(inputs.len());
        let outputs = launch(&client, views);
        let Notes {
            allocations,
            launches,
            ..
        } = tape::finish(&client);

        let output = |view: View| (place_of(view.handle.offset_start), view.layout);
        Ok(Recording {
            allocations,
            launches: launches.into_iter().map(Launch::new).collect(),
            outputs: outputs?.into_iter().map(output).collect(),
        })
    }
}

/// The allocations and launches of one call. Buffers go by their place: first the inputs, and then
/// the allocations.
pub struct Recording<R: Runtime> {
    allocations: Vec<usize>,
    launches: Vec<Launch<R>>,
    outputs: Vec<(usize, Layout)>,
}

struct Launch<R: Runtime> {
    kernel: Arc<Kernel<R::Compiler>>,
    count: CubeCount,
    buffers: Vec<usize>,
    /// Each with the bytes of its buffer that lie before it.
    maps: Vec<(usize, u64, TensorMapMeta)>,
    scalars: Vec<u64>,
    /// Where the call's numbers go among the scalars' halves, each with its place among those numbers.
    numbers: Vec<(usize, usize)>,
}

impl<R: Runtime> Launch<R> {
    fn new((task, count, arguments): tape::Launch<R>) -> Self {
        let mut buffers =
            Vec::from_iter(arguments.buffers.iter().map(|b| place_of(b.offset_start)));
        let map = |map: TensorMapBinding| {
            let offset = map.binding.offset_start;
            (place_of(offset), skipped_bytes(offset), map.map)
        };
        let maps = Vec::from_iter(arguments.tensor_maps.into_iter().map(map));
        let mut scalars = arguments.info.data;
        // At each launch cubecl would upload the maps' shapes, which no kernel of ours reads. They
        // are the argument after the buffers, so any buffer can stand there.
        if let Some(&(place, ..)) = maps.first() {
            scalars.truncate(arguments.info.dynamic_metadata_offset);
            buffers.push(place);
        }
        Self {
            kernel: Arc::new(Kernel::new(task)),
            count,
            buffers,
            maps,
            scalars,
            numbers: Vec::new(),
        }
    }
}

impl<R: Runtime> Recording<R> {
    /// The recording of a call whose `count` numbers are only launch arguments, and may differ at each replay. `record` takes
    /// the bits to use for them.
    ///
    /// cubecl packs the arguments as it likes. So each number stands in for itself twice, and is found by what differs.
    pub fn with_numbers(
        count: usize,
        mut record: impl FnMut(&[u32]) -> Result<Self, Error>,
    ) -> Result<Self, Error> {
        const MARK: u32 = 1 << 30;
        let marked = |mark| Vec::from_iter((0..count as u32).map(|place| place | mark));
        let other = (count > 0).then(|| record(&marked(MARK))).transpose()?;
        let mut recording = record(&marked(0))?;
        let others = other.iter().flat_map(|other| &other.launches);
        for (launch, other) in recording.launches.iter_mut().zip(others) {
            let [own, other] =
                [&launch.scalars, &other.scalars].map(|words| cast_slice::<_, u32>(words));
            for (at, (&own, &other)) in own.iter().zip(other).enumerate() {
                if own != other {
                    let is_number = (own as usize) < count && own | MARK == other;
                    ensure!(is_number, Plan, "a launch depends on the value of a number");
                    launch.numbers.push((at, own as usize));
                }
            }
        }
        Ok(recording)
    }

    /// The layout of each output.
    pub fn layouts(&self) -> impl Iterator<Item = &Layout> {
        self.outputs.iter().map(|(_, layout)| layout)
    }

    /// The bytes of each buffer that the call allocates.
    pub fn allocations(&self) -> &[usize] {
        &self.allocations
    }

    /// The place of each output among the buffers.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.outputs.iter().map(|&(place, _)| place)
    }

    /// The launches on `buffers`, which are the inputs and then the allocations, with the bits of any [`numbers`](Self::with_numbers).
    pub fn launches(
        &self,
        buffers: &[Binding],
        numbers: &[u32],
    ) -> impl Iterator<Item = tape::Launch<R>> {
        let map = |(place, skipped, map): &(usize, u64, TensorMapMeta)| {
            let mut binding = buffers[*place].clone();
            *binding.offset_start.get_or_insert(0) += skipped;
            let map = map.clone();
            TensorMapBinding { binding, map }
        };
        self.launches.iter().map(move |launch| {
            let mut scalars = launch.scalars.clone();
            for &(at, number) in &launch.numbers {
                cast_slice_mut(&mut scalars)[at] = numbers[number];
            }
            let arguments = KernelArguments {
                buffers: (launch.buffers.iter().map(|&place| buffers[place].clone())).collect(),
                info: MetadataBindingInfo::new(scalars, launch.scalars.len()),
                tensor_maps: launch.maps.iter().map(map).collect(),
            };
            let task: Box<dyn CubeTask<_>> = Box::new(Replayed(launch.kernel.clone()));
            (task, launch.count.clone(), arguments)
        })
    }

    /// Runs the call on the tensors in `buffers`, and returns its outputs.
    ///
    /// # Safety
    ///
    /// Each buffer must have the size of the recorded one, and start at a multiple of 16 bytes.
    pub unsafe fn replay<Q: Runtime<Compiler = R::Compiler>>(
        &self,
        client: &ComputeClient<Q>,
        mut buffers: Vec<Handle>,
        numbers: &[u32],
    ) -> impl Iterator<Item = Handle> {
        buffers.extend(self.allocations.iter().map(|&size| client.empty(size)));
        let bindings = Vec::from_iter(buffers.iter().cloned().map(Handle::binding));
        for (task, count, arguments) in self.launches(&bindings, numbers) {
            // SAFETY: the recorded launch was sound for buffers of these sizes.
            unsafe { client.launch_unchecked(task, count, arguments) };
        }
        self.places().map(move |place| buffers[place].clone())
    }
}

struct Kernel<C: Compiler> {
    task: Box<dyn CubeTask<C>>,
    /// A digest of the task's own, which cubecl would copy once and hash twice at each launch.
    id: KernelId,
}

impl<C: Compiler> Kernel<C> {
    fn new(task: Box<dyn CubeTask<C>>) -> Self {
        let whole = task.id();
        let id = KernelId::new::<Self>().cube_dim(whole.cube_dim);
        let id = id.info(whole.stable_hash());
        Self { task, id }
    }
}

/// One more launch of a kernel.
struct Replayed<C: Compiler>(Arc<Kernel<C>>);

impl<C: Compiler> KernelMetadata for Replayed<C> {
    fn name(&self) -> &'static str {
        self.0.task.name()
    }

    fn id(&self) -> KernelId {
        self.0.id.clone()
    }

    fn address_type(&self) -> StorageType {
        self.0.task.address_type()
    }
}

impl<C: Compiler> CubeTask<C> for Replayed<C> {
    fn compile(
        &self,
        compiler: &mut C,
        options: &C::CompilationOptions,
        mode: ExecutionMode,
        address: StorageType,
    ) -> Result<CompiledKernel<C>, CompilationError> {
        let mut kernel = self.0.task.compile(compiler, options, mode, address)?;
        kernel.source = cuda::finished(kernel.source).map_err(|reason| {
            let backtrace = BackTrace::capture();
            CompilationError::Generic { reason, backtrace }
        })?;
        if map::overwrites(self.name()) {
            kernel.source = kernel.source.replace("* __restrict__ buffer_", "* buffer_");
        }
        Ok(kernel)
    }
}

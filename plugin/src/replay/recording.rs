//! The allocations and launches of one call, for any buffers of the same sizes.

use std::sync::Arc;

use burn_jet_kernels::{Layout, View};
use cubecl::{
    CubeKernel,
    client::Client,
    ir::ElemType,
    prelude::{CubeCount, KernelDefinition, KernelId, KernelMetadata},
    server::{
        BufferBinding, Handle, KernelArguments, KernelResource, MetadataBindingInfo,
        TensorMapBinding, TensorMapMeta,
    },
};
use cubecl_server::kernel::BufferIOAttr;

use super::tape::Notes;

pub(super) struct Recording {
    allocations: Vec<u64>,
    launches: Vec<Launch>,
    results: Vec<(Part, Layout)>,
}

struct Launch {
    kernel: Replayed,
    count: CubeCount,
    resources: Vec<(Part, Option<TensorMapMeta>)>,
    declared_io: Vec<BufferIOAttr>,
    info: MetadataBindingInfo,
}

/// A buffer, without so many bytes at its start and its end.
struct Part {
    /// Among the inputs, and then the allocations.
    place: usize,
    start: u64,
    end: u64,
}

impl Part {
    fn of(&self, buffers: &[Handle]) -> Handle {
        let whole = buffers[self.place].clone();
        whole.offset_start(self.start).offset_end(self.end)
    }
}

impl Recording {
    pub fn new(notes: Notes) -> Self {
        let part = |binding: BufferBinding| Part {
            place: (notes.memories.iter())
                .position(|id| *id == binding.memory.id())
                .expect("an input or an allocation"),
            start: binding.offset_start.unwrap_or(0),
            end: binding.offset_end.unwrap_or(0),
        };
        let resource = |resource| match resource {
            KernelResource::Buffer(binding) => (part(binding), None),
            KernelResource::TensorMap(it) => (part(it.binding), Some(it.map)),
        };
        let launches = notes.launches.into_iter();
        let launches = launches.map(|(kernel, count, arguments)| Launch {
            kernel: Replayed(Arc::new((kernel.id(), kernel))),
            count,
            resources: arguments.resources.into_iter().map(resource).collect(),
            declared_io: arguments.declared_io,
            info: arguments.info,
        });
        let result = |view: View| (part(view.handle.binding()), view.layout);
        Self {
            launches: launches.collect(),
            results: notes.results.into_iter().map(result).collect(),
            allocations: notes.allocations,
        }
    }

    /// Makes the call on these inputs, and gives its results.
    pub fn replay(&self, client: &Client, mut buffers: Vec<Handle>) -> Vec<View> {
        let allocate = |&bytes| client.empty(bytes as usize);
        buffers.extend(self.allocations.iter().map(allocate));
        let resource = |(part, map): &(Part, Option<TensorMapMeta>)| {
            let binding = part.of(&buffers).binding();
            match map.clone() {
                Some(map) => KernelResource::TensorMap(TensorMapBinding { binding, map }),
                None => KernelResource::Buffer(binding),
            }
        };
        for launch in &self.launches {
            let info = &launch.info;
            let arguments = KernelArguments {
                resources: launch.resources.iter().map(resource).collect(),
                declared_io: launch.declared_io.clone(),
                info: MetadataBindingInfo::new(info.data.clone(), info.dynamic_metadata_offset),
            };
            let kernel = Box::new(launch.kernel.clone());
            client.launch(kernel, launch.count.clone(), arguments);
        }
        let result = |(part, layout): &(Part, Layout)| View {
            handle: part.of(&buffers),
            layout: layout.clone(),
        };
        self.results.iter().map(result).collect()
    }
}

/// A kernel with its name for cubecl, which it would build anew from its compile-time arguments.
#[derive(Clone)]
struct Replayed(Arc<(KernelId, Box<dyn CubeKernel>)>);

impl KernelMetadata for Replayed {
    fn name(&self) -> &'static str {
        self.0.1.name()
    }

    fn id(&self) -> KernelId {
        self.0.0.clone()
    }

    fn address_type(&self) -> ElemType {
        self.0.1.address_type()
    }
}

impl CubeKernel for Replayed {
    fn define(&self) -> KernelDefinition {
        self.0.1.define()
    }
}

//! A tensor that a call reads.

use std::borrow::Cow;

use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::untile};
use burn_fusion::stream::Context;
use burn_ir::{BackendIr, TensorHandle, TensorId};
use burn_jet_kernels::{Layout, View};
use cubecl::server::Handle;

use super::call::element;
use crate::{strides, wide};

pub(super) struct Input {
    pub id: TensorId,
    /// Whether we read its copy in f32, if it has one.
    pub takes_copy: bool,
    /// Where that is not its own, from which it differs in axes of length 1.
    pub shape: Option<Vec<usize>>,
}

/// An input as it lies in memory.
pub(super) struct Stored<'a> {
    buffer: Cow<'a, CubeFusionHandle>,
    /// Its own shape, and that under which it is read.
    lengths: &'a [usize],
    shape: &'a [usize],
}

impl Input {
    pub fn read<'a>(&'a self, context: &'a Context<CubeFusionHandle>) -> Stored<'a> {
        let tensor = &context.tensors[&self.id];
        let copy = self.takes_copy.then(|| wide::copy_of(tensor)).flatten();
        let mut buffer = copy.map(Cow::Owned).unwrap_or_else(|| {
            let own = context.handles.get_handle_ref(&tensor.id);
            Cow::Borrowed(own.expect("burn starts no run with an input that has failed"))
        });
        if buffer.tiles.is_some() {
            let (handle, shape) = (buffer.into_owned(), tensor.shape.clone());
            let tiled = CubeBackend::float_tensor(TensorHandle { handle, shape });
            buffer = Cow::Owned(untile(tiled).into());
        }
        Stored {
            buffer,
            lengths: &tensor.shape,
            shape: self.shape.as_deref().unwrap_or(&tensor.shape),
        }
    }
}

impl Stored<'_> {
    pub fn handle(&self) -> &Handle {
        &self.buffer.handle
    }

    /// Whether its [view](Self::view) would have this `layout`, which is of its shape.
    pub fn has(&self, layout: &Layout) -> bool {
        let own = strides::of_long_axes(self.lengths, &self.buffer.strides);
        layout.dtype == element(self.buffer.dtype)
            && own.eq(strides::of_long_axes(&layout.shape, &layout.strides))
    }

    pub fn view(&self) -> View {
        View {
            handle: self.handle().clone(),
            layout: Layout {
                dtype: element(self.buffer.dtype),
                shape: self.shape.to_vec(),
                strides: strides::usual(self.lengths, &self.buffer.strides, self.shape),
            },
        }
    }
}

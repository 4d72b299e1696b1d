//! A tensor that a call reads.

use std::borrow::Cow;

use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::untile};
use burn_fusion::stream::Context;
use burn_ir::{BackendIr, TensorHandle, TensorId};
use burn_jet_kernels::{Layout, View};

use super::call::element;
use crate::{strides, wide};

pub(super) struct Input {
    pub id: TensorId,
    /// Whether we read its copy in f32, if it has one.
    pub takes_copy: bool,
    /// Where that is not its own, from which it differs in axes of length 1.
    pub shape: Option<Vec<usize>>,
}

impl Input {
    /// Takes the layout of the latest launch, and gives with the view whether that still holds.
    pub fn read(&self, context: &Context<CubeFusionHandle>, known: Option<Layout>) -> (View, bool) {
        let tensor = &context.tensors[&self.id];
        let copy = self.takes_copy.then(|| wide::copy_of(tensor)).flatten();
        let mut handle = copy.map(Cow::Owned).unwrap_or_else(|| {
            let own = context.handles.get_handle_ref(&tensor.id);
            Cow::Borrowed(own.expect("burn starts no run with an input that has failed"))
        });
        if handle.tiles.is_some() {
            let (tiled, shape) = (handle.into_owned(), tensor.shape.clone());
            let tiled = CubeBackend::float_tensor(TensorHandle {
                handle: tiled,
                shape,
            });
            handle = Cow::Owned(untile(tiled).into());
        }

        let dtype = element(handle.dtype);
        let holds = |layout: &Layout| {
            let own = strides::of_long_axes(&tensor.shape, &handle.strides);
            layout.dtype == dtype && own.eq(strides::of_long_axes(&layout.shape, &layout.strides))
        };
        let known = known.filter(holds);
        let is_known = known.is_some();
        let layout = known.unwrap_or_else(|| {
            let shape = self.shape.as_deref().unwrap_or(&tensor.shape);
            Layout {
                dtype,
                shape: shape.to_vec(),
                strides: strides::usual(&tensor.shape, &handle.strides, shape),
            }
        });
        let handle = handle.handle.clone();
        (View { handle, layout }, is_known)
    }
}

//! The strides of axes of length 1.
//!
//! They address nothing. But with a small one, burn's fused kernels load no vectors from the tensor,
//! and then go wrong where they overwrite it or follow its layout.

use burn_cubecl::fusion::CubeFusionHandle;
use burn_fusion::stream::Context;
use burn_ir::TensorId;

pub(crate) fn of_long_axes(lengths: &[usize], strides: &[usize]) -> impl Iterator<Item = usize> {
    let axes = lengths.iter().zip(strides);
    axes.filter(|(len, _)| **len != 1)
        .map(|(_, stride)| *stride)
}

/// The `strides` of a tensor with `lengths`, under a `shape` that may differ in axes of length 1.
/// Each of those gets the stride that it has in a compact tensor.
pub(crate) fn usual(lengths: &[usize], strides: &[usize], shape: &[usize]) -> Vec<usize> {
    let mut long = of_long_axes(lengths, strides);
    let stride = |(axis, &len)| match len {
        1 => shape[axis + 1..].iter().product(),
        _ => long.next().expect("the same long axes"),
    };
    shape.iter().enumerate().map(stride).collect()
}

/// Gives a tensor of the run its [`usual`] strides, if it exists by now.
pub(crate) fn make_usual(context: &mut Context<CubeFusionHandle>, id: &TensorId) {
    let tensor = &context.tensors[id];
    let is_plain = |handle: &&CubeFusionHandle| handle.tiles.is_none() && handle.qparams.is_none();
    if let Some(handle) = context.handles.get_handle_ref(&tensor.id).filter(is_plain) {
        let strides = usual(&tensor.shape, &handle.strides, &tensor.shape);
        if strides != handle.strides[..] {
            let (strides, handle) = (strides.into(), handle.clone());
            context
                .handles
                .register_handle(tensor.id, CubeFusionHandle { strides, ..handle });
        }
    }
}

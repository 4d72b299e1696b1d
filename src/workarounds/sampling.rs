//! burn's `grid_sample_2d` takes places in the images' own type, where bf16 cannot tell neighbouring
//! pixels apart, and gives NaN for an infinite place. For a mode that it lacks, it panics on the device's
//! thread.

use burn_backend::{
    Backend, DType, TensorMetadata,
    ops::{GridSampleOptions, GridSamplePaddingMode, InterpolateMode},
    tensor::FloatTensor,
};

/// A place this far out meets no pixel of an image of any size.
const FAR: i32 = 3;

/// What `by_burn` samples, given places that it takes well.
pub(crate) fn grid_sample_2d<B: Backend>(
    operands: [FloatTensor<B>; 2],
    options: GridSampleOptions,
    by_burn: impl FnOnce(FloatTensor<B>, FloatTensor<B>, GridSampleOptions) -> FloatTensor<B>,
) -> FloatTensor<B> {
    let (mode, dtype) = (&options.mode, operands[0].dtype());
    assert!(
        matches!(mode, InterpolateMode::Bilinear),
        "burn-jet: burn's grid_sample_2d is bilinear only, but the mode is {mode:?}"
    );
    let wide = if dtype == DType::F64 {
        dtype
    } else {
        DType::F32
    };
    let cast = |tensor: FloatTensor<B>, dtype: DType| match tensor.dtype() == dtype {
        true => tensor,
        false => B::float_cast(tensor, dtype.into()),
    };
    let [images, grid] = operands.map(|tensor| cast(tensor, wide));
    let grid = match options.padding_mode {
        GridSamplePaddingMode::Reflection => grid,
        _ => B::float_clamp(grid, (-FAR).into(), FAR.into()),
    };
    cast(by_burn(images, grid, options), dtype)
}

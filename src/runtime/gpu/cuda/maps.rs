//! Describes tensors to the tensor memory accelerator, for the kinds of map that our kernels have.

use std::mem::MaybeUninit;

use cubecl::{
    ir::{ElemType, FloatKind, StorageType},
    prelude::{OobFill, TensorMapFormat, TensorMapInterleave, TensorMapPrefetch, TensorMapSwizzle},
    server::TensorMapMeta,
};
use cudarc::driver::sys::{
    CUtensorMap, CUtensorMapDataType, CUtensorMapDataType::*,
    CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE, CUtensorMapL2promotion::*,
    CUtensorMapSwizzle, CUtensorMapSwizzle::*, cuTensorMapEncodeIm2col, cuTensorMapEncodeTiled,
};
use smallvec::SmallVec;

/// The element and the swizzle of a map that [`encode`] takes.
fn kind(map: &TensorMapMeta) -> Option<(CUtensorMapDataType, CUtensorMapSwizzle)> {
    let StorageType::Scalar(ElemType::Float(float)) = map.storage_ty else {
        return None;
    };
    let element = match float {
        FloatKind::F16 => CU_TENSOR_MAP_DATA_TYPE_FLOAT16,
        FloatKind::BF16 => CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
        FloatKind::F32 => CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        FloatKind::TF32 => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
        _ => return None,
    };
    let swizzle = match map.swizzle {
        TensorMapSwizzle::None => CU_TENSOR_MAP_SWIZZLE_NONE,
        TensorMapSwizzle::B32 => CU_TENSOR_MAP_SWIZZLE_32B,
        TensorMapSwizzle::B64 => CU_TENSOR_MAP_SWIZZLE_64B,
        TensorMapSwizzle::B128 => CU_TENSOR_MAP_SWIZZLE_128B,
        _ => return None,
    };
    let is_plain = map.interleave == TensorMapInterleave::None
        && map.oob_fill == OobFill::Zero
        && !matches!(map.format, TensorMapFormat::Im2colWide(_));
    is_plain.then_some((element, swizzle))
}

pub(super) fn is_known(map: &TensorMapMeta) -> bool {
    kind(map).is_some()
}

/// The driver takes the innermost axis first.
fn reversed<T: Copy, U>(values: &[T], convert: impl Fn(T) -> U) -> SmallVec<[U; 5]> {
    values.iter().rev().copied().map(convert).collect()
}

/// A [known](is_known) map of the tensor at `address`.
pub(super) fn encode(map: &TensorMapMeta, address: u64) -> Result<CUtensorMap, String> {
    let (element, swizzle) = kind(map).expect("a known map");
    let promotion = match map.prefetch {
        TensorMapPrefetch::None => CU_TENSOR_MAP_L2_PROMOTION_NONE,
        TensorMapPrefetch::B64 => CU_TENSOR_MAP_L2_PROMOTION_L2_64B,
        TensorMapPrefetch::B128 => CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        TensorMapPrefetch::B256 => CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
    };
    let shape = reversed(map.metadata.shape(), |len| len as u64);
    let size = map.storage_ty.size();
    let strides = reversed(map.metadata.strides(), |stride| (stride * size) as u64);
    let steps = reversed(&map.elem_stride, |step| step as u32);
    let mut encoded = MaybeUninit::zeroed();
    // SAFETY: cubecl's map has an entry for each axis in each of its lists.
    let result = unsafe {
        match &map.format {
            TensorMapFormat::Tiled(boxes) => cuTensorMapEncodeTiled(
                encoded.as_mut_ptr(),
                element,
                shape.len() as u32,
                address as _,
                shape.as_ptr(),
                strides[1..].as_ptr(),
                reversed(&boxes.tile_size, |len| len as u32).as_ptr(),
                steps.as_ptr(),
                CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                promotion,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ),
            TensorMapFormat::Im2col(patches) => cuTensorMapEncodeIm2col(
                encoded.as_mut_ptr(),
                element,
                shape.len() as u32,
                address as _,
                shape.as_ptr(),
                strides[1..].as_ptr(),
                reversed(&patches.pixel_box_lower_corner, |at| at).as_ptr(),
                reversed(&patches.pixel_box_upper_corner, |at| at).as_ptr(),
                patches.channels_per_pixel,
                patches.pixels_per_column,
                steps.as_ptr(),
                CU_TENSOR_MAP_INTERLEAVE_NONE,
                swizzle,
                promotion,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            ),
            TensorMapFormat::Im2colWide(_) => unreachable!("a known map"),
        }
    };
    (result.result()).map_err(|error| format!("the driver refused {map:?}: {error}"))?;
    // SAFETY: the driver has written it.
    Ok(unsafe { encoded.assume_init() })
}

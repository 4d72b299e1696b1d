//! Rounding to a narrower type, as a store and a load of it would.

use cubecl::ir::{ElemType, FloatKind};

use crate::{compat::*, device::may_use_fast_math};
#[cfg(not(cubecl_0_11))]
use crate::{
    cuda::hopper::round_to_bf16,
    dtype::{BF16, F32},
};

define_scalar!(Narrow);
define_size!(NarrowSize);

/// `x`, rounded to `dtype`.
#[cfg(not(cubecl_0_11))]
#[cube]
#[allow(unused_assignments, reason = "the declaration makes the variable")]
pub(crate) fn rounded<A: Float, N: Size>(
    x: Vector<A, N>,
    #[comptime] dtype: ElemType,
) -> Vector<A, N> {
    let own = elem_type_of::<A>();
    let device = comptime::device_properties().comptime();
    // Asynchronous copies came with the same GPUs as this instruction.
    if comptime!(own.elem_type() == F32 && dtype == BF16 && device.features.copy_async) {
        let mut narrow = Vector::<A, N>::empty();
        #[unroll]
        for k in 0..N::value() {
            let mut element = 0f32;
            element = f32::cast_from(x.extract(k));
            round_to_bf16(&mut element);
            narrow.insert(k, A::cast_from(element));
        }
        narrow
    } else {
        by_casts::<A, N>(x, dtype)
    }
}

#[cfg(cubecl_0_11)]
pub(crate) use by_casts as rounded;

/// The same on any device.
#[cube]
pub(crate) fn by_casts<A: Float, N: Size>(
    x: Vector<A, N>,
    #[comptime] dtype: ElemType,
) -> Vector<A, N> {
    set_polyfill::<Narrow, NarrowSize>(comptime!(vector_type(dtype, 1)));
    let narrow = Vector::<Narrow, N>::cast_from(x);
    let is_shader = may_use_fast_math().comptime();
    if comptime!(is_shader && dtype == ElemType::Float(FloatKind::F16)) {
        // NVIDIA's shader compiler drops a cast to f16 and back, unless something lies between them.
        // It cannot know that no grid of ours has a third axis.
        let one = Vector::<half::f16, N>::cast_from(CUBE_COUNT_Z);
        Vector::cast_from(Vector::<half::f16, N>::cast_from(narrow) * one)
    } else {
        Vector::cast_from(narrow)
    }
}

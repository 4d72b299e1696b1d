//! Rounding to a narrower type, as a store and a load of it would.

use cubecl::ir::{ElemType, FloatKind};

use crate::{compat::*, device::may_use_fast_math};

define_scalar!(Narrow);
define_size!(NarrowSize);

/// `x`, rounded to `dtype`.
#[cube]
pub(crate) fn rounded<A: Float, N: Size>(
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

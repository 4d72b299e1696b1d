//! Turns indices into an offset in the table, and checks them on the way.

use cubecl::ir::ElemType;

use super::problem::{INDICES, Lookup, TABLE};
use crate::{compat::*, dtype, layout::Buffer};

/// The axes of a table that indices count along.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Aim {
    lens: Sequence<usize>,
    strides: Sequence<usize>,
    /// The distance between the coordinates of one point.
    step: usize,
    /// An offset past every element of the table.
    pub outside: usize,
}

#[cube]
impl Aim {
    /// The offset that the point at `place` names, or `outside`. `I` has no sign, so a negative
    /// index is a huge one.
    pub fn offset<I: Int>(&self, indices: &Buffer, place: usize) -> usize {
        let mut offset = 0usize;
        let mut inside = true;
        #[unroll]
        for axis in 0..self.lens.len() {
            let index = indices.read::<I, Const<1>>(place + self.step * axis);
            let index = index.extract(0usize);
            inside = inside && index < I::cast_from(*self.lens.index(axis));
            offset += usize::cast_from(index) * *self.strides.index(axis);
        }
        select(inside, offset, self.outside)
    }
}

pub(super) fn aim<R: Runtime>(lookup: &Lookup) -> Arg<R, Aim> {
    AimLaunch::new(
        lookup.indexed.iter().map(|axis| axis.0).collect(),
        lookup.indexed.iter().map(|axis| axis.1).collect(),
        lookup.step,
        lookup.layouts[TABLE].extent(),
    )
}

/// The unsigned type that holds every index and every offset.
pub(super) fn index_type(lookup: &Lookup, address: AddressType) -> ElemType {
    match (lookup.layouts[INDICES].dtype.size(), address) {
        (..=4, AddressType::U32) => dtype::U32,
        _ => dtype::U64,
    }
}

//! A kernel argument that carries its own element type and vector size, so that one kernel serves
//! any mix of types without a generic parameter for each.

use cubecl::{
    ir::{ElemType, Type},
    server::Handle,
};

use super::View;
use crate::compat::*;

define_scalar!(Stored);
define_size!(StoredSize);

/// Device memory, addressed in elements and converted as it is read or written.
#[derive(CubeType)]
pub(crate) struct Buffer {
    vectors: Bound<Vector<Stored, StoredSize>>,
    #[cube(comptime)]
    stored: Type,
}

#[cube]
impl Buffer {
    /// The vector at `offset`, which its size must divide. A buffer of scalars fills the vector.
    pub fn read<T: Scalar, N: Size>(&self, offset: usize) -> Vector<T, N> {
        set_polyfill::<Stored, StoredSize>(comptime!(self.stored));
        let vector = self.vectors[offset / comptime!(self.stored.vector_size())];
        // cubecl's SPIR-V extends the sign only towards a type that has one.
        let (from, to) = (elem_type_of::<Stored>(), elem_type_of::<T>());
        if comptime!(!from.is_signed_int() || !to.is_unsigned_int() || from.size() >= to.size()) {
            Vector::cast_from(vector)
        } else if comptime!(to.size() == 8) {
            Vector::cast_from(Vector::<i64, N>::cast_from(vector))
        } else {
            Vector::cast_from(Vector::<i32, N>::cast_from(vector))
        }
    }

    /// The vector at any `offset` of a buffer of scalars.
    pub fn gather<T: Scalar, N: Size>(&self, offset: usize) -> Vector<T, N> {
        let mut vector = Vector::<T, N>::empty();
        #[unroll]
        for k in 0..N::value() {
            vector.insert(k, self.read::<T, Const<1>>(offset + k).extract(0usize));
        }
        vector
    }

    /// The element at `offset` of a buffer of scalars, as an index.
    pub fn index_at(&self, offset: usize) -> usize {
        self.read::<usize, Const<1>>(offset).extract(0usize)
    }

    /// Stores a vector of the buffer's size at `offset`, which that size must divide.
    pub fn write<T: Scalar, N: Size>(&mut self, offset: usize, value: Vector<T, N>) {
        set_polyfill::<Stored, StoredSize>(comptime!(self.stored));
        self.vectors[offset / comptime!(self.stored.vector_size())] = Vector::cast_from(value);
    }
}

/// The launch argument of a [`Buffer`].
pub(crate) struct BufferArg {
    handle: Handle,
    stored: Type,
}

impl BufferArg {
    pub fn new(handle: &Handle, dtype: ElemType, vector: usize) -> Self {
        Self {
            handle: handle.clone(),
            stored: vector_type(dtype, vector),
        }
    }

    pub fn of(view: &View, vector: usize) -> Self {
        Self::new(&view.handle, view.layout.dtype, vector)
    }
}

launch_arg! {
    Buffer: BufferArg => Type;

    fn register(arg, launcher) {
        bind(launcher, arg.handle, arg.stored);
        arg.stored
    }

    fn expand(&stored, builder, written) {
        let vectors = bound(builder, stored, written);
        BufferExpand { vectors, stored }
    }
}

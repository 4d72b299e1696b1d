//! The tensors that a kernel writes.

use super::Value;
use crate::{compat::*, layout::Buffer};

/// Tensors with the same strides, each of which takes a step of the expression.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Outputs {
    buffers: Sequence<Buffer>,
    #[cube(comptime)]
    steps: Vec<Value>,
}

#[cube]
impl Outputs {
    /// Stores each tensor's vector at `offset`, given the `values` of all steps.
    pub fn write<A: Float, N: Size>(&mut self, offset: usize, values: &Sequence<Vector<A, N>>) {
        #[unroll]
        for output in 0..self.buffers.len() {
            let value = *values.index(comptime!(self.steps[output].index()));
            self.buffers.index_mut(output).write::<A, N>(offset, value);
        }
    }

    /// The same for element `k` of the values, where the buffers are of scalars.
    pub fn write_element<A: Float, N: Size>(
        &mut self,
        offset: usize,
        values: &Sequence<Vector<A, N>>,
        #[comptime] k: usize,
    ) {
        #[unroll]
        for output in 0..self.buffers.len() {
            let value = values
                .index(comptime!(self.steps[output].index()))
                .extract(k);
            let buffer = self.buffers.index_mut(output);
            buffer.write::<A, Const<1>>(offset, Vector::new(value));
        }
    }
}

//! What a kernel of this family writes.

use crate::{compat::*, layout::Buffer, transform::Value};

/// Tensors with the same strides, each of which takes a step of the expression.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Outputs {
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
            let value = *values.index(comptime!(self.steps[output].0));
            self.buffers.index_mut(output).write::<A, N>(offset, value);
        }
    }
}

//! A [`Source`] inside a kernel.

use cubecl::{ir::Type, prelude::*, server::Handle};

use super::{
    Source,
    expression::Step,
    ops::{binary, unary},
};
use crate::{
    Direction,
    layout::{Buffer, BufferArg, Geometry, Indexer, indexer},
};

define_scalar!(Narrow);
define_size!(NarrowSize);

/// Reads the tensors at a position, and applies the expression.
///
/// The two are apart so that a kernel can put several loads in flight before it uses the first.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Reader {
    /// The tensors, as vectors.
    buffers: Sequence<Buffer>,
    /// The same tensors as scalars, where rows have edges that no whole vector covers.
    edge_buffers: Sequence<Buffer>,
    constants: Sequence<f32>,
    pub kept: Indexer,
    pub reduced: Indexer,
    #[cube(comptime)]
    steps: Vec<Step>,
}

#[cube]
impl Reader {
    /// The offset in each tensor of the first element behind an output.
    pub fn origins(&self, output: usize) -> Sequence<usize> {
        let mut origins = Sequence::new();
        #[unroll]
        for tensor in 0..self.buffers.len() {
            origins.push(self.kept.offset(output, tensor));
        }
        origins
    }

    /// Each tensor's vector at `position` along the reduced axes.
    pub fn fetch<A: Float, N: Size>(
        &self,
        origins: &Sequence<usize>,
        position: usize,
    ) -> Sequence<Vector<A, N>> {
        fetch_from::<A, N>(&self.buffers, &self.reduced, origins, position)
    }

    /// Each tensor's single element at `position`.
    pub fn fetch_edge<A: Float>(
        &self,
        origins: &Sequence<usize>,
        position: usize,
    ) -> Sequence<Vector<A, Const<1>>> {
        fetch_from::<A, Const<1>>(&self.edge_buffers, &self.reduced, origins, position)
    }

    /// The expression's value for fetched `inputs`.
    pub fn evaluate<A: Float, N: Size>(&self, inputs: &Sequence<Vector<A, N>>) -> Vector<A, N> {
        let mut values = Sequence::<Vector<A, N>>::new();
        let count = comptime!(self.steps.len());
        #[unroll]
        for at in 0..count {
            let value = step::<A, N>(comptime!(self.steps[at]), inputs, &self.constants, &values);
            values.push(value);
        }
        *values.index(comptime!(count - 1))
    }
}

#[cube]
fn fetch_from<A: Float, N: Size>(
    buffers: &Sequence<Buffer>,
    reduced: &Indexer,
    origins: &Sequence<usize>,
    position: usize,
) -> Sequence<Vector<A, N>> {
    let mut inputs = Sequence::new();
    #[unroll]
    for tensor in 0..buffers.len() {
        let offset = *origins.index(tensor) + reduced.offset(position, tensor);
        inputs.push(buffers.index(tensor).read::<A, N>(offset));
    }
    inputs
}

#[cube]
fn step<A: Float, N: Size>(
    #[comptime] step: Step,
    inputs: &Sequence<Vector<A, N>>,
    constants: &Sequence<f32>,
    values: &Sequence<Vector<A, N>>,
) -> Vector<A, N> {
    match step {
        Step::Input(tensor) => *inputs.index(tensor),
        Step::Constant(constant) => Vector::cast_from(*constants.index(constant)),
        Step::Unary(op, x) => unary::<A, N>(op, *values.index(comptime!(x.0))),
        Step::Binary(op, a, b) => binary::<A, N>(
            op,
            *values.index(comptime!(a.0)),
            *values.index(comptime!(b.0)),
        ),
        Step::Select(condition, then, otherwise) => select_many(
            (*values.index(comptime!(condition.0))).equal(Vector::new(A::from_int(0))),
            *values.index(comptime!(otherwise.0)),
            *values.index(comptime!(then.0)),
        ),
        Step::Clamp(x, low, high) => clamp(
            *values.index(comptime!(x.0)),
            *values.index(comptime!(low.0)),
            *values.index(comptime!(high.0)),
        ),
        Step::Round(dtype, x) => {
            set_polyfill::<Narrow, NarrowSize>(comptime!(Type::scalar(dtype)));
            Vector::cast_from(Vector::<Narrow, N>::cast_from(
                *values.index(comptime!(x.0)),
            ))
        }
    }
}

/// The launch argument that reads `source` in vectors of `vector` elements.
pub(crate) fn reader<R: Runtime>(
    source: &Source,
    handles: &[Handle],
    geometry: &Geometry,
    direction: Direction,
    vector: usize,
    edges: bool,
) -> ReaderLaunch<R> {
    let buffer = |tensor: usize, vector: usize| {
        let broadcast = geometry.is_broadcast(tensor, direction == Direction::Rows);
        let vector = if broadcast { 1 } else { vector };
        BufferArg::new(&handles[tensor], source.tensors[tensor].dtype, vector)
    };
    let tensors = 0..handles.len();
    ReaderLaunch::new(
        tensors
            .clone()
            .map(|tensor| buffer(tensor, vector))
            .collect(),
        tensors
            .filter(|_| edges)
            .map(|tensor| buffer(tensor, 1))
            .collect(),
        source.expression.constants.iter().copied().collect(),
        indexer(&geometry.kept),
        indexer(&geometry.reduced),
        source.expression.steps.clone(),
    )
}

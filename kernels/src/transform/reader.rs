//! A [`Source`] inside a kernel.

use cubecl::{prelude::*, server::Handle};

use super::{Program, Source, program};
use crate::{
    Direction,
    layout::{Buffer, BufferArg, Geometry, Indexer, indexer},
};

/// Reads the tensors at a position, for its program to combine.
///
/// The two are apart so that a kernel can put several loads in flight before it uses the first.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Reader {
    /// The tensors, as vectors.
    buffers: Sequence<Buffer>,
    /// The same tensors as scalars, where rows have edges that no whole vector covers.
    edge_buffers: Sequence<Buffer>,
    pub program: Program,
    pub kept: Indexer,
    pub reduced: Indexer,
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
        program(&source.expression),
        indexer(&geometry.kept),
        indexer(&geometry.reduced),
    )
}

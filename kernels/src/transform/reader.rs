//! A [`Source`] inside a kernel.

use cubecl::{prelude::*, server::Handle};

use super::{Program, Source, program};
use crate::{
    Direction,
    layout::{Buffer, BufferArg, Geometry, Indexer, indexer},
};

/// How one tensor is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// Its vectors are not aligned where the lead's are, so they are read an element at a time.
    gathered: bool,
    /// It has one value for each output, which the compiler then loads once.
    fixed: bool,
}

/// Reads the tensors at a position, for its program to combine.
///
/// The two are apart so that a kernel can put several loads in flight before it uses the first.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Reader {
    /// The tensors, as vectors.
    buffers: Sequence<Buffer>,
    /// The same tensors as scalars, if the kernel also reads single elements.
    singles: Sequence<Buffer>,
    pub program: Program,
    pub kept: Indexer,
    pub reduced: Indexer,
    #[cube(comptime)]
    accesses: Vec<Access>,
    #[cube(comptime)]
    lead: usize,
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

    /// The number of elements in a row before its first aligned vector.
    pub fn head(&self, origins: &Sequence<usize>, #[comptime] size: usize) -> usize {
        (size - *origins.index(comptime!(self.lead)) % size) % size
    }

    fn offset(
        &self,
        origins: &Sequence<usize>,
        position: usize,
        #[comptime] tensor: usize,
    ) -> usize {
        if comptime!(self.accesses[tensor].fixed) {
            *origins.index(tensor)
        } else {
            *origins.index(tensor) + self.reduced.offset(position, tensor)
        }
    }

    /// A tensor's vector at `position` along the reduced axes.
    pub fn read<A: Float, N: Size>(
        &self,
        origins: &Sequence<usize>,
        position: usize,
        #[comptime] tensor: usize,
    ) -> Vector<A, N> {
        let offset = self.offset(origins, position, tensor);
        if comptime!(self.accesses[tensor].gathered) {
            self.buffers.index(tensor).gather::<A, N>(offset)
        } else {
            self.buffers.index(tensor).read::<A, N>(offset)
        }
    }

    /// A vector filled with a tensor's single element at `position`.
    pub fn read_single<A: Float, N: Size>(
        &self,
        origins: &Sequence<usize>,
        position: usize,
        #[comptime] tensor: usize,
    ) -> Vector<A, N> {
        let offset = self.offset(origins, position, tensor);
        self.singles.index(tensor).read::<A, N>(offset)
    }

    /// Each tensor's vector at `position`, or else its `single` element.
    pub fn fetch<A: Float, N: Size>(
        &self,
        origins: &Sequence<usize>,
        position: usize,
        #[comptime] single: bool,
    ) -> Sequence<Vector<A, N>> {
        let mut inputs = Sequence::new();
        #[unroll]
        for tensor in 0..self.buffers.len() {
            if single {
                inputs.push(self.read_single::<A, N>(origins, position, tensor));
            } else {
                inputs.push(self.read::<A, N>(origins, position, tensor));
            }
        }
        inputs
    }
}

/// The launch argument that reads `source` in vectors of `vector` elements, and in `singles` too.
pub(crate) fn reader<R: Runtime>(
    source: &Source,
    handles: &[Handle],
    geometry: &Geometry,
    direction: Direction,
    vector: usize,
    singles: bool,
) -> ReaderLaunch<R> {
    let tensors = || 0..handles.len();
    let broadcast = |tensor| geometry.is_broadcast(tensor, direction);
    let access = |tensor| Access {
        gathered: !broadcast(tensor) && !geometry.is_in_step(tensor, direction, vector),
        fixed: geometry
            .reduced
            .iter()
            .all(|axis| axis.strides[tensor] == 0),
    };
    let accesses: Vec<Access> = tensors().map(access).collect();
    let buffer = |tensor: usize, single: bool| {
        let vector = if single { 1 } else { vector };
        BufferArg::new(&handles[tensor], source.tensors[tensor].dtype, vector)
    };
    let vectors = |tensor| buffer(tensor, broadcast(tensor) || accesses[tensor].gathered);
    ReaderLaunch::new(
        tensors().map(vectors).collect(),
        tensors()
            .filter(|_| singles)
            .map(|tensor| buffer(tensor, true))
            .collect(),
        program(&source.expression),
        indexer(&geometry.kept),
        indexer(&geometry.reduced),
        accesses,
        geometry.lead,
    )
}

//! A [`Source`] inside a kernel.

use cubecl::server::Handle;

use super::{Program, Source, Step, program, step::uniform};
use crate::{
    Direction,
    compat::*,
    layout::{Buffer, BufferArg, Geometry, Indexer, indexer},
};

/// How one tensor is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    /// Its vectors are not aligned where the lead's are, so they are read an element at a time.
    gathered: bool,
    /// Its elements lie in falling order along the vectors.
    reversed: bool,
    /// It has one value for each output.
    fixed: bool,
    /// Its place among the singles, unless its own buffer is one of scalars.
    single: Option<usize>,
}

/// Reads the tensors at a position, for its program to combine.
///
/// The two are apart so that a kernel can put several loads in flight before it uses the first.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Reader {
    /// The tensors, as vectors.
    buffers: Sequence<Buffer>,
    /// Those of them that are vectors again as scalars, if the kernel also reads single elements.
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

    /// Whether a step of the program has one value for each output.
    pub fn is_uniform(&self, #[comptime] at: usize) -> comptime_type!(bool) {
        comptime!(steps_of(&self.program.steps, &self.accesses, true)[at])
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
        if comptime!(self.accesses[tensor].reversed) {
            let len = N::value();
            let rising = self.vector_at::<A, N>(offset - comptime!(len - 1), tensor);
            let mut falling = Vector::<A, N>::empty();
            #[unroll]
            for k in 0..len {
                falling.insert(k, rising.extract(comptime!(len - 1 - k)));
            }
            falling
        } else {
            self.vector_at::<A, N>(offset, tensor)
        }
    }

    fn vector_at<A: Float, N: Size>(
        &self,
        offset: usize,
        #[comptime] tensor: usize,
    ) -> Vector<A, N> {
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
        let single = comptime!(self.accesses[tensor].single);
        if comptime!(single.is_some()) {
            self.singles
                .index(comptime!(single.unwrap()))
                .read::<A, N>(offset)
        } else {
            self.buffers.index(tensor).read::<A, N>(offset)
        }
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

    /// The values of the steps that are the same at every position.
    pub fn shared<A: Float, N: Size>(&self, origins: &Sequence<usize>) -> Sequence<Vector<A, N>> {
        let inputs = self.fetch_some::<A, N>(origins, *origins.index(0usize), true);
        let wanted = comptime!(steps_of(&self.program.steps, &self.accesses, true));
        self.program
            .some_values::<A, N>(&inputs, &Sequence::new(), wanted)
    }

    /// The vectors at `position` of the tensors that are `fixed`, or else of the others.
    pub fn fetch_some<A: Float, N: Size>(
        &self,
        origins: &Sequence<usize>,
        position: usize,
        #[comptime] fixed: bool,
    ) -> Sequence<Vector<A, N>> {
        let mut inputs = Sequence::new();
        #[unroll]
        for tensor in 0..self.buffers.len() {
            if comptime!(self.accesses[tensor].fixed == fixed) {
                inputs.push(self.read::<A, N>(origins, position, tensor));
            } else {
                inputs.push(Vector::new(A::from_int(0)));
            }
        }
        inputs
    }

    /// The value of each step, given what is [`shared`](Self::shared) and the other `inputs`.
    pub fn values<A: Float, N: Size>(
        &self,
        shared: &Sequence<Vector<A, N>>,
        inputs: &Sequence<Vector<A, N>>,
    ) -> Sequence<Vector<A, N>> {
        let wanted = comptime!(steps_of(&self.program.steps, &self.accesses, false));
        self.program.some_values::<A, N>(inputs, shared, wanted)
    }
}

/// Which steps are `shared` by all positions, or else which are not.
fn steps_of(steps: &[Step], accesses: &[Access], shared: bool) -> Vec<bool> {
    let uniform = uniform(steps, |tensor| accesses[tensor].fixed);
    Vec::from_iter(uniform.into_iter().map(|it| it == shared))
}

/// The launch argument that reads `source` in vectors of `vector` elements, and in `singles` too.
pub(crate) fn reader<R: Runtime>(
    source: &Source,
    handles: &[Handle],
    geometry: &Geometry,
    direction: Direction,
    vector: usize,
    singles: bool,
) -> Arg<R, Reader> {
    let skew = |_| Skew::default();
    skewed_reader::<R>(source, handles, geometry, direction, vector, singles, skew)
}

/// How a slice or a flip departs from whole vectors in rising order.
#[derive(Default)]
pub(crate) struct Skew {
    pub unaligned: bool,
    pub reversed: bool,
}

/// As [`reader`], given each tensor's `skew`.
pub(crate) fn skewed_reader<R: Runtime>(
    source: &Source,
    handles: &[Handle],
    geometry: &Geometry,
    direction: Direction,
    vector: usize,
    singles: bool,
    skew: impl Fn(usize) -> Skew,
) -> Arg<R, Reader> {
    let (mut vectors, mut scalars) = (SequenceArg::new(), SequenceArg::new());
    let mut accesses = Vec::with_capacity(handles.len());
    for (tensor, handle) in handles.iter().enumerate() {
        let buffer = |vector| BufferArg::new(handle, source.tensors[tensor].dtype, vector);
        let broadcast = geometry.is_broadcast(tensor, direction);
        let Skew {
            unaligned,
            reversed,
        } = skew(tensor);
        let gathered = !broadcast && (unaligned || !geometry.is_in_step(tensor, direction, vector));
        let vector = if broadcast || gathered { 1 } else { vector };
        let single = (singles && vector > 1).then_some(scalars.values.len());
        vectors.push(buffer(vector));
        if single.is_some() {
            scalars.push(buffer(1));
        }
        accesses.push(Access {
            gathered,
            reversed,
            fixed: geometry.is_fixed(tensor),
            single,
        });
    }
    ReaderLaunch::new(
        vectors,
        scalars,
        program::<R>(&source.expression),
        indexer::<R>(&geometry.kept),
        indexer::<R>(&geometry.reduced),
        accesses,
        geometry.lead,
    )
}

//! Joins two tensors along an outer axis in one launch, as a cache takes a token. A unit owns a vector of the result.

use crate::{
    Error, Layout, Limits, View,
    compat::*,
    error::ensure,
    layout::{Buffer, BufferArg, Divisor, Indexer, flat_grid, flat_position, indexer},
};

/// One of the two tensors.
#[derive(CubeType, CubeLaunch)]
struct Part {
    buffer: Buffer,
    axes: Indexer,
    /// Its elements from the joined axis inwards.
    run: usize,
}

#[cube]
impl Part {
    fn read<E: Float, N: Size>(&self, outer: usize, within: usize) -> Vector<E, N> {
        let offset = self.axes.offset(outer * self.run + within, 0usize);
        self.buffer.read::<E, N>(offset)
    }
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn append_kernel<E: Float, N: Size>(
    first: &Part,
    second: &Part,
    output: &mut Buffer,
    run: Divisor,
    vectors: usize,
    #[define(E)] _stored: StorageType,
) {
    if flat_position() < vectors {
        let position = flat_position() * N::value();
        let (outer, within) = run.div_mod(position);
        if within < first.run {
            output.write::<E, N>(position, first.read::<E, N>(outer, within));
        } else {
            output.write::<E, N>(position, second.read::<E, N>(outer, within - first.run));
        }
    }
}

/// The elements in a load, if the kernel suits both `parts`: they have whole vectors along their last axis, which is not
/// the joined one.
pub fn vector(parts: [&Layout; 2], axis: usize, limits: &Limits) -> Option<usize> {
    let mut sizes = limits.vectors(limits.widest_vector(parts[0].dtype));
    let vector = sizes.find(|&size| parts.iter().all(|part| part.has_vectors(size)));
    vector.filter(|&vector| vector > 1 && axis + 1 < parts[0].shape.len())
}

/// Both `parts`, one after the other along `axis`, as a row-major tensor.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    parts: [&View; 2],
    axis: usize,
) -> Result<View, Error> {
    let [first, second] = parts.map(|part| &part.layout);
    let across = |part: &Layout| {
        Vec::from_iter(
            part.shape
                .iter()
                .copied()
                .enumerate()
                .filter(|it| it.0 != axis),
        )
    };
    let are_alike = first.dtype == second.dtype
        && first.shape.len() == second.shape.len()
        && across(first) == across(second);
    let vector = vector([first, second], axis, limits).unwrap_or(0);
    ensure!(
        are_alike && vector > 0 && first.elements() > 0 && second.elements() > 0,
        Problem,
        "{second:?} cannot be appended to {first:?} along axis {axis}"
    );
    View::check_all(&parts)?;
    let mut shape = first.shape.clone();
    shape[axis] += second.shape[axis];
    let output = View::empty(client, Layout::row_major(first.dtype, &shape));
    let run = |layout: &Layout| layout.shape[axis..].iter().product::<usize>();
    let [own, other] = parts.map(|part| {
        let axes = indexer::<R>(&part.layout.merged(0..shape.len()));
        PartLaunch::new(BufferArg::of(part, vector), axes, run(&part.layout))
    });
    let largest = first
        .extent()
        .max(second.extent())
        .max(output.layout.extent());
    let vectors = output.layout.elements() / vector;
    let (grid, units) = flat_grid(limits, vectors);
    // SAFETY: surplus units end; the others keep within the checked shapes, in whole and aligned vectors.
    unsafe {
        append_kernel::launch_unchecked(
            client,
            grid,
            units,
            limits.address_type(largest)?,
            vector,
            own,
            other,
            BufferArg::of(&output, vector),
            run(&output.layout),
            vectors,
            first.dtype.into(),
        );
    }
    Ok(output)
}

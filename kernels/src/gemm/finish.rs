//! Adds the splits of the depth in their order, and applies the epilogue. A unit owns a vector.

use crate::{
    Layout, Limits, View,
    collective::{Splits, SplitsLaunch},
    compat::*,
    dtype,
    gemm::epilogue::{Epilogue, Stores},
    layout::{BufferArg, Divisor, flat_grid, flat_position},
    transform::Outputs,
};

/// The splits that a unit loads at once.
const IN_FLIGHT: usize = 4;
/// The columns that the rows of a split's sums are padded to a multiple of.
const PITCH: usize = 8;

#[cube(launch_unchecked, address_type = "dynamic")]
fn gemm_finish<N: Size>(
    splits: &Splits,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    vectors: Divisor,
    rows: Divisor,
    matrices: usize,
    width: usize,
) {
    let (rest, vector) = vectors.div_mod(flat_position());
    let (matrix, row) = rows.div_mod(rest);
    if matrix < matrices {
        let column = vector * N::value();
        let mut offsets = Sequence::new();
        offsets.push((matrix * splits.count * rows.len() + row) * width + column);
        let sums = splits.sums::<N>(&offsets, IN_FLIGHT);
        let origins = epilogue.origins(matrix);
        let shared = epilogue.shared::<N>(&origins, column);
        epilogue.apply::<N>(outputs, &origins, row, column, sums[0usize], &shared);
    }
}

/// Room for the sums of so many `splits`, as `[matrices × splits, rows, padded columns]`.
pub(crate) fn parts<R: Runtime>(client: &ComputeClient<R>, stores: &Stores, splits: usize) -> View {
    let [matrices, rows] = [&stores.matrices, &stores.rows]
        .map(|axes| axes.iter().map(|axis| axis.len).product::<usize>());
    let shape = [
        matrices * splits,
        rows,
        stores.columns.len.next_multiple_of(PITCH),
    ];
    View::empty(client, Layout::row_major(dtype::F32, &shape))
}

pub(crate) fn finish<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    address: AddressType,
    (parts, splits): (&View, usize),
    stores: &Stores,
) {
    let (shape, columns) = (&parts.layout.shape, stores.columns.len);
    // No vector reaches into the padding, which may not have been written.
    let mut sizes = limits.vectors(limits.widest_vector(dtype::F32));
    let vector = sizes
        .find(|&size| columns.is_multiple_of(size))
        .unwrap_or(1);
    let (matrices, vectors) = (shape[0] / splits, columns / vector);
    let (grid, units) = flat_grid(limits, matrices * shape[1] * vectors);
    let (epilogue, outputs) = stores.arguments::<R>(vector);
    // SAFETY: surplus units end, splits are clamped, and the epilogue guards its own tensors.
    unsafe {
        gemm_finish::launch_unchecked(
            client,
            grid,
            units,
            address,
            vector,
            SplitsLaunch::new(BufferArg::of(parts, vector), splits, shape[1] * shape[2]),
            epilogue,
            outputs,
            vectors,
            shape[1],
            matrices,
            shape[2],
        );
    }
}

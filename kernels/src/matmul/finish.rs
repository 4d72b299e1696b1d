//! Adds the splits of the depth in their order, and applies the epilogue. A unit owns a vector.

use super::launch::Matmul;
use crate::{
    View,
    collective::{Splits, SplitsLaunch},
    compat::*,
    dtype,
    gemm::epilogue::{Epilogue, Stores},
    layout::{BufferArg, Divisor, flat_grid, flat_position},
    transform::Outputs,
};

/// The splits that a unit loads at once.
const IN_FLIGHT: usize = 4;

#[cube(launch_unchecked, address_type = "dynamic")]
fn matmul_finish<N: Size>(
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

/// `parts` are `[matrices × splits, rows, padded columns]`.
pub(super) fn finish<R: Runtime>(call: &Matmul<R>, parts: &View, splits: usize, stores: &Stores) {
    let (shape, columns) = (&parts.layout.shape, stores.columns.len);
    // No vector reaches into the padding, which may not have been written.
    let mut sizes = call.limits.vectors(call.limits.widest_vector(dtype::F32));
    let vector = sizes
        .find(|&size| columns.is_multiple_of(size))
        .unwrap_or(1);
    let (matrices, vectors) = (shape[0] / splits, columns / vector);
    let (grid, units) = flat_grid(call.limits, matrices * shape[1] * vectors);
    let (epilogue, outputs) = stores.arguments::<R>(vector);
    // SAFETY: surplus units end, splits are clamped, and the epilogue guards its own tensors.
    unsafe {
        matmul_finish::launch_unchecked(
            call.client,
            grid,
            units,
            call.address,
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

//! Adds the splits of the depth in their order, and applies the epilogue. A unit owns a vector.

use super::launch::Matmul;
use crate::{
    View,
    compat::*,
    dtype,
    gemm::epilogue::{Epilogue, Stores},
    layout::{Buffer, BufferArg, Divisor, flat_grid, flat_position},
    transform::Outputs,
};

/// The splits that a unit loads at once.
const IN_FLIGHT: usize = 4;

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments)]
fn matmul_finish<N: Size>(
    parts: &Buffer,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    vectors: Divisor,
    rows: Divisor,
    matrices: usize,
    splits: usize,
    width: usize,
) {
    let (rest, vector) = vectors.div_mod(flat_position());
    let (matrix, row) = rows.div_mod(rest);
    if matrix < matrices {
        let column = vector * N::value();
        let mut sum = Vector::<f32, N>::new(0.0);
        for first in range_stepped(0, splits, IN_FLIGHT) {
            #[unroll]
            for load in 0..IN_FLIGHT {
                let part = matrix * splits + min(first + load, splits - 1);
                let sums = parts.read::<f32, N>((part * rows.len() + row) * width + column);
                sum += select(first + load < splits, sums, Vector::new(0.0));
            }
        }
        let origins = epilogue.origins(matrix);
        let shared = epilogue.shared::<N>(&origins, column);
        epilogue.apply::<N>(outputs, &origins, row, column, sum, &shared);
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
            BufferArg::of(parts, vector),
            epilogue,
            outputs,
            vectors,
            shape[1],
            matrices,
            splits,
            shape[2],
        );
    }
}

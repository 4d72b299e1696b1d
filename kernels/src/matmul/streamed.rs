//! Few rows times a matrix, which is read once, as it lies.
//!
//! A team owns a few rows of one column, or of a vector of columns if those are neighbours in memory.
//! Its lanes take the depth in turn. The rows come from the cache.

use super::{Stream, launch::Matmul};
use crate::{
    Direction,
    collective::{Operator, Partial, Team, team},
    compat::*,
    gemm::epilogue::{Epilogue, Stores},
    layout::{Buffer, BufferArg, Divisor, Indexer, indexer, wrapped},
    transform::Outputs,
};

/// The vectors of the matrix that a lane loads at once.
pub(super) const IN_FLIGHT: usize = 4;

#[derive(CubeType, CubeLaunch)]
struct Operands {
    left: Buffer,
    right: Buffer,
    matrices: Indexer,
    /// Each of these has the left operand's, and then the right one's.
    firsts: Sequence<usize>,
    side_strides: Sequence<usize>,
    depth_strides: Sequence<usize>,
    depth: usize,
    /// Whether the right operand's vectors run across the depth, and whether the left one has any.
    #[cube(comptime)]
    across: bool,
    #[cube(comptime)]
    left_vectors: bool,
}

#[cube]
impl Operands {
    /// Where a row of the left operand begins, or a column of the right one.
    fn origin(&self, matrix: usize, at: usize, #[comptime] side: usize) -> usize {
        *self.firsts.index(side)
            + self.matrices.offset(matrix, side)
            + at * *self.side_strides.index(side)
    }

    /// What a row has for the right operand's vector at `depth`.
    fn of_row<N: Size>(&self, origin: usize, depth: usize) -> Vector<f32, N> {
        let stride = *self.depth_strides.index(0usize);
        if comptime!(self.across || self.left_vectors) {
            self.left.read::<f32, N>(origin + depth * stride)
        } else {
            let mut vector = Vector::<f32, N>::empty();
            #[unroll]
            for k in 0..N::value() {
                let element = self
                    .left
                    .read::<f32, Const<1>>(origin + (depth + k) * stride);
                vector.insert(k, element.extract(0usize));
            }
            vector
        }
    }
}

/// How the teams divide the work.
#[derive(CubeType, CubeLaunch)]
struct Shares {
    teams: usize,
    columns: Divisor,
    rows: Divisor,
    splits: Divisor,
    /// The depth of a split.
    depth: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
fn matmul_streamed<N: Size, W: Size>(
    operands: &Operands,
    shares: &Shares,
    team: &Team,
    epilogue: &Epilogue,
    outputs: &mut Outputs,
    #[comptime] rows: usize,
) {
    // Surplus teams repeat the last, since every unit must take part in the totals.
    let number = team.number(CUBE_POS);
    let (rest, column) = shares.columns.div_mod(min(number, shares.teams - 1));
    let (part, row) = shares.rows.div_mod(rest);
    let (matrix, split) = shares.splits.div_mod(part);
    let (row, column) = (row * rows, column * W::value());

    let right = operands.origin(matrix, column, 1usize);
    let mut lefts = Sequence::<usize>::new();
    let mut sums = Array::<Vector<f32, N>>::new(rows);
    #[unroll]
    for at in 0..rows {
        lefts.push(operands.origin(matrix, min(row + at, epilogue.rows - 1), 0usize));
        sums[at] = Vector::new(0.0);
    }
    let (vector, width) = (N::value(), W::value());
    let deep = comptime!(vector / width);
    let (step, stride) = (team.lanes() * deep, *operands.depth_strides.index(1usize));
    let end = min((split + 1) * shares.depth, operands.depth);
    let mut depth = split * shares.depth + team.lane() * deep;
    #[unroll]
    for phase in 0..2usize {
        let loads = comptime!(if phase == 0 { IN_FLIGHT } else { 1 });
        while depth + step * comptime!(loads - 1) < end {
            let mut vectors = Sequence::<Vector<f32, N>>::new();
            #[unroll]
            for load in 0..loads {
                vectors.push(
                    operands
                        .right
                        .read::<f32, N>(right + (depth + step * load) * stride),
                );
            }
            #[unroll]
            for load in 0..loads {
                #[unroll]
                for at in 0..rows {
                    let left = operands.of_row::<N>(*lefts.index(at), depth + step * load);
                    sums[at] = fma(left, *vectors.index(load), sums[at]);
                }
            }
            depth += step * loads;
        }
    }

    #[unroll]
    for at in 0..rows {
        let mut sum = Partial::<f32, N>::new(sums[at], Vector::new(0), Operator::Sum, false);
        sums[at] = team.total::<f32, N>(&mut sum);
    }
    if number < shares.teams && team.lane() == 0 {
        let origins = epilogue.origins(part);
        let shared = epilogue.shared::<W>(&origins, epilogue.near(column));
        #[unroll]
        for at in 0..rows {
            let (all, mut run) = (sums[at], Vector::<f32, W>::empty());
            #[unroll]
            for k in 0..width {
                run.insert(k, all.extract(k));
            }
            epilogue.apply::<W>(outputs, &origins, row + at, column, run, &shared);
        }
    }
}

impl Stream {
    /// The rows, columns and depth that a team takes at once.
    pub(super) fn tile(&self, across: bool) -> [usize; 3] {
        match across {
            true => [self.rows, self.vector, self.lanes],
            false => [self.rows, 1, self.lanes * self.vector],
        }
    }
}

pub(super) fn launch<R: Runtime>(
    call: &Matmul<R>,
    stream: Stream,
    across: bool,
    splits: usize,
    stores: &Stores,
) {
    let (product, vector, tile) = (&call.product, stream.vector, stream.tile(across));
    let left_vectors = !across && product.has_vectors(0, false, vector);
    let buffer =
        |side: usize, vector| BufferArg::new(&call.operands[side], call.problem.dtype, vector);
    let wrapped = |stride| wrapped(stride, call.address);
    let operands = OperandsLaunch::new(
        buffer(0, if left_vectors { vector } else { 1 }),
        buffer(1, vector),
        indexer::<R>(&product.matrices_of_operands(wrapped)),
        product.firsts.into_iter().collect(),
        (0..2)
            .map(|side| wrapped(product.sides[side].strides[side]))
            .collect(),
        product.depth.strides.iter().copied().map(wrapped).collect(),
        product.depth.len,
        across,
        left_vectors,
    );
    let cut = product.cut(tile, splits);
    let [rows, columns] = cut.tiles;
    let shares = SharesLaunch::new(
        cut.count(),
        columns,
        rows,
        cut.splits,
        cut.share() * tile[2],
    );
    let direction = if across {
        Direction::Columns
    } else {
        Direction::Rows
    };
    let (epilogue, outputs) = stores.arguments::<R>(tile[1]);
    // SAFETY: teams and rows are clamped, the depth is guarded, and the right operand holds whole
    // vectors. The epilogue guards its own tensors.
    unsafe {
        matmul_streamed::launch_unchecked(
            call.client,
            call.limits
                .grid(cut.count().div_ceil(stream.units / stream.lanes)),
            CubeDim::new_1d(stream.units as u32),
            call.address,
            vector,
            tile[1],
            operands,
            shares,
            team::<R>(call.limits, direction, stream.units, stream.lanes),
            epilogue,
            outputs,
            stream.rows,
        );
    }
}

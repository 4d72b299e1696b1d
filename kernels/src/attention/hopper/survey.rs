//! Finds out beforehand which tiles the masks hide, and which they leave alone.

use crate::{
    Layout, View,
    attention::{
        call::{Attention, stride},
        masks::WORD,
        multiply::{Exchange, pair_of},
        plan::Config,
        scores::Scores,
        stages::Matrix,
    },
    compat::*,
    dtype,
    gemm::tile::PLANE,
    layout::{Buffer, BufferArg, Divisor},
};

/// The table has a row for each tile of rows of each distinct mask. It holds the first tile of columns that is
/// not hidden, the end of those, and then for each tile whether any of it is hidden.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Survey {
    table: Buffer,
    batch_stride: usize,
    head_stride: usize,
    pitch: usize,
    /// If it matters: for each matrix, whether a hidden key has a weight for some query.
    weak: Sequence<Buffer>,
}

#[cube]
impl Survey {
    pub fn row(&self, matrix: &Matrix, row_tile: usize) -> usize {
        matrix.batch * self.batch_stride + matrix.head * self.head_stride + row_tile * self.pitch
    }

    pub fn shown(&self, row: usize) -> (usize, usize) {
        (self.table.index_at(row), self.table.index_at(row + 1))
    }

    pub fn is_masked(&self, row: usize, tile: usize) -> bool {
        self.table.index_at(row + tile + 2) != 0
    }

    pub fn is_weak(&self, number: usize) -> bool {
        let mut is_weak = false;
        #[unroll]
        for at in 0..self.weak.len() {
            is_weak = self.weak.index(at).index_at(number) != 0;
        }
        is_weak
    }
}

/// A cube fills a row of the table, and a plane looks at one tile at a time.
#[cube(launch_unchecked, address_type = "dynamic")]
fn attention_survey(
    table: &mut Buffer,
    scores: &Scores,
    heads: Divisor,
    row_tiles: Divisor,
    tiles: usize,
    #[comptime] config: Config,
) {
    let (number, row_tile) = row_tiles.div_mod(CUBE_POS_X as usize);
    let (batch, head) = heads.div_mod(number);
    let (matrix, start) = (Matrix { batch, head }, CUBE_POS_X as usize * (tiles + 2));
    let (plane, lane) = (UNIT_POS as usize / PLANE, UNIT_POS as usize % PLANE);
    let (rows, words) = (
        comptime!(config.tile.rows()),
        comptime!(config.tile.columns / WORD),
    );
    // Counted from the end and from the start, so that both are maxima.
    let mut reach = pair_of(0.0, 0.0);
    for tile in range_stepped(plane, tiles, config.tile.planes) {
        let mut all = 0xffff_ffffu32;
        let mut any = 0u32;
        #[unroll]
        for turn in 0..comptime!(rows * words / PLANE) {
            let at = lane + comptime!(turn * PLANE);
            let hidden = scores.hidden(
                &matrix,
                row_tile * rows + at / words,
                tile * words + at % words,
            );
            all &= hidden;
            any |= hidden;
        }
        let is_masked = plane_any(any != 0);
        if lane == 0 {
            table.write::<u32, Const<1>>(start + tile + 2, Vector::cast_from(is_masked));
        }
        if all != 0xffff_ffffu32 {
            reach = max(
                reach,
                pair_of(f32::cast_from(tiles - tile), f32::cast_from(tile + 1)),
            );
        }
    }
    let mut exchange = Exchange::new(config);
    let reach = exchange.most(reach);
    if UNIT_POS == 0 {
        table.write::<usize, Const<1>>(
            start,
            Vector::new(tiles - usize::cast_from(reach.extract(0usize))),
        );
        table.write::<f32, Const<1>>(start + 1, Vector::new(reach.extract(1usize)));
    }
}

/// A cube looks at the maxima of one matrix's queries, which are the columns of the `scores`.
#[cube(launch_unchecked, address_type = "dynamic")]
fn attention_weak_queries(
    facts: &Buffer,
    weak: &mut Buffer,
    scores: &Scores,
    #[comptime] config: Config,
) {
    let mut any = pair_of(0.0, 0.0);
    for query in range_stepped(
        UNIT_POS as usize,
        scores.columns,
        comptime!(config.tile.units()),
    ) {
        let at = (CUBE_POS_X as usize * scores.columns + query) * 4;
        let most = facts.read::<f32, Const<4>>(at).extract(3usize);
        any = max(any, Vector::new(select(most >= scores.drowning, 0.0, 1.0)));
    }
    let mut exchange = Exchange::new(config);
    let any = exchange.most(any);
    if UNIT_POS == 0 {
        weak.write::<f32, Const<1>>(CUBE_POS_X as usize, Vector::new(any.extract(0usize)));
    }
}

/// Surveys the packed `masks`, if there are any. With the queries' `facts`, it looks for weak ones too.
pub(super) fn survey<R: Runtime>(
    call: &Attention<R>,
    config: Config,
    address: AddressType,
    masks: &[View],
    facts: Option<&View>,
) -> Option<Arg<R, Survey>> {
    masks.first()?;
    let (client, [rows, columns]) = (call.client, call.problem.sides(config.pass));
    let [batch, heads] = [0, 1].map(|axis| {
        let lens = masks.iter().map(|mask| mask.layout.shape[axis]);
        lens.fold(1, usize::max)
    });
    let (row_tiles, tiles) = (
        rows.div_ceil(config.tile.rows()),
        columns.div_ceil(config.tile.columns),
    );
    let empty = |shape: &[usize]| View::empty(client, Layout::row_major(dtype::U32, shape));
    let table = empty(&[batch, heads, row_tiles, tiles + 2]);
    let units = CubeDim::new_1d(config.tile.units() as u32);
    // SAFETY: the table has a row for each cube, and rows and words are clamped to the masks'.
    unsafe {
        attention_survey::launch_unchecked(
            client,
            CubeCount::new_1d((batch * heads * row_tiles) as u32),
            units,
            address,
            BufferArg::of(&table, 1),
            call.scores(config, masks),
            heads,
            row_tiles,
            tiles,
            config,
        );
    }
    let weak = facts.map(|facts| {
        let matrices = call.problem.scores[0] * call.problem.scores[1];
        let weak = empty(&[matrices]);
        // SAFETY: there is a cube for each matrix, and each query has its facts.
        unsafe {
            attention_weak_queries::launch_unchecked(
                client,
                CubeCount::new_1d(matrices as u32),
                units,
                address,
                BufferArg::of(facts, 4),
                BufferArg::of(&weak, 1),
                call.scores(config, masks),
                config,
            );
        }
        BufferArg::of(&weak, 1)
    });
    let [batch_stride, head_stride] = [0, 1].map(|axis| stride(&table.layout, axis));
    let weak = weak.into_iter().collect();
    Some(SurveyLaunch::new(
        BufferArg::of(&table, 1),
        batch_stride,
        head_stride,
        tiles + 2,
        weak,
    ))
}

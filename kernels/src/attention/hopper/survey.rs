//! Packs each mask, and finds out on the way which tiles it hides and which it leaves alone.

use crate::{
    Error, Layout, View,
    attention::{
        call::{Attention, stride},
        masks::{WORD, distinct, room},
        multiply::{Exchange, pair_of},
        plan::Config,
        scores::Scores,
        stages::Matrix,
    },
    compat::*,
    dtype,
    gemm::tile::PLANE,
    layout::{Axis, Buffer, BufferArg, Indexer, indexer},
};

/// The bits of a tile's state: whether a mask hides any of it, and whether it shows any.
const HIDES: u32 = 1;
const SHOWS: u32 = 2;

#[derive(CubeType, CubeLaunch)]
pub(super) struct Survey {
    /// For each mask, the states of its tiles, and their strides along the four axes.
    states: Sequence<Buffer>,
    strides: Sequence<Sequence<usize>>,
    /// If it matters: for each matrix, whether a hidden key has a weight for some query.
    weak: Sequence<Buffer>,
}

#[cube]
impl Survey {
    /// Whether any mask hides some of a tile, and whether each shows some.
    fn state(&self, matrix: &Matrix, row_tile: usize, tile: usize) -> (bool, bool) {
        let mut any = 0u32;
        let mut all = SHOWS.runtime();
        #[unroll]
        for mask in 0..self.states.len() {
            let strides = self.strides.index(mask);
            let at = matrix.batch * *strides.index(0usize)
                + matrix.head * *strides.index(1usize)
                + row_tile * *strides.index(2usize)
                + tile * *strides.index(3usize);
            let state = self
                .states
                .index(mask)
                .read::<u32, Const<1>>(at)
                .extract(0usize);
            any |= state;
            all &= state;
        }
        (any & HIDES != 0, all != 0)
    }

    pub fn is_masked(&self, matrix: &Matrix, row_tile: usize, tile: usize) -> bool {
        let (hides, _) = self.state(matrix, row_tile, tile);
        hides
    }

    /// The tiles `from` one up `to` another, less those at each end that are hidden. A whole plane must ask.
    /// Its votes also show the assembler that all lanes take the same tiles.
    pub fn shown(
        &self,
        matrix: &Matrix,
        number: usize,
        row_tile: usize,
        from: usize,
        to: usize,
        whole: bool,
    ) -> (usize, usize) {
        let mut whole = whole;
        #[unroll]
        for at in 0..self.weak.len() {
            whole = whole || self.weak.index(at).index_at(number) != 0;
        }
        let mut begin = to;
        let mut end = from;
        sync_plane();
        for first in range_stepped(from, to, PLANE) {
            let tile = first + UNIT_POS as usize % PLANE;
            let (_, shows) = self.state(matrix, row_tile, min(tile, to - 1));
            let votes = plane_ballot((shows || whole) && tile < to).extract(0usize);
            if votes != 0 {
                begin = min(begin, first + (u32::find_first_set(votes) - 1) as usize);
                end = first + (32 - u32::leading_zeros(votes)) as usize;
            }
        }
        (begin, end)
    }
}

/// The distinct rows and columns of a mask, and the distances between them.
#[derive(CubeType, CubeLaunch)]
struct Sides {
    rows: usize,
    columns: usize,
    row_stride: usize,
    column_stride: usize,
    /// Whether neighbouring rows lie nearer than neighbouring columns.
    #[cube(comptime)]
    is_turned: bool,
}

/// A cube owns a tile, and a plane 32 rows of one word. The `tiles` give the offsets of a matrix in the mask and
/// in the words, and the first row and column.
#[cube(launch_unchecked, address_type = "dynamic")]
fn attention_survey(
    mask: &Buffer,
    words: &mut Buffer,
    states: &mut Buffer,
    tiles: &Indexer,
    sides: &Sides,
    #[comptime] blocks: (usize, usize),
) {
    let (number, plane, lane) = (
        CUBE_POS_X as usize,
        UNIT_POS as usize / PLANE,
        UNIT_POS as usize % PLANE,
    );
    let top = tiles.offset(number, 2usize) + plane / comptime!(blocks.1) * PLANE;
    let left = tiles.offset(number, 3usize) + plane % comptime!(blocks.1) * WORD;
    let origin = tiles.offset(number, 0usize);
    let mut bits = Sequence::<bool>::new();
    #[unroll]
    for k in 0..WORD {
        let row = if comptime!(sides.is_turned) {
            top + lane
        } else {
            top + k
        };
        let column = if comptime!(sides.is_turned) {
            left + k
        } else {
            left + lane
        };
        let at = origin
            + min(row, sides.rows - 1) * sides.row_stride
            + min(column, sides.columns - 1) * sides.column_stride;
        bits.push(mask.read::<u32, Const<1>>(at).extract(0usize) != 0);
    }
    let mut word = 0u32;
    #[unroll]
    for k in 0..WORD {
        if comptime!(sides.is_turned) {
            word |= select(*bits.index(k), comptime!(1u32 << k), 0u32);
        } else {
            word = select(
                lane == k,
                plane_ballot(*bits.index(k)).extract(0usize),
                word,
            );
        }
    }
    if top + lane < sides.rows && left < sides.columns {
        let pitch = (sides.columns + comptime!(WORD - 1)) / WORD;
        let at = tiles.offset(number, 1usize) + (top + lane) * pitch + left / WORD;
        words.write::<u32, Const<1>>(at, Vector::new(word));
    }

    let planes = comptime!(blocks.0 * blocks.1);
    let mut own = shared_memory::<u32>(planes);
    let state = select(plane_any(word != 0), HIDES, 0)
        | select(plane_any(word != 0xffff_ffffu32), SHOWS, 0);
    if lane == 0 {
        own[plane] = state;
    }
    sync_cube();
    if UNIT_POS == 0 {
        let mut all = 0u32;
        #[unroll]
        for plane in 0..planes {
            all |= own[plane];
        }
        states.write::<u32, Const<1>>(number, Vector::new(all));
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

/// The words of a `mask`, and the states of its tiles.
fn of_mask<R: Runtime>(
    call: &Attention<R>,
    config: Config,
    mask: &View,
) -> Result<(View, View), Error> {
    let ([batch, heads, rows, columns], words) = (distinct(mask), room(call.client, mask));
    let (height, width) = (config.tile.rows(), config.tile.columns);
    let shape = [batch, heads, rows.div_ceil(height), columns.div_ceil(width)];
    let states = View::empty(call.client, Layout::row_major(dtype::U32, &shape));
    let axes = [3, 2, 1, 0].map(|axis| Axis {
        len: shape[axis],
        strides: match axis {
            3 => vec![0, 0, 0, width],
            2 => vec![0, 0, height, 0],
            _ => vec![stride(&mask.layout, axis), words.layout.strides[axis], 0, 0],
        },
    });
    let [row_stride, column_stride] = [2, 3].map(|axis| stride(&mask.layout, axis));
    let blocks = (height / PLANE, width / WORD);
    // SAFETY: there is a cube for each state; rows and columns are clamped for the mask, and guarded for the words.
    unsafe {
        attention_survey::launch_unchecked(
            call.client,
            CubeCount::new_1d(states.layout.elements() as u32),
            CubeDim::new_1d((blocks.0 * blocks.1 * PLANE) as u32),
            call.limits.address_type(mask.layout.extent())?,
            BufferArg::of(mask, 1),
            BufferArg::of(&words, 1),
            BufferArg::of(&states, 1),
            indexer::<R>(&axes),
            SidesLaunch::new(rows, columns, row_stride, column_stride, row_stride == 1),
            blocks,
        );
    }
    Ok((words, states))
}

/// The packed masks of a pass, and their survey. With the queries' `facts`, it looks for weak ones too.
pub(super) fn survey<R: Runtime>(
    call: &Attention<R>,
    config: Config,
    address: AddressType,
    facts: Option<&View>,
) -> Result<(Vec<View>, Arg<R, Survey>), Error> {
    let surveyed = call
        .turned(config.pass)
        .map(|mask| of_mask(call, config, &mask));
    let (masks, states): (Vec<_>, Vec<_>) = surveyed.collect::<Result<_, _>>()?;
    let weak = facts.filter(|_| !masks.is_empty()).map(|facts| {
        let matrices = call.problem.scores[0] * call.problem.scores[1];
        let weak = View::empty(call.client, Layout::row_major(dtype::U32, &[matrices]));
        // SAFETY: there is a cube for each matrix, and each query has its facts.
        unsafe {
            attention_weak_queries::launch_unchecked(
                call.client,
                CubeCount::new_1d(matrices as u32),
                CubeDim::new_1d(config.tile.units() as u32),
                address,
                BufferArg::of(facts, 4),
                BufferArg::of(&weak, 1),
                call.scores(config, &masks),
                config,
            );
        }
        BufferArg::of(&weak, 1)
    });
    let strides = |view: &View| (0..4).map(|axis| stride(&view.layout, axis)).collect();
    let survey = SurveyLaunch::new(
        states.iter().map(|view| BufferArg::of(view, 1)).collect(),
        states.iter().map(strides).collect(),
        weak.into_iter().collect(),
    );
    Ok((masks, survey))
}

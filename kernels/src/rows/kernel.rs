//! Evaluates an expression that depends on totals of its own row.
//!
//! A team owns a row (or, along columns, a vector of rows), and its lanes take vectors in turn.
//! They *hold* the first of them in registers from the load to the store, and combine each total on
//! the way. What is left of a longer row is *streamed*: read once for each stage of totals and once
//! for the result, the last time backwards, so that the cache still has it.
//!
//! A row that is split over cubes is all streamed, and takes a launch for each stage and one for
//! the result. Each launch first merges what the splits of the earlier ones found.

use super::{
    batch::{Batch, Results, Row},
    totals::{Moments, Online, Scratch, offset, write_per_row},
};
use crate::{
    Direction,
    collective::{Operator, Partial, Team},
    compat::*,
    layout::{Buffer, Divisor},
    transform::{Reader, Stage, Value},
};

/// What is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub direction: Direction,
    pub held: usize,
    /// The loads of a round of streaming; 0 if the whole row is held.
    pub in_flight: usize,
    /// Whether rows may begin and end between vector boundaries.
    pub edges: bool,
    /// The operator of a maximum.
    pub max: Operator,
    /// The tensor that picks a position in each row.
    pub picks: Option<usize>,
    /// How many stages earlier launches have left in the scratch.
    pub merged: usize,
    pub task: Task,
    pub result: Value,
}

/// What a launch stores.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Task {
    /// Each split's part of its last stage.
    Part,
    /// The result at every position.
    All,
    /// The result at each row's picked position, or at its first where nothing picks.
    Picked,
}

/// The sizes of a launch.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Work {
    /// The number of teams that have rows.
    teams: usize,
    /// The number of cubes that hold those teams, for each split.
    cubes: Divisor,
    /// The number of cubes that have work.
    launched: usize,
    splits: usize,
    /// The number of streamed loads in a split.
    chunk: usize,
    /// The number of elements in a row.
    len: usize,
    // WGSL has no literals for these.
    minus_infinity: f32,
    nan: f32,
}

/// One team's part of its row.
#[derive(CubeType)]
struct Share {
    /// The number of its first row.
    number: usize,
    split: usize,
    /// The loads that it streams.
    start: usize,
    end: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
#[allow(clippy::too_many_arguments, clippy::needless_range_loop)]
#[allow(
    clippy::collapsible_if,
    reason = "a condition known at compile time must stand alone"
)]
pub(super) fn rows_kernel<I: Float, N: Size>(
    reader: &Reader,
    results: &mut Results,
    totals: &mut Sequence<Buffer>,
    scratch: &mut ComptimeOption<Scratch>,
    team: &Team,
    work: &Work,
    #[comptime] stages: Vec<Stage>,
    #[comptime] variant: Variant,
    #[define(I)] _picks: StorageType,
) {
    if CUBE_POS >= work.launched {
        terminate!();
    }
    let (split, cube) = work.cubes.div_mod(CUBE_POS);
    let size = N::value();
    let spacing = comptime!(match variant.direction {
        Direction::Rows => size,
        Direction::Columns => 1,
    });
    // A team past the end repeats the last one's work, to take part in the cube's barriers.
    let stores = team.number(cube) < work.teams;
    let number = min(team.number(cube), work.teams - 1) * comptime!(size / spacing);
    let mut row = locate::<I, N>(reader, number, work.len, spacing, variant);
    let (lane, lanes) = (team.lane(), team.lanes());

    let loads = (work.len - row.head) / spacing;
    let start = lanes * variant.held + split * work.chunk;
    let share = Share {
        number,
        split,
        start,
        end: max(min(start + work.chunk, loads), start),
    };
    let mut held = Batch::<N>::new(&row, lane, lanes, loads, variant.held);
    if comptime!(variant.edges) {
        // The first lanes of the first split each take one element of the head or the tail.
        let position = select(lane < row.head, lane, lane + loads * spacing);
        held.push(
            min(position, work.len - 1),
            position < work.len && split == 0,
        );
    }

    #[unroll]
    for at in 0..comptime!(stages.len()) {
        let stage = comptime!(stages[at]);
        if comptime!(at < variant.merged) {
            merge::<N>(&mut row, scratch, team, work, &share, stage, variant);
        } else {
            let found = find::<N>(
                reader, &mut row, &mut held, team, work, &share, stage, variant,
            );
            if comptime!(variant.task == Task::Part) {
                if stores && lane == 0 {
                    keep::<N>(scratch, &found, &share, row.totals.len());
                }
            }
        }
    }

    let leads = stores && lane == 0 && split == 0;
    if comptime!(variant.task == Task::All) {
        if stores {
            store_all::<N>(reader, results, &row, &mut held, team, &share, variant);
        }
    } else if comptime!(variant.task == Task::Picked) {
        if leads {
            let picked = pick::<N>(reader, &row, number, work, variant);
            write_per_row::<N>(&mut results.vectors, number, picked, variant.direction);
        }
    }
    #[unroll]
    for total in 0..totals.len() {
        if leads {
            let value = *row.totals.index(total);
            write_per_row::<N>(totals.index_mut(total), number, value, variant.direction);
        }
    }
}

/// The team's rows, from `number` on.
#[cube]
fn locate<I: Float, N: Size>(
    reader: &Reader,
    number: usize,
    len: usize,
    #[comptime] spacing: usize,
    #[comptime] variant: Variant,
) -> Row<N> {
    let origins = reader.origins(number);
    let mut head = usize::cast_from(0u32);
    if comptime!(variant.edges) {
        head = reader.head(&origins, spacing);
    }
    let mut picks = Vector::<usize, N>::new(len);
    if comptime!(variant.picks.is_some()) {
        let given = reader.read::<I, N>(&origins, head, comptime!(variant.picks.unwrap()));
        let narrowed = Vector::<usize, N>::cast_from(given);
        // A negative pick, or one that an index cannot hold, must not pass for a position.
        let whole = equal::<I, N>(Vector::cast_from(narrowed), given);
        picks = select_many(whole, min(narrowed, picks), picks);
    }
    Row::<N> {
        origins,
        head,
        picks,
        totals: Sequence::new(),
        spacing,
    }
}

/// The totals of `stage` over the team's share, which the row then has too.
#[cube]
#[allow(clippy::too_many_arguments)]
fn find<N: Size>(
    reader: &Reader,
    row: &mut Row<N>,
    held: &mut Batch<N>,
    team: &Team,
    work: &Work,
    share: &Share,
    #[comptime] stage: Stage,
    #[comptime] variant: Variant,
) -> Sequence<Vector<f32, N>> {
    let mut online = Online::<N>::new(work.minus_infinity, variant.max);
    let mut moments = Moments::<N>::new();
    let mut sum = Partial::<f32, N>::new(Vector::new(0.0), Vector::new(0), Operator::Sum, false);
    let x = comptime!(stage.input());
    if comptime!(variant.in_flight > 0) {
        let mut next = share.start + team.lane();
        while next < share.end {
            let mut batch =
                Batch::<N>::new(&*row, next, team.lanes(), share.end, variant.in_flight);
            batch.advance(reader, &*row, x);
            if comptime!(stage.has_max()) {
                online.append(&batch, x, variant.direction);
            } else if comptime!(stage.has_mean()) {
                moments.append(&batch, x);
            } else {
                batch.add(&mut sum, x);
            }
            next += team.lanes() * variant.in_flight;
        }
    }

    let mut found = Sequence::new();
    held.advance(reader, &*row, x);
    if comptime!(stage.has_max()) {
        let mut largest =
            Partial::<f32, N>::new(online.max.value, Vector::new(0), variant.max, false);
        held.compare(&mut largest, x);
        let max = team.total::<f32, N>(&mut largest);
        found.push(max);
        let mut base = max;
        if comptime!(variant.task == Task::Part) {
            base = online.base(max);
        }
        row.totals.push(base);
        if comptime!(variant.in_flight > 0) {
            sum.value = online.sum_from(base);
        }
    } else if comptime!(stage.has_mean()) {
        let mut all = Partial::<f32, N>::new(moments.sum, Vector::new(0), Operator::Sum, false);
        held.add(&mut all, x);
        let total = team.total::<f32, N>(&mut all);
        found.push(total);
        let len = Vector::new(work.len as f32);
        let mut mean = total / len;
        if comptime!(variant.task == Task::Part) {
            // A split takes all its distances from its own mean.
            mean = total / Vector::new(max(elements::<N>(&*row, work, share.split), 1.0));
            row.totals.push(mean * len);
        } else {
            row.totals.push(total);
        }
        if comptime!(variant.in_flight > 0) {
            sum.value = moments.squares_from(mean);
        }
    }
    held.advance(reader, &*row, stage.sum);
    held.add(&mut sum, stage.sum);
    let total = team.total::<f32, N>(&mut sum);
    found.push(total);
    row.totals.push(total);
    found
}

/// The number of elements in a `split` of the row.
#[cube]
fn elements<N: Size>(row: &Row<N>, work: &Work, split: usize) -> f32 {
    let loads = (work.len - row.head) / row.spacing;
    let own = min((split + 1) * work.chunk, loads) - min(split * work.chunk, loads);
    let edges = select(
        split == 0,
        work.len - loads * row.spacing,
        usize::cast_from(0u32),
    );
    (own * row.spacing + edges) as f32
}

/// Stores what a split found, which are the last of its `totals` totals.
#[cube]
fn keep<N: Size>(
    scratch: &mut ComptimeOption<Scratch>,
    found: &Sequence<Vector<f32, N>>,
    share: &Share,
    #[comptime] totals: usize,
) {
    let count = found.len();
    #[comptime]
    if let ComptimeOption::Some(scratch) = scratch {
        #[unroll]
        for at in 0..count {
            let total = comptime!(totals - count + at);
            scratch.write::<N>(total, share.number, share.split, *found.index(at));
        }
    }
}

/// Gives the row the totals of `stage`, from what its splits found.
#[cube]
fn merge<N: Size>(
    row: &mut Row<N>,
    scratch: &mut ComptimeOption<Scratch>,
    team: &Team,
    work: &Work,
    share: &Share,
    #[comptime] stage: Stage,
    #[comptime] variant: Variant,
) {
    let first = row.totals.len();
    let mut online = Online::<N>::new(work.minus_infinity, variant.max);
    let mut sum = Partial::<f32, N>::new(Vector::new(0.0), Vector::new(0), Operator::Sum, false);
    #[comptime]
    if let ComptimeOption::Some(scratch) = scratch {
        let mut split = team.lane();
        while split < work.splits {
            if comptime!(stage.has_max()) {
                online.merge(
                    scratch.read::<N>(first, share.number, split),
                    scratch.read_sum::<N>(comptime!(first + 1), share.number, split),
                );
            } else {
                sum.value += scratch.read_sum::<N>(first, share.number, split);
            }
            split += team.lanes();
        }
        if comptime!(stage.has_mean()) {
            let mut all = Partial::<f32, N>::new(sum.value, Vector::new(0), Operator::Sum, false);
            let total = team.total::<f32, N>(&mut all);
            let mean = total / Vector::new(work.len as f32);
            row.totals.push(total);
            sum.value = Vector::new(0.0);
            let mut split = team.lane();
            while split < work.splits {
                let own = scratch.read::<N>(first, share.number, split);
                let squares = scratch.read::<N>(comptime!(first + 1), share.number, split);
                let gain = offset::<N>(elements::<N>(&*row, work, split), own, mean);
                sum.value += scratch.once::<N>(squares + gain);
                split += team.lanes();
            }
        }
    }
    if comptime!(stage.has_max()) {
        let mut largest =
            Partial::<f32, N>::new(online.max.value, Vector::new(0), variant.max, false);
        let max = team.total::<f32, N>(&mut largest);
        row.totals.push(max);
        sum.value = online.sum_from(max);
    }
    row.totals.push(team.total::<f32, N>(&mut sum));
}

#[cube]
fn store_all<N: Size>(
    reader: &Reader,
    results: &mut Results,
    row: &Row<N>,
    held: &mut Batch<N>,
    team: &Team,
    share: &Share,
    #[comptime] variant: Variant,
) {
    let origin = reader.kept.offset(share.number, results.tensor);
    held.advance(reader, row, variant.result);
    held.store(reader, results, origin, variant.result);
    if comptime!(variant.in_flight > 0) {
        let round = team.lanes() * variant.in_flight;
        let mut next = share.start + (share.end - share.start).div_ceil(round) * round;
        while next > share.start {
            next -= round;
            let first = next + team.lane();
            let mut batch = Batch::<N>::new(row, first, team.lanes(), share.end, variant.in_flight);
            batch.advance(reader, row, variant.result);
            batch.store(reader, results, origin, variant.result);
        }
    }
}

/// The result at the picked position of each of the team's rows.
#[cube]
fn pick<N: Size>(
    reader: &Reader,
    rows: &Row<N>,
    number: usize,
    work: &Work,
    #[comptime] variant: Variant,
) -> Vector<f32, N> {
    let size = N::value();
    let result = comptime!(variant.result);
    let mut picked = Vector::<f32, N>::empty();
    #[unroll]
    for k in 0..comptime!(size / rows.spacing) {
        let row = Row::<N> {
            origins: reader.origins(number + k),
            head: rows.head,
            picks: rows.picks,
            totals: rows.totals.clone(),
            spacing: rows.spacing,
        };
        let position = if comptime!(variant.picks.is_some()) {
            rows.picks.extract(k)
        } else {
            usize::cast_from(0u32)
        };
        let mut batch = Batch::<N>::new(&row, position, position, work.len, 0usize);
        batch.push(min(position, work.len - 1), position < work.len);
        batch.advance(reader, &row, result);
        picked.insert(
            k,
            select(
                batch.counts(0usize),
                batch.value(0usize, result).extract(k),
                work.nan,
            ),
        );
    }
    picked
}

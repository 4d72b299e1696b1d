use super::Partial;
use crate::{Error, Limits, compat::*, error::ensure};

/// Which way neighbouring units, and the elements of a vector, run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    /// Along a reduced axis: a team's lanes are neighbours, and it gives one result.
    Rows,
    /// Along a kept axis: neighbours belong to different teams, each giving a vector of results.
    Columns,
}

/// How a cube is divided into teams. The lanes of a team share the work behind one output.
///
/// Both counts are powers of two, and launch arguments: a new shape compiles nothing.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Team {
    lane_bits: u32,
    team_bits: u32,
    #[cube(comptime)]
    direction: Direction,
    #[cube(comptime)]
    units: usize,
    #[cube(comptime)]
    plane: u32,
}

#[cube]
impl Team {
    /// The number of lanes in a team.
    pub fn lanes(&self) -> usize {
        (1u32 << self.lane_bits) as usize
    }

    /// This unit's place in its team.
    pub fn lane(&self) -> usize {
        ((UNIT_POS >> self.spacing_bits()) & ((1u32 << self.lane_bits) - 1)) as usize
    }

    /// This unit's team, counted over all cubes, given the cube's own number.
    pub fn number(&self, cube: usize) -> usize {
        let within = match comptime!(self.direction) {
            Direction::Rows => UNIT_POS >> self.lane_bits,
            Direction::Columns => UNIT_POS & ((1u32 << self.team_bits) - 1),
        };
        cube * (1u32 << self.team_bits) as usize + within as usize
    }

    /// The base-2 logarithm of the distance, in units, between a team's lanes.
    fn spacing_bits(&self) -> u32 {
        match comptime!(self.direction) {
            Direction::Rows => 0u32.runtime(),
            Direction::Columns => self.team_bits,
        }
    }

    /// Leaves the team's result in every lane. Every unit of the cube must call it.
    pub fn combine<A: Float, N: Size>(&self, partial: &mut Partial<A, N>) {
        let spacing = 1u32 << self.spacing_bits();
        let span = spacing << self.lane_bits;
        let plane = comptime!(self.plane);
        if comptime!(plane > 1) {
            within_plane::<A, N>(partial, spacing, min(span, plane));
        }
        if span > plane {
            if comptime!(plane > 1 && self.direction == Direction::Rows) {
                through_leaders::<A, N>(partial, span, self.units, plane);
            } else {
                let bits = max(self.spacing_bits(), comptime!(plane.ilog2()));
                let (place, lanes) = (UNIT_POS & (span - 1), span >> bits);
                through_tree::<A, N>(partial, place, lanes, 1u32 << bits, self.units, true);
            }
        }
    }

    /// As [`combine`](Self::combine), over the elements of the vector too where they lie along the
    /// reduced axis. The result then fills the vector.
    pub fn total<A: Float, N: Size>(&self, partial: &mut Partial<A, N>) -> Vector<A, N> {
        match comptime!(self.direction) {
            Direction::Rows => {
                let mut folded = partial.fold();
                self.combine::<A, Const<1>>(&mut folded);
                Vector::cast_from(folded.value)
            }
            Direction::Columns => {
                self.combine::<A, N>(partial);
                partial.value
            }
        }
    }
}

/// A butterfly over the units at distances from `spacing` up to, but not including, `span`.
#[cube]
fn within_plane<A: Float, N: Size>(partial: &mut Partial<A, N>, spacing: u32, span: u32) {
    let mut distance = spacing;
    while distance < span {
        let mut value = partial.value;
        let mut index = partial.index;
        #[unroll]
        for k in 0..N::value() {
            value.insert(k, plane_shuffle_xor(partial.value.extract(k), distance));
            if comptime!(partial.indexed) {
                index.insert(k, plane_shuffle_xor(partial.index.extract(k), distance));
            }
        }
        partial.merge(value, index);
        distance *= 2;
    }
}

/// Joins the planes of each run of `span` units, with one barrier: their first units publish the
/// results, and every plane combines those for itself.
#[cube]
fn through_leaders<A: Float, N: Size>(
    partial: &mut Partial<A, N>,
    span: u32,
    #[comptime] units: usize,
    #[comptime] plane: u32,
) {
    let indexed = comptime!(partial.indexed);
    let leaders = comptime!(units.div_ceil(plane as usize));
    let mut values = shared_memory::<Vector<A, N>>(leaders);
    let mut indices =
        shared_memory::<Vector<usize, N>>(comptime!(if indexed { leaders } else { 1 }));
    if UNIT_POS.is_multiple_of(plane) {
        values[(UNIT_POS / plane) as usize] = partial.value;
        if indexed {
            indices[(UNIT_POS / plane) as usize] = partial.index;
        }
    }
    sync_cube();

    let (planes, width) = (span / plane, min(span / plane, plane));
    let first = (UNIT_POS / plane) & !(planes - 1);
    let mut at = (first + (UNIT_POS & (width - 1))) as usize;
    partial.value = values[at];
    if indexed {
        partial.index = indices[at];
    }
    if comptime!(leaders > plane as usize) {
        for _ in 1..planes / width {
            at += width as usize;
            if indexed {
                partial.merge(values[at], indices[at]);
            } else {
                partial.merge(values[at], partial.index);
            }
        }
    }
    within_plane::<A, N>(partial, 1u32, width);
}

/// Combines `lanes` whose units lie `spacing` apart. This unit lies at `place` from the first of them all.
/// The result is left in the first lane. With `spreads` it is left in each, and the spacing is a power of two.
/// Every unit of the cube must call it.
#[cube]
pub(crate) fn through_tree<A: Float, N: Size>(
    partial: &mut Partial<A, N>,
    place: u32,
    lanes: u32,
    spacing: u32,
    #[comptime] units: usize,
    #[comptime] spreads: bool,
) {
    let indexed = comptime!(partial.indexed);
    let mut values = shared_memory::<Vector<A, N>>(units);
    let mut indices = shared_memory::<Vector<usize, N>>(comptime!(if indexed { units } else { 1 }));
    let unit = UNIT_POS as usize;

    // In each round the upper half of the lanes still in play hands its results to the lower half.
    let mut playing = lanes;
    while playing > 1 {
        let (distance, end) = ((playing - playing / 2) * spacing, playing * spacing);
        if place >= distance && place < end {
            values[unit] = partial.value;
            if indexed {
                indices[unit] = partial.index;
            }
        }
        sync_cube();
        if place + distance < end {
            let other = unit + distance as usize;
            if indexed {
                partial.merge(values[other], indices[other]);
            } else {
                partial.merge(values[other], partial.index);
            }
        }
        playing -= playing / 2;
    }

    if spreads {
        if place < spacing {
            values[unit] = partial.value;
            if indexed {
                indices[unit] = partial.index;
            }
        }
        sync_cube();
        let root = (UNIT_POS - place + (place & (spacing - 1))) as usize;
        partial.value = values[root];
        if indexed {
            partial.index = indices[root];
        }
    }
}

/// Checks that cubes of `units` units can be divided into teams of `lanes`.
pub(crate) fn check_team(limits: &Limits, units: usize, lanes: usize) -> Result<(), Error> {
    let (cube, team) = (units.is_power_of_two(), lanes.is_power_of_two());
    ensure!(
        cube && units <= limits.units,
        Plan,
        "a cube cannot have {units} units"
    );
    ensure!(
        team && lanes <= units,
        Plan,
        "a team cannot have {lanes} lanes"
    );
    Ok(())
}

/// The launch argument for cubes of `units` units, in teams of `lanes`.
pub(crate) fn team<R: Runtime>(
    limits: &Limits,
    direction: Direction,
    units: usize,
    lanes: usize,
) -> Arg<R, Team> {
    let teams = units / lanes;
    TeamLaunch::new(
        lanes.ilog2(),
        teams.ilog2(),
        direction,
        units,
        limits.plane as u32,
    )
}

//! Reduces any set of axes of a source, reading it once.
//!
//! A team owns one output (along rows) or one vector of outputs (along columns), and one split of
//! the reduced positions. Its lanes take vectors in turn, several loads in flight each, and then
//! combine. The splits of an output are finished by a second launch of the same kernel.

use crate::{
    Direction,
    collective::{Operator, Partial, Team},
    compat::*,
    layout::{Buffer, Divisor},
    transform::{Program, Reader},
};

/// What happens to a result before it is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Finish {
    Keep,
    Divide,
    NonZero,
}

/// What is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub operator: Operator,
    pub finish: Finish,
    pub direction: Direction,
    pub in_flight: usize,
    /// Whether rows may begin and end between vector boundaries.
    pub edges: bool,
    pub indexed: bool,
}

/// The elements that count, where rows are read over their pitch.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Cut {
    /// The width that is read.
    wide: Divisor,
    len: usize,
}

/// The sizes of a launch.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Work {
    /// The number of teams that have outputs.
    teams: usize,
    /// The number of cubes that hold those teams, for each split.
    cubes: Divisor,
    splits: usize,
    /// The number of loads in a split.
    chunk: usize,
    /// The number of elements behind each output.
    len: usize,
    cut: ComptimeOption<Cut>,
    identity: InputScalar,
    divisor: InputScalar,
    /// Applied to each finished result.
    on_store: Program,
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn reduce_kernel<A: Float, N: Size>(
    reader: &Reader,
    // In a second launch, the index that each split of the first found.
    found: &ComptimeOption<Buffer>,
    values: &mut Buffer,
    indices: &mut ComptimeOption<Buffer>,
    team: &Team,
    work: &Work,
    #[comptime] variant: Variant,
    #[define(A)] _accumulate: StorageType,
) {
    let (split, cube) = work.cubes.div_mod(CUBE_POS);
    if split >= work.splits {
        terminate!();
    }
    // A team past the end repeats the last one's work, to take part in the cube's barriers.
    let number = min(team.number(cube), work.teams - 1);
    let stores = team.number(cube) < work.teams && team.lane() == 0;
    let size = N::value();

    match comptime!(variant.direction) {
        Direction::Rows => {
            let origins = reader.origins(number);
            let mut head = 0;
            if comptime!(variant.edges) {
                head = reader.head(&origins, size);
            }
            let loads = (work.len - head) / size;
            // A lane's first element of the edges is in flight while it reads the vectors.
            let edge = Edge {
                head,
                body: loads * size,
                split,
            };
            let mut early = Sequence::<Sequence<Vector<A, Const<1>>>>::new();
            if comptime!(variant.edges) {
                let position = min(edge.position(team.lane()), work.len - 1);
                early.push(reader.fetch::<A, Const<1>>(&origins, position, true));
            }
            let body = accumulate::<A, N>(
                reader, &origins, team, work, split, head, loads, size, variant,
            );
            let mut partial = body.fold();
            if comptime!(variant.edges) {
                let mut element = team.lane();
                edge.add::<A>(&mut partial, reader, work, element, early.index(0usize));
                element += team.lanes();
                while edge.position(element) < work.len {
                    let fetched =
                        reader.fetch::<A, Const<1>>(&origins, edge.position(element), true);
                    edge.add::<A>(&mut partial, reader, work, element, &fetched);
                    element += team.lanes();
                }
            }
            team.combine::<A, Const<1>>(&mut partial);
            if stores {
                let at = number * work.splits + split;
                store_value::<A, Const<1>>(values, at, partial.value, work, variant.finish);
                store_index::<Const<1>>(indices, at, partial.index, found, reader, number);
            }
        }
        Direction::Columns => {
            let origins = reader.origins(number * size);
            let mut partial = accumulate::<A, N>(
                reader, &origins, team, work, split, 0, work.len, 1usize, variant,
            );
            team.combine::<A, N>(&mut partial);
            if stores {
                let at = (split * work.teams + number) * size;
                store_value::<A, N>(values, at, partial.value, work, variant.finish);
                store_index::<N>(indices, at, partial.index, found, reader, number * size);
            }
        }
    }
}

/// One lane's share of a split of `loads` loads, which lie `spacing` apart from position `first`.
#[cube]
#[allow(clippy::too_many_arguments)]
fn accumulate<A: Float, N: Size>(
    reader: &Reader,
    origins: &Sequence<usize>,
    team: &Team,
    work: &Work,
    split: usize,
    first: usize,
    loads: usize,
    #[comptime] spacing: usize,
    #[comptime] variant: Variant,
) -> Partial<A, N> {
    let identity = Vector::new(work.identity.get::<A>());
    let mut partial =
        Partial::<A, N>::new(identity, Vector::new(0), variant.operator, variant.indexed);
    let lanes = team.lanes();
    let end = min((split + 1) * work.chunk, loads);
    let mut next = split * work.chunk + team.lane();
    while next < end {
        // A load past the end repeats the last one, so that no branch parts the loads.
        let mut fetched = Sequence::<Sequence<Vector<A, N>>>::new();
        #[unroll]
        for turn in 0..variant.in_flight {
            let load = min(next + turn * lanes, end - 1);
            fetched.push(reader.fetch::<A, N>(origins, load * spacing + first, false));
        }
        #[unroll]
        for turn in 0..variant.in_flight {
            let load = next + turn * lanes;
            // An extreme may see an element twice, which saves it an instruction for each.
            let is_extreme = comptime!(matches!(variant.operator, Operator::Max | Operator::Min));
            let position = if is_extreme { min(load, end - 1) } else { load } * spacing + first;
            let value = reader.program.evaluate::<A, N>(fetched.index(turn));
            let value = without_padding::<A, N>(value, position, work);
            if is_extreme {
                partial.append(value, position);
            } else {
                partial.append(select(load < end, value, identity), position);
            }
        }
        next += variant.in_flight * lanes;
    }
    partial
}

/// The vector at `position`, with the identity in place of what lies past the end of its row.
#[cube]
fn without_padding<A: Float, N: Size>(
    value: Vector<A, N>,
    position: usize,
    work: &Work,
) -> Vector<A, N> {
    let mut value = value;
    #[comptime]
    if let ComptimeOption::Some(cut) = &work.cut {
        let (_, column) = cut.wide.div_mod(position);
        if column + N::value() > cut.len {
            #[unroll]
            for k in 0..N::value() {
                value.insert(
                    k,
                    select(
                        column + k < cut.len,
                        value.extract(k),
                        work.identity.get::<A>(),
                    ),
                );
            }
        }
    }
    value
}

/// The single elements of a row: the `head` before its vectors, and the tail after them.
#[derive(CubeType)]
struct Edge {
    head: usize,
    /// The number of elements in the vectors.
    body: usize,
    split: usize,
}

#[cube]
impl Edge {
    fn position(&self, element: usize) -> usize {
        select(element < self.head, element, element + self.body)
    }

    /// Takes in an element if there is one. The head goes with the first split and the tail with
    /// the last, so that the splits stay in the order of their indices.
    fn add<A: Float>(
        &self,
        partial: &mut Partial<A, Const<1>>,
        reader: &Reader,
        work: &Work,
        element: usize,
        fetched: &Sequence<Vector<A, Const<1>>>,
    ) {
        let position = self.position(element);
        let owns = select(
            element < self.head,
            self.split == 0,
            self.split + 1 == work.splits,
        );
        if position < work.len && owns {
            let value = reader.program.evaluate::<A, Const<1>>(fetched);
            partial.merge(value, Vector::new(position));
        }
    }
}

#[cube]
fn store_value<A: Float, N: Size>(
    values: &mut Buffer,
    at: usize,
    value: Vector<A, N>,
    work: &Work,
    #[comptime] finish: Finish,
) {
    let zero = Vector::new(A::from_int(0));
    let finished = match finish {
        Finish::Keep => value,
        Finish::Divide => value / Vector::new(work.divisor.get::<A>()),
        Finish::NonZero => select_many(
            equal::<A, N>(value, zero),
            zero,
            Vector::new(A::from_int(1)),
        ),
    };
    let mut results = Sequence::new();
    results.push(finished);
    values.write::<A, N>(at, work.on_store.evaluate::<A, N>(&results));
}

/// Stores the indices of the outputs from `output` on. In a second launch they count splits, and
/// stand for what those splits found.
#[cube]
fn store_index<N: Size>(
    indices: &mut ComptimeOption<Buffer>,
    at: usize,
    index: Vector<usize, N>,
    found: &ComptimeOption<Buffer>,
    reader: &Reader,
    output: usize,
) {
    let mut index = index;
    #[comptime]
    if let ComptimeOption::Some(found) = found {
        #[unroll]
        for k in 0..N::value() {
            let offset = reader.kept.offset(output + k, 0usize)
                + reader.reduced.offset(index.extract(k), 0usize);
            index.insert(k, found.read::<usize, Const<1>>(offset).extract(0usize));
        }
    }
    #[comptime]
    if let ComptimeOption::Some(indices) = indices {
        indices.write::<usize, N>(at, index);
    }
}

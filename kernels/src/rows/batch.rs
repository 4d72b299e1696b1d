//! A few of one unit's vectors, on which the expression is evaluated a stretch at a time.

use crate::{
    collective::Partial,
    compat::*,
    layout::Buffer,
    transform::{Reader, Value, reads},
};

/// A team's row or, along columns, its vector of rows.
#[derive(CubeType)]
pub(super) struct Row<N: Size> {
    /// The offset of its first element in each tensor.
    pub origins: Sequence<usize>,
    /// The number of its elements before the first aligned vector.
    pub head: usize,
    /// The position that is picked in each row; the length where there is none.
    pub picks: Vector<usize, N>,
    /// Its totals so far.
    pub totals: Sequence<Vector<f32, N>>,
    /// The distance between its vectors: their size along rows, and else 1.
    #[cube(comptime)]
    pub spacing: usize,
}

/// Where a row's results go: a buffer of vectors, and one of scalars for the row's edges.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Results {
    pub vectors: Buffer,
    singles: ComptimeOption<Buffer>,
    /// The output's place among the tensors that the reader indexes.
    #[cube(comptime)]
    pub tensor: usize,
}

/// A slot that does not count repeats an element of the row, so that no branch parts the loads.
#[derive(CubeType)]
pub(super) struct Batch<N: Size> {
    positions: Sequence<usize>,
    counts: Sequence<bool>,
    /// For each slot, the values of the steps so far.
    values: Sequence<Sequence<Vector<f32, N>>>,
    /// How many slots hold a vector. One more may hold a single element, repeated.
    #[cube(comptime)]
    vectors: usize,
}

#[cube]
impl<N: Size> Batch<N> {
    /// The loads `first`, `first + lanes` and so on, of which those before `end` count.
    pub fn new(
        row: &Row<N>,
        first: usize,
        lanes: usize,
        end: usize,
        #[comptime] vectors: usize,
    ) -> Self {
        let mut batch = Batch::<N> {
            positions: Sequence::new(),
            counts: Sequence::new(),
            values: Sequence::new(),
            vectors,
        };
        #[unroll]
        for slot in 0..vectors {
            let load = first + lanes * slot;
            batch.push(min(load, end - 1) * row.spacing + row.head, load < end);
        }
        batch
    }

    /// Adds a slot. After the vectors it holds a single element.
    pub fn push(&mut self, position: usize, counts: bool) {
        self.positions.push(position);
        self.counts.push(counts);
        self.values.push(Sequence::new());
    }

    /// Evaluates the steps up to `last`. All of their loads are in flight before the first is used.
    pub fn advance(&mut self, reader: &Reader, row: &Row<N>, #[comptime] last: Value) {
        let slots = self.values.len();
        if comptime!(slots > 0) {
            let from = self.values.index(0usize).len();
            let to = comptime!(from.max(last.index() + 1));
            let mut fetched = Sequence::<Sequence<Vector<f32, N>>>::new();
            #[unroll]
            for slot in 0..slots {
                fetched.push(self.fetch(reader, row, slot, from, to));
            }
            #[unroll]
            for slot in 0..slots {
                let hit = self.hit(row, slot);
                #[unroll]
                for at in from..to {
                    let uniform = reader.is_uniform(at);
                    if comptime!(slot > 0 && uniform) {
                        let shared = *self.values.index(0usize).index(at);
                        self.values.index_mut(slot).push(shared);
                    } else {
                        let value = reader.program.step::<f32, N>(
                            at,
                            fetched.index(slot),
                            self.values.index(slot),
                            &row.totals,
                            hit,
                        );
                        self.values.index_mut(slot).push(value);
                    }
                }
            }
        }
    }

    /// A slot's vector of each tensor that the steps from `from` to `to` read.
    fn fetch(
        &self,
        reader: &Reader,
        row: &Row<N>,
        #[comptime] slot: usize,
        #[comptime] from: usize,
        #[comptime] to: usize,
    ) -> Sequence<Vector<f32, N>> {
        let position = *self.positions.index(slot);
        let mut inputs = Sequence::new();
        #[unroll]
        for tensor in 0..row.origins.len() {
            if comptime!(!reads(&reader.program.steps[from..to], tensor)) {
                inputs.push(Vector::new(0.0));
            } else if comptime!(slot < self.vectors) {
                inputs.push(reader.read::<f32, N>(&row.origins, position, tensor));
            } else {
                inputs.push(reader.read_single::<f32, N>(&row.origins, position, tensor));
            }
        }
        inputs
    }

    /// Which elements of a slot are picked.
    fn hit(&self, row: &Row<N>, #[comptime] slot: usize) -> Vector<bool, N> {
        let position = *self.positions.index(slot);
        let mut positions = Vector::<usize, N>::new(position);
        if comptime!(slot < self.vectors) {
            #[unroll]
            for k in 1..row.spacing {
                positions.insert(k, position + k);
            }
        }
        equal::<usize, N>(positions, row.picks)
    }

    pub fn len(&self) -> comptime_type!(usize) {
        self.values.len()
    }

    pub fn counts(&self, #[comptime] slot: usize) -> bool {
        *self.counts.index(slot)
    }

    pub fn value(&self, #[comptime] slot: usize, #[comptime] value: Value) -> Vector<f32, N> {
        *self.values.index(slot).index(comptime!(value.index()))
    }

    /// Takes `value` into an extreme, which repeated elements do not change.
    pub fn compare(&self, extreme: &mut Partial<f32, N>, #[comptime] value: Value) {
        #[unroll]
        for slot in 0..self.values.len() {
            extreme.append(self.value(slot, value), 0);
        }
    }

    /// Adds `value` to a sum.
    pub fn add(&self, sum: &mut Partial<f32, N>, #[comptime] value: Value) {
        #[unroll]
        for slot in 0..self.values.len() {
            if self.counts(slot) {
                if comptime!(slot < self.vectors) {
                    sum.value += self.value(slot, value);
                } else {
                    sum.value += first_alone::<N>(self.value(slot, value));
                }
            }
        }
    }

    /// Stores `value` in the row that begins at `origin` of the results.
    pub fn store(
        &self,
        reader: &Reader,
        results: &mut Results,
        origin: usize,
        #[comptime] value: Value,
    ) {
        #[unroll]
        for slot in 0..self.values.len() {
            let position = *self.positions.index(slot);
            let offset = origin + reader.reduced.offset(position, results.tensor);
            let result = self.value(slot, value);
            if self.counts(slot) {
                if comptime!(slot < self.vectors) {
                    results.vectors.write::<f32, N>(offset, result);
                } else {
                    #[comptime]
                    if let ComptimeOption::Some(singles) = &mut results.singles {
                        singles.write::<f32, Const<1>>(offset, Vector::new(result.extract(0usize)));
                    }
                }
            }
        }
    }
}

/// The first element, and zeros.
#[cube]
pub(super) fn first_alone<N: Size>(vector: Vector<f32, N>) -> Vector<f32, N> {
    let mut alone = Vector::<f32, N>::new(0.0);
    alone.insert(0usize, vector.extract(0usize));
    alone
}

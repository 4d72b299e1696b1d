use cubecl::ir::ElemType;

use crate::{compat::*, device::is_nan};

/// How two values combine. A new operator is a variant, an identity and an arm of `combine`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Sum,
    Prod,
    Max,
    /// A maximum in one instruction, which may pass over a NaN.
    MaxOfNumbers,
    Min,
}

impl Operator {
    /// The value that changes no result. It is a launch argument because WGSL has no literal for
    /// infinity.
    pub fn identity(self, dtype: ElemType) -> InputScalar {
        let bits = dtype.size_bits();
        match self {
            Self::Sum => InputScalar::new(0, dtype),
            Self::Prod => InputScalar::new(1, dtype),
            Self::MaxOfNumbers => InputScalar::new(f32::NEG_INFINITY, dtype),
            Self::Max if dtype.is_float() => InputScalar::new(f32::NEG_INFINITY, dtype),
            Self::Min if dtype.is_float() => InputScalar::new(f32::INFINITY, dtype),
            Self::Max if dtype.is_signed_int() => InputScalar::new(i64::MIN >> (64 - bits), dtype),
            Self::Min if dtype.is_signed_int() => InputScalar::new(i64::MAX >> (64 - bits), dtype),
            Self::Max => InputScalar::new(0, dtype),
            Self::Min => InputScalar::new(u64::MAX >> (64 - bits), dtype),
        }
    }
}

/// The result so far of `N` separate reductions.
///
/// `A` is bound as a float to reach cubecl's functions, but a launch may define it as an integer.
#[derive(CubeType)]
pub(crate) struct Partial<A: Float, N: Size> {
    pub value: Vector<A, N>,
    /// Where each extreme lies, if `indexed`.
    ///
    /// It starts at 0, which is right without a special case: an extreme that equals the identity
    /// means that every element does.
    pub index: Vector<usize, N>,
    #[cube(comptime)]
    pub operator: Operator,
    #[cube(comptime)]
    pub indexed: bool,
}

#[cube]
impl<A: Float, N: Size> Partial<A, N> {
    pub fn new(
        value: Vector<A, N>,
        index: Vector<usize, N>,
        #[comptime] operator: Operator,
        #[comptime] indexed: bool,
    ) -> Self {
        // Fresh variables, which `append` and `merge` can assign to. The cast gives the index the
        // launch's width: cubecl makes every literal `usize` a `u32`.
        let mut partial = Partial::<A, N> {
            value: Vector::empty(),
            index: Vector::cast_from(0u32),
            operator,
            indexed,
        };
        partial.value = value;
        partial.index = index;
        partial
    }

    /// The values now. A plain read of the field would follow later changes.
    pub fn current(&self) -> Vector<A, N> {
        #[allow(unused_mut, reason = "cubecl copies into a mutable variable only")]
        let mut copy = self.value;
        copy
    }

    /// Takes in values that lie after all that it has seen.
    pub fn append(&mut self, value: Vector<A, N>, index: usize) {
        if comptime!(self.indexed) {
            let wins = beats::<A, N>(self.operator, value, self.value);
            self.value = select_many(wins, value, self.value);
            self.index = select_many(wins, Vector::new(index), self.index);
        } else {
            self.value = combine::<A, N>(self.operator, self.value, value);
        }
    }

    /// Takes in values from anywhere. Of equal extremes, the one with the lowest index stays.
    pub fn merge(&mut self, value: Vector<A, N>, index: Vector<usize, N>) {
        if comptime!(self.indexed) {
            let wins = beats::<A, N>(self.operator, value, self.value);
            let loses = beats::<A, N>(self.operator, self.value, value);
            let lowest = select_many(less_than::<usize, N>(index, self.index), index, self.index);
            self.value = select_many(wins, value, self.value);
            self.index = select_many(wins, index, select_many(loses, self.index, lowest));
        } else {
            self.value = combine::<A, N>(self.operator, self.value, value);
        }
    }

    /// Joins the `N` results into one, where element `k` saw the positions `k` past its index.
    pub fn fold(&self) -> Partial<A, Const<1>> {
        let mut folded = Partial::<A, Const<1>>::new(
            Vector::new(self.value.extract(0usize)),
            Vector::new(self.index.extract(0usize)),
            self.operator,
            self.indexed,
        );
        #[unroll]
        for k in 1..N::value() {
            folded.merge(
                Vector::new(self.value.extract(k)),
                Vector::new(self.index.extract(k) + k),
            );
        }
        folded
    }
}

#[cube]
fn combine<A: Float, N: Size>(
    #[comptime] operator: Operator,
    held: Vector<A, N>,
    new: Vector<A, N>,
) -> Vector<A, N> {
    match operator {
        Operator::Sum => held + new,
        Operator::Prod => held * new,
        Operator::Max => select_many(
            or_nan::<A, N>(greater_than::<A, N>(new, held), new),
            new,
            held,
        ),
        Operator::MaxOfNumbers => max(held, new),
        Operator::Min => select_many(or_nan::<A, N>(less_than::<A, N>(new, held), new), new, held),
    }
}

/// Whether `new` is strictly more extreme than `held`. NaN is more extreme than any number.
#[cube]
fn beats<A: Float, N: Size>(
    #[comptime] operator: Operator,
    new: Vector<A, N>,
    held: Vector<A, N>,
) -> Vector<bool, N> {
    let further = if comptime!(operator == Operator::Max) {
        greater_than::<A, N>(new, held)
    } else {
        less_than::<A, N>(new, held)
    };
    let never = Vector::new(false);
    select_many(
        or_nan::<A, N>(never, held),
        never,
        or_nan::<A, N>(further, new),
    )
}

#[cube]
fn or_nan<A: Float, N: Size>(holds: Vector<bool, N>, x: Vector<A, N>) -> Vector<bool, N> {
    let accumulate = elem_type_of::<A>();
    if comptime!(accumulate.is_float()) {
        // A select, since WGSL's `||` takes no vectors.
        select_many(is_nan::<A, N>(x), Vector::new(true), holds)
    } else {
        holds
    }
}

//! An [`Expression`] inside a kernel.

use super::{
    Exact, Expression, Step,
    ops::{binary, clamped, indicator, unary},
    rounded,
};
use crate::{
    compat::*,
    device::may_use_fast_math,
    loss::{LOG_FLOOR, bce_of},
};

#[derive(CubeType, CubeLaunch)]
pub(crate) struct Constants {
    floats: Sequence<f32>,
    words: Sequence<u32>,
    longs: Sequence<u64>,
    doubles: Sequence<f64>,
}

#[cube]
impl Constants {
    fn exact<A: Float, N: Size>(
        &self,
        #[comptime] kind: Exact,
        #[comptime] place: usize,
    ) -> Vector<A, N> {
        match kind {
            Exact::Word => Vector::new(A::cast_from(*self.words.index(place))),
            Exact::Long => Vector::new(A::cast_from(*self.longs.index(place))),
            Exact::Double => Vector::new(A::cast_from(*self.doubles.index(place))),
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub(crate) struct Program {
    constants: Constants,
    #[cube(comptime)]
    pub steps: Vec<Step>,
}

#[cube]
impl Program {
    /// An elementwise expression's value, given an element of each tensor.
    pub fn evaluate<A: Float, N: Size>(&self, inputs: &Sequence<Vector<A, N>>) -> Vector<A, N> {
        let last = comptime!(self.steps.len() - 1);
        let values = self.values::<A, N>(inputs);
        *values.index(last)
    }

    /// The value of each of its steps.
    pub fn values<A: Float, N: Size>(
        &self,
        inputs: &Sequence<Vector<A, N>>,
    ) -> Sequence<Vector<A, N>> {
        let all = comptime!(vec![true; self.steps.len()]);
        self.some_values::<A, N>(inputs, &Sequence::new(), all)
    }

    /// The value of each step that is `wanted`. The others are `known`, or else zero.
    ///
    /// NVRTC moves no square root or division out of a loop, so a kernel takes the steps that its rows
    /// share beforehand.
    #[allow(clippy::needless_range_loop, reason = "cubecl unrolls ranges alone")]
    pub fn some_values<A: Float, N: Size>(
        &self,
        inputs: &Sequence<Vector<A, N>>,
        known: &Sequence<Vector<A, N>>,
        #[comptime] wanted: Vec<bool>,
    ) -> Sequence<Vector<A, N>> {
        let mut values = Sequence::<Vector<A, N>>::new();
        let count = known.len();
        #[unroll]
        for at in 0..comptime!(wanted.len()) {
            if comptime!(wanted[at]) {
                let (totals, hit) = (Sequence::new(), Vector::new(false));
                let value = self.step::<A, N>(at, inputs, &values, &totals, hit);
                values.push(value);
            } else if comptime!(at < count) {
                values.push(*known.index(at));
            } else {
                values.push(Vector::new(A::from_int(0)));
            }
        }
        values
    }

    /// The value of step `at`, given the `values` of those before it, and what its row provides.
    pub fn step<A: Float, N: Size>(
        &self,
        #[comptime] at: usize,
        inputs: &Sequence<Vector<A, N>>,
        values: &Sequence<Vector<A, N>>,
        totals: &Sequence<Vector<A, N>>,
        hit: Vector<bool, N>,
    ) -> Vector<A, N> {
        step::<A, N>(
            comptime!(self.steps[at]),
            inputs,
            &self.constants,
            values,
            totals,
            hit,
        )
    }
}

#[cube]
#[allow(clippy::needless_range_loop, reason = "cubecl unrolls ranges alone")]
fn step<A: Float, N: Size>(
    #[comptime] step: Step,
    inputs: &Sequence<Vector<A, N>>,
    constants: &Constants,
    values: &Sequence<Vector<A, N>>,
    totals: &Sequence<Vector<A, N>>,
    hit: Vector<bool, N>,
) -> Vector<A, N> {
    match step {
        Step::Total(total) => *totals.index(total),
        Step::Hit => indicator::<A, N>(hit),
        Step::Input(tensor) => *inputs.index(tensor),
        Step::Constant(constant) => {
            local::<A, N>(Vector::cast_from(*constants.floats.index(constant)))
        }
        Step::Exact(kind, place) => local::<A, N>(constants.exact::<A, N>(kind, place)),
        Step::Same(x) => *values.index(comptime!(x.index())),
        _ => {
            let (dtype, size) = (elem_type_of::<A>(), N::value());
            set_polyfill::<Element, Width>(comptime!(dtype.with_vector_size(size)));
            let places = comptime!(Vec::from_iter(step.operands()));
            let mut operands = Sequence::<Operand>::new();
            #[unroll]
            for at in 0..comptime!(places.len()) {
                operands.push(Operand::cast_from(*values.index(comptime!(places[at]))));
            }
            Vector::cast_from(operate(step, &operands))
        }
    }
}

define_scalar!(Element);
define_size!(Width);
type Operand = Vector<Element, Width>;

/// The value of a `step` that has `operands`. With type parameters, rustc would compile it for each kernel.
#[cube]
fn operate(#[comptime] step: Step, operands: &Sequence<Operand>) -> Operand {
    let (x, count) = (*operands.index(0usize), operands.len());
    let second = *operands.index(comptime!(1.min(count - 1)));
    let (third, last) = (
        *operands.index(comptime!(2.min(count - 1))),
        *operands.index(comptime!(count - 1)),
    );
    match step {
        Step::Unary(op, _) => unary::<Element, Width>(op, x),
        Step::Binary(op, _, _) => binary::<Element, Width>(op, x, second),
        Step::Select(_, _, _) => {
            let zero = Operand::cast_from(0u32);
            select_many(equal::<Element, Width>(x, zero), third, second)
        }
        Step::Clamp(_, _, _) => clamped::<Element, Width>(x, second, third),
        Step::Bce(_, _, weight, floor) => bce_of::<Element, Width>(
            x,
            second,
            given_or(third, comptime!(weight.is_some()), 1.0f32),
            given_or(last, comptime!(floor.is_some()), LOG_FLOOR),
            comptime!(floor.is_some()),
        ),
        Step::Round(dtype, _) => rounded::<Element, Width>(x, dtype),
        Step::NonPositive(_) => non_positive::<Element, Width>(x),
        _ => panic!("a step without operands is no operation"),
    }
}

/// `x` in a variable. Where a vector has one element, cubecl's WGSL would index the launch's scalar.
#[cube]
#[allow(unused_assignments, reason = "the declaration makes the variable")]
fn local<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    let mut copy = Vector::<A, N>::empty();
    copy = x;
    copy
}

/// `x`, through a selection that changes nothing, which the compiler cannot know.
#[cube]
fn non_positive<A: Float, N: Size>(x: Vector<A, N>) -> Vector<A, N> {
    if may_use_fast_math().comptime() {
        let zero = Vector::new(A::from_int(0));
        select_many(greater_than::<A, N>(x, zero), zero, x)
    } else {
        x
    }
}

#[cube]
fn given_or(value: Operand, #[comptime] is_given: bool, #[comptime] default: f32) -> Operand {
    if is_given {
        value
    } else {
        Operand::cast_from(f32::new(default))
    }
}

/// The launch argument for `expression`.
pub(crate) fn program<R: Runtime>(expression: &Expression) -> Arg<R, Program> {
    let floats = expression.constants.iter().copied().map(f32::from_bits);
    let exact = |wanted: Exact| {
        let all = expression.exact.iter();
        all.filter_map(move |&(kind, bits)| (kind == wanted).then_some(bits))
    };
    let constants = ConstantsLaunch::new(
        floats.collect(),
        exact(Exact::Word).map(|bits| bits as u32).collect(),
        exact(Exact::Long).collect(),
        exact(Exact::Double).map(f64::from_bits).collect(),
    );
    ProgramLaunch::new(constants, expression.steps.clone())
}

//! An [`Expression`] inside a kernel.

use cubecl::{ir::Type, prelude::*};

use super::{
    Expression, Step,
    ops::{binary, unary},
};
use crate::loss::bce_of;

define_scalar!(Narrow);
define_size!(NarrowSize);

#[derive(CubeType, CubeLaunch)]
pub(crate) struct Program {
    constants: Sequence<f32>,
    #[cube(comptime)]
    steps: Vec<Step>,
}

#[cube]
impl Program {
    /// The expression's value, given an element of each tensor.
    pub fn evaluate<A: Float, N: Size>(&self, inputs: &Sequence<Vector<A, N>>) -> Vector<A, N> {
        let mut values = Sequence::<Vector<A, N>>::new();
        let count = comptime!(self.steps.len());
        #[unroll]
        for at in 0..count {
            let value = step::<A, N>(comptime!(self.steps[at]), inputs, &self.constants, &values);
            values.push(value);
        }
        *values.index(comptime!(count - 1))
    }
}

#[cube]
fn step<A: Float, N: Size>(
    #[comptime] step: Step,
    inputs: &Sequence<Vector<A, N>>,
    constants: &Sequence<f32>,
    values: &Sequence<Vector<A, N>>,
) -> Vector<A, N> {
    match step {
        Step::Input(tensor) => *inputs.index(tensor),
        Step::Constant(constant) => Vector::cast_from(*constants.index(constant)),
        Step::Unary(op, x) => unary::<A, N>(op, *values.index(comptime!(x.0))),
        Step::Binary(op, a, b) => binary::<A, N>(
            op,
            *values.index(comptime!(a.0)),
            *values.index(comptime!(b.0)),
        ),
        Step::Select(condition, then, otherwise) => select_many(
            (*values.index(comptime!(condition.0))).equal(Vector::new(A::from_int(0))),
            *values.index(comptime!(otherwise.0)),
            *values.index(comptime!(then.0)),
        ),
        Step::Clamp(x, low, high) => clamp(
            *values.index(comptime!(x.0)),
            *values.index(comptime!(low.0)),
            *values.index(comptime!(high.0)),
        ),
        Step::Bce(p, t) => {
            bce_of::<A, N>(*values.index(comptime!(p.0)), *values.index(comptime!(t.0)))
        }
        Step::Round(dtype, x) => {
            set_polyfill::<Narrow, NarrowSize>(comptime!(Type::scalar(dtype)));
            Vector::cast_from(Vector::<Narrow, N>::cast_from(
                *values.index(comptime!(x.0)),
            ))
        }
    }
}

/// The launch argument for `expression`.
pub(crate) fn program<R: Runtime>(expression: &Expression) -> ProgramLaunch<R> {
    ProgramLaunch::new(
        expression.constants.iter().copied().collect(),
        expression.steps.clone(),
    )
}

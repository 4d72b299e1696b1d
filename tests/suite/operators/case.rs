//! One call of an operator, and what is known of its results.

use burn_backend::{
    Backend,
    ops::{DeformConv2dBackward, MaxPool1dWithIndices, MaxPool2dWithIndices},
    tensor::{BoolTensor, FloatTensor, IntTensor},
};

use super::operands::{Operands, Output, Setup};
use crate::reference::Array;

/// Lists cases: the kind of result, the operator, its arguments or else a block that calls it, and
/// methods of [`Case`]. `$t` names the [`Operands`], and `$n` the length that checks vary.
macro_rules! cases {
    ($t:ident, $n:ident; $($kind:ident $operator:ident $call:tt $(.$with:ident $value:tt)*;)*) => {
        vec![$(
            Case::<B>::new(stringify!($operator), |$t, #[allow(unused_variables)] $n| {
                super::case::results::$kind::<B>(cases!(@call $operator $call))
            })$(.$with $value)*
        ),*]
    };
    (@call $operator:ident ($($argument:expr),* $(,)?)) => { B::$operator($($argument),*) };
    (@call $operator:ident { $($call:tt)* }) => {{ $($call)* }};
}

type Loops = Box<dyn Fn(&[Array]) -> Vec<Array>>;

pub struct Case<B: Backend> {
    pub operator: &'static str,
    call: fn(&mut Operands<B>, usize) -> Vec<Output<B>>,
    /// The right results. Without them, they are burn-ndarray's in f64.
    pub loops: Option<Loops>,
    pub is_elementwise: bool,
    /// An absolute error that the operator is allowed.
    pub error: f64,
    /// The elements of a result that has some although `n` is 0, unless the call is refused.
    pub of_nothing: Option<f64>,
    pub is_differentiable: bool,
    /// How many of the first operands may hold NaN and infinities.
    pub takes_specials: usize,
}

impl<B: Backend> Case<B> {
    pub fn new(
        operator: &'static str,
        call: fn(&mut Operands<B>, usize) -> Vec<Output<B>>,
    ) -> Self {
        Self {
            operator,
            call,
            loops: None,
            is_elementwise: false,
            error: 0.0,
            of_nothing: Some(0.0),
            is_differentiable: !operator.ends_with("_backward"),
            takes_specials: usize::MAX,
        }
    }

    pub fn run(&self, setup: &Setup) -> (Operands<B>, Vec<Output<B>>) {
        let mut operands = Operands::new(setup);
        let outputs = (self.call)(&mut operands, setup.n);
        (operands, outputs)
    }

    /// The values of the operands, and of the results.
    pub fn values(&self, setup: &Setup) -> (Vec<Array>, Vec<Array>) {
        let (operands, outputs) = self.run(setup);
        (operands.arrays, outputs.iter().map(Output::read).collect())
    }

    pub fn are<const N: usize>(self, loops: impl Fn(&[Array]) -> [Array; N] + 'static) -> Self {
        let loops: Option<Loops> = Some(Box::new(move |operands| loops(operands).into()));
        Self { loops, ..self }
    }

    pub fn is(self, loops: impl Fn(&[Array]) -> Array + 'static) -> Self {
        self.are(move |operands| [loops(operands)])
    }

    pub fn each<T: Into<f64>>(mut self, function: impl Fn(f64) -> T + 'static) -> Self {
        self.is_elementwise = true;
        self.is(move |x| x[0].map(|x| function(x).into()))
    }

    pub fn pairs<T: Into<f64>>(mut self, function: impl Fn(f64, f64) -> T + 'static) -> Self {
        self.is_elementwise = true;
        self.is(move |x| x[0].zip(&x[1], |a, b| function(a, b).into()))
    }

    pub fn whole(self, fold: fn(&[f64]) -> f64) -> Self {
        self.is(move |x| x[0].reduce_all(fold))
    }

    /// A fold of axis 1.
    pub fn rows(self, fold: fn(&[f64]) -> f64) -> Self {
        self.is(move |x| x[0].reduce(&[1], fold))
    }

    /// A fold of each start of axis 1.
    pub fn running(self, fold: fn(&[f64]) -> f64) -> Self {
        let starts = move |row: &[f64]| (1..=row.len()).map(|len| fold(&row[..len])).collect();
        self.is(move |x| x[0].along(1, x[0].shape[1], starts))
    }

    pub fn within(self, error: f64) -> Self {
        Self { error, ..self }
    }

    pub fn of_nothing(self, value: impl Into<Option<f64>>) -> Self {
        let of_nothing = value.into();
        Self { of_nothing, ..self }
    }

    pub fn without_gradient(mut self) -> Self {
        self.is_differentiable = false;
        self
    }

    /// Operands from this one on stay finite.
    pub fn finite_from(mut self, operand: usize) -> Self {
        self.takes_specials = operand;
        self
    }
}

/// The kinds of result.
pub mod results {
    use super::*;

    pub fn float<B: Backend>(x: FloatTensor<B>) -> Vec<Output<B>> {
        vec![Output::Float(x)]
    }

    pub fn int<B: Backend>(x: IntTensor<B>) -> Vec<Output<B>> {
        vec![Output::Int(x)]
    }

    pub fn bool<B: Backend>(x: BoolTensor<B>) -> Vec<Output<B>> {
        vec![Output::Bool(x)]
    }

    pub fn floats<B: Backend>((a, b): (FloatTensor<B>, FloatTensor<B>)) -> Vec<Output<B>> {
        vec![Output::Float(a), Output::Float(b)]
    }

    pub fn ints<B: Backend>((a, b): (IntTensor<B>, IntTensor<B>)) -> Vec<Output<B>> {
        vec![Output::Int(a), Output::Int(b)]
    }

    pub fn indexed<B: Backend>((x, at): (FloatTensor<B>, IntTensor<B>)) -> Vec<Output<B>> {
        vec![Output::Float(x), Output::Int(at)]
    }

    pub fn maxima_1d<B: Backend>(both: MaxPool1dWithIndices<B>) -> Vec<Output<B>> {
        indexed((both.output, both.indices))
    }

    pub fn maxima_2d<B: Backend>(both: MaxPool2dWithIndices<B>) -> Vec<Output<B>> {
        indexed((both.output, both.indices))
    }

    pub fn deformed<B: Backend>(all: DeformConv2dBackward<B>) -> Vec<Output<B>> {
        let always = [all.x_grad, all.offset_grad, all.weight_grad].into_iter();
        let all = always.chain(all.mask_grad).chain(all.bias_grad);
        all.map(Output::Float).collect()
    }
}

//! Calls one of burn's operators on our tensors.

use burn_backend::{
    BoolDType, DType, Distribution, FloatDType, IntDType, Scalar, Shape, TensorData,
    TensorPrimitive, ops::*, quantization::QuantizationParametersPrimitive,
    tensor::IndexingUpdateOp,
};

use super::{
    Below, Inner, Jet, JetTensor, Stored,
    inner::{Plain, Raw},
};
use crate::{
    report,
    runtime::{Device, Engine, Failure, Outcome, Primitive},
};

/// Calls a method of burn's backend as one operation, on the device of its tensors or the given one.
macro_rules! by_burn {
    ($name:ident($($argument:ident),*) $(on $device:ident)?) => {{
        use $crate::graph::burn::{Scope, Wrapper};
        #[allow(unused_mut, reason = "a tensor may be made from nothing")]
        let mut scope = Scope::<B>::on(None $(.or(Some($device)))?);
        $(let $argument = Wrapper::<$crate::graph::Jet<B>>::lower($argument, &mut scope);)*
        let result = scope.run(stringify!($name), || $crate::graph::Below::<B>::$name($($argument),*));
        Wrapper::<$crate::graph::Jet<B>>::lift(result, &scope)
    }};
}

/// One operation of burn's: its device, and the outcomes of its operands and its own.
pub struct Scope<B: Inner> {
    device: Option<&'static Device<B::Engine>>,
    operands: Vec<Outcome>,
    guards: Vec<Raw<B>>,
    outcome: Outcome,
}

impl<B: Inner> Scope<B> {
    pub(crate) fn on(device: Option<&'static Device<B::Engine>>) -> Self {
        Self {
            device,
            operands: Vec::new(),
            guards: Vec::new(),
            outcome: Outcome::default(),
        }
    }

    pub(crate) fn run<T>(&mut self, method: &'static str, work: impl FnOnce() -> T) -> T {
        let operands = std::mem::take(&mut self.operands);
        let _guards = std::mem::take(&mut self.guards);
        (self.device()).operate(operator(method), operands, &self.outcome, work)
    }

    /// An operand, computed now if need be.
    pub(crate) fn take(&mut self, tensor: JetTensor<B>) -> Raw<B> {
        let (own, first) = (tensor.device(), *self.device.get_or_insert(tensor.device()));
        assert!(
            std::ptr::eq(own, first),
            "burn-jet: an operation needs tensors on one device, but got {:?} and {:?}",
            first.name,
            own.name
        );
        let Stored { tensor, outcome } = tensor.into_value();
        self.operands.push(outcome);
        self.guards.extend(tensor.guard());
        if let Some(cause) = own.refusal(tensor.element_type()) {
            let refused = Outcome::default();
            refused.fail(Failure::new("an operator of burn's", cause));
            self.operands.push(refused);
        }
        tensor
    }

    /// A result.
    pub(crate) fn give(&self, tensor: Raw<B>) -> JetTensor<B> {
        let outcome = self.outcome.clone();
        JetTensor::ready(self.device(), Stored { tensor, outcome })
    }

    fn device(&self) -> &'static Device<B::Engine> {
        self.device.expect("an operation has a tensor or a device")
    }
}

/// Notes in the report a call of a method that no family of ours has.
pub(crate) fn count(method: &'static str) {
    report::count_passed_on(operator(method));
}

/// The report's name for a method of burn's.
fn operator(method: &'static str) -> &'static str {
    method.strip_prefix("float_").unwrap_or(method)
}

/// A backend that wraps another.
pub(crate) trait Wrapping {
    /// What a call to the backend below collects from its arguments, and gives to its results.
    type Scope;
}

impl<B: Inner> Wrapping for Jet<B> {
    type Scope = Scope<B>;
}

/// An argument or a result of the backend `W`, and its counterpart in the backend below.
pub(crate) trait Wrapper<W: Wrapping>: Sized {
    type Below;

    fn lower(self, scope: &mut W::Scope) -> Self::Below;
    fn lift(below: Self::Below, scope: &W::Scope) -> Self;
}

impl<B: Inner> Wrapper<Jet<B>> for JetTensor<B> {
    type Below = Plain<B>;

    fn lower(self, scope: &mut Scope<B>) -> Self::Below {
        scope.take(self).into_plain()
    }

    fn lift(tensor: Self::Below, scope: &Scope<B>) -> Self {
        scope.give(Primitive::of_plain(tensor))
    }
}

/// A tensor that the backend below takes as quantized.
pub(crate) struct Quantized<B: Inner>(pub JetTensor<B>);

impl<B: Inner> Wrapper<Jet<B>> for Quantized<B> {
    type Below = <Raw<B> as Primitive>::Quantized;

    fn lower(self, scope: &mut Scope<B>) -> Self::Below {
        scope.take(self.0).into_quantized()
    }

    fn lift(tensor: Self::Below, scope: &Scope<B>) -> Self {
        Self(scope.give(Primitive::of_quantized(tensor)))
    }
}

impl<B: Inner> Wrapper<Jet<B>> for TensorPrimitive<Jet<B>> {
    type Below = TensorPrimitive<Below<B>>;

    fn lower(self, scope: &mut Scope<B>) -> Self::Below {
        match self {
            Self::Float(x) => TensorPrimitive::Float(scope.take(x).into_plain()),
            Self::QFloat(x) => TensorPrimitive::QFloat(scope.take(x).into_quantized()),
        }
    }

    fn lift(below: Self::Below, scope: &Scope<B>) -> Self {
        match below {
            TensorPrimitive::Float(x) => Self::Float(scope.give(Primitive::of_plain(x))),
            TensorPrimitive::QFloat(x) => Self::QFloat(scope.give(Primitive::of_quantized(x))),
        }
    }
}

impl<W: Wrapping, T: Wrapper<W>> Wrapper<W> for Option<T> {
    type Below = Option<T::Below>;

    fn lower(self, scope: &mut W::Scope) -> Self::Below {
        self.map(|item| item.lower(scope))
    }

    fn lift(below: Self::Below, scope: &W::Scope) -> Self {
        below.map(|item| T::lift(item, scope))
    }
}

impl<W: Wrapping, T: Wrapper<W>> Wrapper<W> for Vec<T> {
    type Below = Vec<T::Below>;

    fn lower(self, scope: &mut W::Scope) -> Self::Below {
        self.into_iter().map(|item| item.lower(scope)).collect()
    }

    fn lift(below: Self::Below, scope: &W::Scope) -> Self {
        below.into_iter().map(|item| T::lift(item, scope)).collect()
    }
}

impl<W: Wrapping, T: Wrapper<W>, U: Wrapper<W>> Wrapper<W> for (T, U) {
    type Below = (T::Below, U::Below);

    fn lower(self, scope: &mut W::Scope) -> Self::Below {
        (self.0.lower(scope), self.1.lower(scope))
    }

    fn lift(below: Self::Below, scope: &W::Scope) -> Self {
        (T::lift(below.0, scope), U::lift(below.1, scope))
    }
}

/// Converts burn's containers of tensors between a backend and the one below it.
macro_rules! containers {
    ([$($generics:tt)*] $above:ty => $below:ty) => {
        containers! {
            @each [$($generics)*] $above => $below;
            DeformConv2dBackward { x_grad, offset_grad, weight_grad, mask_grad, bias_grad }
            MaxPool1dBackward { x_grad }
            MaxPool1dWithIndices { output, indices }
            MaxPool2dBackward { x_grad }
            MaxPool2dWithIndices { output, indices }
            QuantizationParametersPrimitive { scales }
        }
    };
    (@each $generics:tt $above:ty => $below:ty; $($name:ident $fields:tt)*) => {
        $(containers!(@one $generics $above => $below; $name $fields);)*
    };
    (@one [$($generics:tt)*] $above:ty => $below:ty; $name:ident { $($field:ident),* }) => {
        impl<$($generics)*> Wrapper<$above> for $name<$above> {
            type Below = $name<$below>;

            fn lower(self, scope: &mut <$above as $crate::graph::burn::Wrapping>::Scope) -> Self::Below {
                $name { $($field: Wrapper::<$above>::lower(self.$field, scope)),* }
            }

            fn lift(below: Self::Below, scope: &<$above as $crate::graph::burn::Wrapping>::Scope) -> Self {
                Self { $($field: Wrapper::<$above>::lift(below.$field, scope)),* }
            }
        }
    };
}

containers!([B: Inner] Jet<B> => Below<B>);

/// Types that both backends share, each after its generic parameters.
macro_rules! unchanged {
    ($([$($generics:tt)*] $($type:ty),+;)*) => {$(unchanged!(@each [$($generics)*] $($type),+);)*};
    (@each $generics:tt $($type:ty),+) => {$(unchanged!(@one $generics $type);)+};
    (@one [$($generics:tt)*] $type:ty) => {
        impl<W: Wrapping, $($generics)*> Wrapper<W> for $type {
            type Below = Self;

            fn lower(self, _: &mut W::Scope) -> Self {
                self
            }

            fn lift(below: Self, _: &W::Scope) -> Self {
                below
            }
        }
    };
}

unchanged! {
    [] bool, usize, [usize; 2], Scalar, Shape, TensorData, Distribution;
    [] DType, FloatDType, IntDType, BoolDType;
    [] AttentionModuleOptions, GridSampleOptions, IndexingUpdateOp, InterpolateOptions;
    [const N: usize] ConvOptions<N>, ConvTransposeOptions<N>, DeformConvOptions<N>;
    [T: ?Sized] &T;
}

//! Passes a call on to a backend below `Autodiff`, given only its signature.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{TensorPrimitive, ops::*, quantization::QuantizationParametersPrimitive};

use super::Autodiff;
use crate::{
    backend::Base,
    graph::{
        Inner, JetTensor,
        burn::{Wrapper, Wrapping},
    },
    tape::{Burn, Tensor, Tracked},
};

/// Calls a method of burn's `Autodiff`, with the arguments and the result converted.
macro_rules! below {
    ($name:ident($($argument:expr),*)) => {{
        use $crate::graph::burn::Wrapper;
        let result = $crate::tape::Burn::<B, C>::$name($(Wrapper::<Self>::lower($argument, &mut ())),*);
        Wrapper::<Self>::lift(result, &())
    }};
}

/// Passes calls on to burn's `Autodiff`, after the operations that were held back.
macro_rules! to_burn {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            $crate::tape::flush();
            below!($name($($argument),*))
        }
    )*};
}

/// The same, but those stay held back unless they are arguments. This is for new tensors, masks and views,
/// which models make in the middle of a chain.
macro_rules! quietly_to_burn {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            below!($name($($argument),*))
        }
    )*};
}

/// Passes calls without floats straight to `Jet`.
macro_rules! to_jet {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            $crate::graph::Jet::<B>::$name($($argument),*)
        }
    )*};
}

impl<J, C> Wrapping for Autodiff<J, C> {
    type Scope = ();
}

impl<J, B: Inner, C: CheckpointStrategy> Wrapper<Autodiff<J, C>> for Tensor<B, C> {
    type Below = Tracked<B>;

    fn lower(self, (): &mut ()) -> Tracked<B> {
        self.into_value()
    }

    fn lift(below: Tracked<B>, (): &()) -> Self {
        Self::tracked(below)
    }
}

impl<J, B: Inner, C> Wrapper<Autodiff<J, C>> for JetTensor<B> {
    type Below = Self;

    fn lower(self, (): &mut ()) -> Self {
        self
    }

    fn lift(below: Self, (): &()) -> Self {
        below
    }
}

impl<J: Base<Inner = B>, B: Inner, C: CheckpointStrategy> Wrapper<Autodiff<J, C>>
    for TensorPrimitive<Autodiff<J, C>>
{
    type Below = TensorPrimitive<Burn<B, C>>;

    fn lower(self, (): &mut ()) -> Self::Below {
        match self {
            Self::Float(x) => TensorPrimitive::Float(x.into_value()),
            Self::QFloat(x) => TensorPrimitive::QFloat(x),
        }
    }

    fn lift(below: Self::Below, (): &()) -> Self {
        match below {
            TensorPrimitive::Float(x) => Self::Float(Tensor::tracked(x)),
            TensorPrimitive::QFloat(x) => Self::QFloat(x),
        }
    }
}

containers!([J: Base<Inner = B>, B: Inner, C: CheckpointStrategy] Autodiff<J, C> => Burn<B, C>);

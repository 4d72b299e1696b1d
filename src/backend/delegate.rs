//! Passes a call on to the inner backend `B`, given only its signature.

use burn_backend::{
    BoolDType, DType, DTypeUsageSet, Distribution, FloatDType, IntDType, Scalar, Shape, TensorData,
    TensorPrimitive,
    ops::{
        AttentionModuleOptions, ConvOptions, ConvTransposeOptions, DeformConv2dBackward,
        DeformConvOptions, GridSampleOptions, InterpolateOptions, MaxPool1dBackward,
        MaxPool1dWithIndices, MaxPool2dBackward, MaxPool2dWithIndices,
    },
    quantization::QuantizationParametersPrimitive,
    tensor::IndexingUpdateOp,
};
use burn_fusion::{FusionRuntime, FusionTensor};

use super::{Inner, Jet, Ready};
use crate::deferred::{JetTensor, queue};

/// Passes calls on after the deferred operations that came before them, so that burn fuses the
/// same stream of operations as it would without us.
macro_rules! pass_on {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            $crate::deferred::queue::flush();
            Wrapper::from_inner(B::$name($(Wrapper::into_inner($argument)),*))
        }
    )*};
}

/// Passes calls on, and leaves deferred operations waiting unless an argument is one. This is for
/// views, lookups and new tensors, which models make in the middle of a chain, such as a loss's
/// class weights.
macro_rules! pass_on_quietly {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            Wrapper::from_inner(B::$name($(Wrapper::into_inner($argument)),*))
        }
    )*};
}

/// Passes on the reading of a tensor, and reports a kernel of ours that failed on the way.
macro_rules! pass_on_read {
    (fn $name:ident($tensor:ident: $type:ty);) => {
        fn $name(
            $tensor: $type,
        ) -> impl Future<Output = Result<TensorData, burn_backend::ExecutionError>> + Send {
            $crate::deferred::queue::flush();
            let tensor = Wrapper::into_inner($tensor);
            async move {
                // burn lets go of a tensor before its read is queued, and another thread's last
                // use can then overtake the read and free it. `Learner`'s checkpoints meet this.
                let data = B::$name(tensor.clone()).await;
                drop(tensor);
                $crate::route::stream::checked(data)
            }
        }
    };
}

/// An argument or a result, and its counterpart in the inner backend.
pub(super) trait Wrapper {
    type Inner;

    fn into_inner(self) -> Self::Inner;
    fn from_inner(inner: Self::Inner) -> Self;
}

impl<B: Inner> Wrapper for JetTensor<B> {
    type Inner = Ready<B>;

    fn into_inner(self) -> Ready<B> {
        if self.is_recorded() {
            queue::flush();
        }
        self.into_ready()
    }

    fn from_inner(inner: Ready<B>) -> Self {
        Self::ready(inner)
    }
}

impl<T: Wrapper> Wrapper for Option<T> {
    type Inner = Option<T::Inner>;

    fn into_inner(self) -> Self::Inner {
        self.map(T::into_inner)
    }

    fn from_inner(inner: Self::Inner) -> Self {
        inner.map(T::from_inner)
    }
}

impl<T: Wrapper> Wrapper for Vec<T> {
    type Inner = Vec<T::Inner>;

    fn into_inner(self) -> Self::Inner {
        self.into_iter().map(T::into_inner).collect()
    }

    fn from_inner(inner: Self::Inner) -> Self {
        inner.into_iter().map(T::from_inner).collect()
    }
}

impl<T: Wrapper> Wrapper for (T, T) {
    type Inner = (T::Inner, T::Inner);

    fn into_inner(self) -> Self::Inner {
        (self.0.into_inner(), self.1.into_inner())
    }

    fn from_inner(inner: Self::Inner) -> Self {
        (T::from_inner(inner.0), T::from_inner(inner.1))
    }
}

impl<B: Inner> Wrapper for TensorPrimitive<Jet<B>> {
    type Inner = TensorPrimitive<B>;

    fn into_inner(self) -> Self::Inner {
        match self {
            Self::Float(tensor) => TensorPrimitive::Float(tensor.into_ready()),
            Self::QFloat(tensor) => TensorPrimitive::QFloat(tensor),
        }
    }

    fn from_inner(inner: Self::Inner) -> Self {
        match inner {
            TensorPrimitive::Float(tensor) => Self::Float(JetTensor::ready(tensor)),
            TensorPrimitive::QFloat(tensor) => Self::QFloat(tensor),
        }
    }
}

/// Structs of tensors, converted field by field.
macro_rules! by_fields {
    ($($name:ident { $($field:ident),* })*) => {$(
        impl<B: Inner> Wrapper for $name<Jet<B>> {
            type Inner = $name<B>;

            fn into_inner(self) -> $name<B> {
                $name { $($field: self.$field.into_inner()),* }
            }

            fn from_inner(inner: $name<B>) -> Self {
                Self { $($field: Wrapper::from_inner(inner.$field)),* }
            }
        }
    )*};
}

by_fields! {
    DeformConv2dBackward { x_grad, offset_grad, weight_grad, mask_grad, bias_grad }
    MaxPool1dBackward { x_grad }
    MaxPool1dWithIndices { output, indices }
    MaxPool2dBackward { x_grad }
    MaxPool2dWithIndices { output, indices }
    QuantizationParametersPrimitive { scales }
}

/// Types that both backends share, each after its generic parameters.
macro_rules! unchanged {
    ($([$($generics:tt)*] $($type:ty),+;)*) => {$(unchanged!(@each [$($generics)*] $($type),+);)*};
    (@each $generics:tt $($type:ty),+) => {$(unchanged!(@one $generics $type);)+};
    (@one [$($generics:tt)*] $type:ty) => {
        impl<$($generics)*> Wrapper for $type {
            type Inner = Self;

            fn into_inner(self) -> Self {
                self
            }

            fn from_inner(inner: Self) -> Self {
                inner
            }
        }
    };
}

unchanged! {
    [] bool, u16, usize, [usize; 2], Scalar, Shape, TensorData, Distribution;
    [] DType, FloatDType, IntDType, BoolDType, DTypeUsageSet;
    [] AttentionModuleOptions, GridSampleOptions, IndexingUpdateOp, InterpolateOptions;
    [const N: usize] ConvOptions<N>, ConvTransposeOptions<N>, DeformConvOptions<N>;
    [T: ?Sized] &T;
    [R: FusionRuntime] FusionTensor<R>;
}

//! Passes a call on to the backend below a wrapper, given only its signature.

use burn_backend::DTypeUsageSet;
use burn_fusion::{FusionRuntime, FusionTensor};

use super::{Inner, Jet, shared::*};
use crate::deferred::{Deferred, Layer};

/// Passes calls on after the deferred operations that came before them, so that burn fuses the
/// same stream of operations as it would without us.
#[cfg(feature = "autodiff")]
macro_rules! pass_on {
    (to $below:ty; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            <Self as $crate::deferred::Layer>::flush();
            call_below!($below, $name($($argument),*))
        }
    )*};
}

/// Passes calls on, and leaves deferred operations waiting unless an argument is one. This is for
/// views and lookups, which models make in the middle of a chain, such as a loss's class weights.
macro_rules! pass_on_quietly {
    (to $below:ty; $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*) => {$(
        fn $name($($argument: $type),*) -> $result {
            call_below!($below, $name($($argument),*))
        }
    )*};
}

/// As `pass_on_quietly`, for calls that can be the first on their device.
macro_rules! pass_on_opening {
    (
        $device:ident, to $below:ty;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*
    ) => {$(
        fn $name($($argument: $type),*) -> $result {
            <Self as $crate::deferred::Layer>::open($device);
            call_below!($below, $name($($argument),*))
        }
    )*};
}

/// Passes on calls that make a tensor from nothing. One without elements is only allocated.
macro_rules! pass_on_creation {
    (
        $shape:ident, $device:ident, $dtype:ident, to $below:ty, or $empty:ident;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*
    ) => {$(
        fn $name($($argument: $type),*) -> $result {
            <Self as $crate::deferred::Layer>::create($device, $dtype.into());
            match $shape.contains(&0) {
                true => call_below!($below, $empty($shape, $device, $dtype)),
                false => call_below!($below, $name($($argument),*)),
            }
        }
    )*};
}

/// The same for an upload.
macro_rules! pass_on_upload {
    (to $below:ty; fn $name:ident -> $type:ty, or $empty:ident;) => {
        fn $name(data: TensorData, device: &Device<Self>) -> $type {
            if data.shape.contains(&0) {
                return Self::$empty(data.shape, device, data.dtype.into());
            }
            <Self as $crate::deferred::Layer>::create(device, data.dtype);
            call_below!($below, $name(data, device))
        }
    };
}

/// Passes calls on, `in_order` or `quietly`. For `jet`, a call has another result if its `unless`
/// gives one; `autodiff` leaves that to the `Jet` below it.
macro_rules! pass_on_unless {
    (
        $layer:ident, $how:ident, to $below:ty;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty, unless $other:expr;)*
    ) => {$(
        fn $name($($argument: $type),*) -> $result {
            pass_on_unless!(@$layer $other);
            pass_on_unless!(@$how);
            call_below!($below, $name($($argument),*))
        }
    )*};
    (@jet $other:expr) => {
        if let Some(result) = $other {
            return result;
        }
    };
    (@autodiff $other:expr) => {};
    (@in_order) => {
        <Self as $crate::deferred::Layer>::flush()
    };
    (@quietly) => {};
}

/// Passes on calls whose result has the shape that their tensors broadcast to, unless that is empty.
macro_rules! pass_on_broadcasting {
    (
        $layer:ident, to $below:ty;
        $(fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;)*
    ) => {
        pass_on_unless! {
            $layer, in_order, to $below;
            $(fn $name($($argument: $type),*) -> $result,
                unless empty::broadcast::<B>(&[$(&$argument),*]);)*
        }
    };
}

/// Passes a move to another device on. `BatchNorm` asks for one in the middle of a chain, and moves
/// nothing.
macro_rules! pass_on_move {
    (to $below:ty; fn $name:ident($type:ty) with $device_of:ident, $read:ident, $write:ident;) => {
        fn $name(tensor: $type, device: &Device<Self>) -> $type {
            if Self::$device_of(&tensor) == *device {
                return tensor;
            }
            if <Self as $crate::deferred::Layer>::MOVES_BY_HOST {
                let data = cubecl::future::block_on(Self::$read(tensor));
                return Self::$write(data.unwrap_or_else(|error| panic!("{error}")), device);
            }
            <Self as $crate::deferred::Layer>::open(device);
            call_below!($below, $name(tensor, device))
        }
    };
}

/// Calls a method of the backend below `Self`, with the arguments and the result converted.
macro_rules! call_below {
    ($below:ty, $name:ident($($argument:expr),*)) => {{
        use $crate::backend::delegate::Wrapper;
        Wrapper::<Self>::from_inner(<$below>::$name($(Wrapper::<Self>::into_inner($argument)),*))
    }};
}

/// Passes on the reading of a tensor, and reports a kernel of ours that failed on the way.
macro_rules! pass_on_read {
    (to $below:ty; fn $name:ident($tensor:ident: $type:ty);) => {
        fn $name(
            $tensor: $type,
        ) -> impl Future<Output = Result<TensorData, burn_backend::ExecutionError>> + Send {
            use $crate::backend::delegate::Wrapper;
            <Self as $crate::deferred::Layer>::flush();
            let nothing = $crate::workarounds::empty::data(&$tensor);
            let held = Wrapper::<Self>::readable($tensor);
            let tensor = Wrapper::<Self>::into_inner(held.clone());
            $crate::deferred::sharing::unpin();
            async move {
                // A read is queued only when it is polled, so a pin would not last.
                let data = match nothing {
                    Some(data) => Ok(data),
                    None => <$below>::$name(tensor).await,
                };
                drop(held);
                $crate::route::failure::checked(data)
            }
        }
    };
}

/// An argument or a result of the wrapper `L`, and its counterpart in the backend below.
pub(crate) trait Wrapper<L>: Sized {
    type Inner;

    fn into_inner(self) -> Self::Inner;
    fn from_inner(inner: Self::Inner) -> Self;

    /// A tensor in the layout that the host reads best.
    fn readable(self) -> Self {
        self
    }
}

impl<L: Layer> Wrapper<L> for Deferred<L> {
    type Inner = L::Ready;

    fn into_inner(self) -> L::Ready {
        if self.is_recorded() {
            L::flush();
        }
        self.into_ready()
    }

    fn from_inner(inner: L::Ready) -> Self {
        Self::ready(inner)
    }

    fn readable(self) -> Self {
        L::readable(self)
    }
}

impl<L, T: Wrapper<L>> Wrapper<L> for Option<T> {
    type Inner = Option<T::Inner>;

    fn into_inner(self) -> Self::Inner {
        self.map(T::into_inner)
    }

    fn from_inner(inner: Self::Inner) -> Self {
        inner.map(T::from_inner)
    }
}

impl<L, T: Wrapper<L>> Wrapper<L> for Vec<T> {
    type Inner = Vec<T::Inner>;

    fn into_inner(self) -> Self::Inner {
        self.into_iter().map(T::into_inner).collect()
    }

    fn from_inner(inner: Self::Inner) -> Self {
        inner.into_iter().map(T::from_inner).collect()
    }
}

impl<L, T: Wrapper<L>, U: Wrapper<L>> Wrapper<L> for (T, U) {
    type Inner = (T::Inner, U::Inner);

    fn into_inner(self) -> Self::Inner {
        (self.0.into_inner(), self.1.into_inner())
    }

    fn from_inner(inner: Self::Inner) -> Self {
        (T::from_inner(inner.0), U::from_inner(inner.1))
    }
}

/// Converts burn's containers of tensors between a wrapper and the backend below it.
macro_rules! containers {
    ([$($generics:tt)*] $wrapper:ty => $below:ty) => {
        impl<$($generics)*> Wrapper<$wrapper> for TensorPrimitive<$wrapper> {
            type Inner = TensorPrimitive<$below>;

            fn into_inner(self) -> Self::Inner {
                match self {
                    Self::Float(tensor) => TensorPrimitive::Float(tensor.into_ready()),
                    Self::QFloat(tensor) => TensorPrimitive::QFloat(tensor),
                }
            }

            fn from_inner(inner: Self::Inner) -> Self {
                match inner {
                    TensorPrimitive::Float(tensor) => Self::Float(Deferred::ready(tensor)),
                    TensorPrimitive::QFloat(tensor) => Self::QFloat(tensor),
                }
            }
        }

        containers! {
            @each [$($generics)*] $wrapper => $below;
            DeformConv2dBackward { x_grad, offset_grad, weight_grad, mask_grad, bias_grad }
            MaxPool1dBackward { x_grad }
            MaxPool1dWithIndices { output, indices }
            MaxPool2dBackward { x_grad }
            MaxPool2dWithIndices { output, indices }
            QuantizationParametersPrimitive { scales }
        }
    };
    (@each $generics:tt $wrapper:ty => $below:ty; $($name:ident $fields:tt)*) => {
        $(containers!(@one $generics $wrapper => $below; $name $fields);)*
    };
    (@one [$($generics:tt)*] $wrapper:ty => $below:ty; $name:ident { $($field:ident),* }) => {
        impl<$($generics)*> Wrapper<$wrapper> for $name<$wrapper> {
            type Inner = $name<$below>;

            fn into_inner(self) -> Self::Inner {
                $name { $($field: Wrapper::<$wrapper>::into_inner(self.$field)),* }
            }

            fn from_inner(inner: Self::Inner) -> Self {
                Self { $($field: Wrapper::<$wrapper>::from_inner(inner.$field)),* }
            }
        }
    };
}

containers!([B: Inner] Jet<B> => B);

/// Types that both backends share, each after its generic parameters.
macro_rules! unchanged {
    ($([$($generics:tt)*] $($type:ty),+;)*) => {$(unchanged!(@each [$($generics)*] $($type),+);)*};
    (@each $generics:tt $($type:ty),+) => {$(unchanged!(@one $generics $type);)+};
    (@one [$($generics:tt)*] $type:ty) => {
        impl<L, $($generics)*> Wrapper<L> for $type {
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
    [] (), bool, u16, u64, usize, String, [usize; 2], Scalar, Shape, TensorData, Distribution;
    [] DType, FloatDType, IntDType, BoolDType, DTypeUsageSet;
    [] AttentionModuleOptions, GridSampleOptions, IndexingUpdateOp, InterpolateOptions;
    [const N: usize] ConvOptions<N>, ConvTransposeOptions<N>, DeformConvOptions<N>;
    [T: ?Sized] &T;
    [R: FusionRuntime] FusionTensor<R>;
}

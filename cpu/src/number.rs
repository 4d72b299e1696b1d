//! The types that elements are stored and computed in, and the choice of code for each.

use burn_jet_kernels::dtype;
use cubecl::ir::ElemType;
use half::{bf16, f16};
use num_traits::AsPrimitive;

/// Compiles `$body` for each set of vector instructions, and runs it with the best that the CPU has.
/// Whatever it calls must be inlined.
macro_rules! vectorised {
    ($body:expr) => {
        $crate::number::dispatch(
            #[inline(always)]
            || $body,
        )
    };
}

/// Only a closure that is inferred as `FnOnce` is called without a shim, which would not be inlined.
#[inline(always)]
pub(crate) fn dispatch<T>(body: impl FnOnce() -> T) -> T {
    pulp::Arch::new().dispatch(body)
}

/// Runs `$body` with `$name` as the type that `$dtype` stands for in a list of patterns.
macro_rules! with_type {
    ($dtype:expr, $name:ident => $body:expr; $($pattern:pat => $type:ty),*) => {{
        #[allow(unused_imports, reason = "not every list names all of them")]
        use cubecl::ir::{ElemType::*, FloatKind::*, IntKind::*, UIntKind::*};
        match $dtype {
            $($pattern => {
                type $name = $type;
                $body
            })*
        }
    }};
}

/// Runs `$body` with `$name` as the [`Number`] in which `$dtype` is computed.
macro_rules! with_number {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!($dtype, $name => $body;
            Float(F64) => f64, Float(_) => f32, Int(I64) => i64, Int(_) => i32, UInt(U64) => u64, _ => u32)
    };
}

/// The same for floats.
macro_rules! with_float {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!($dtype, $name => $body; Float(F64) => f64, _ => f32)
    };
}

/// The same with the type in which `$dtype` is stored.
macro_rules! with_stored {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!($dtype, $name => $body;
            Float(F64) => f64, Float(F16) => half::f16, Float(BF16) => half::bf16, Float(_) => f32,
            Int(I64) => i64, Int(I32) => i32, Int(I16) => i16, Int(I8) => i8,
            UInt(U64) => u64, UInt(U32) => u32, UInt(U16) => u16, UInt(U8) | Bool => u8)
    };
}

/// The same with an integer of the size of `$dtype`, for code that only moves elements.
macro_rules! with_bits {
    ($dtype:expr, $name:ident => $body:expr) => {
        with_type!($dtype.size(), $name => $body; 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
}

/// Conversions between a number and a stored type, as by `as`.
pub(crate) trait Cast<S>: Copy {
    fn of(stored: S) -> Self;
    fn to(self) -> S;
}

impl<S: AsPrimitive<A>, A: AsPrimitive<S>> Cast<S> for A {
    #[inline(always)]
    fn of(stored: S) -> Self {
        stored.as_()
    }

    #[inline(always)]
    fn to(self) -> S {
        self.as_()
    }
}

/// A type that steps are computed in. Integers wrap.
pub(crate) trait Number:
    PartialOrd
    + Send
    + Sync
    + 'static
    + Cast<f64>
    + Cast<f32>
    + Cast<f16>
    + Cast<bf16>
    + Cast<i64>
    + Cast<i32>
    + Cast<i16>
    + Cast<i8>
    + Cast<u64>
    + Cast<u32>
    + Cast<u16>
    + Cast<u8>
{
    const DTYPE: ElemType;
    const ZERO: Self;
    const ONE: Self;
    const LOWEST: Self;
    const HIGHEST: Self;

    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;

    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    /// The greater of the two, or a NaN.
    #[inline(always)]
    fn greater(self, other: Self) -> Self {
        pick(other.is_nan(), other, pick(other > self, other, self))
    }

    /// The lesser of the two, or a NaN.
    #[inline(always)]
    fn lesser(self, other: Self) -> Self {
        pick(other.is_nan(), other, pick(other < self, other, self))
    }

    #[inline(always)]
    fn of_truth(holds: bool) -> Self {
        pick(holds, Self::ONE, Self::ZERO)
    }
}

/// A choice between two values that are both computed, which a vector instruction can make.
#[inline(always)]
pub(crate) fn pick<T>(holds: bool, then: T, otherwise: T) -> T {
    std::hint::select_unpredictable(holds, then, otherwise)
}

macro_rules! numbers {
    ($($type:ident as $dtype:ident),*; $low:ident, $high:ident; $operators:tt) => {
        $(numbers!(@one $type, $dtype, $low, $high, $operators);)*
    };
    (@one $type:ident, $dtype:ident, $low:ident, $high:ident, [$($name:ident = $own:path),*]) => {
        impl Number for $type {
            const DTYPE: ElemType = dtype::$dtype;
            const ZERO: Self = 0 as $type;
            const ONE: Self = 1 as $type;
            const LOWEST: Self = $type::$low;
            const HIGHEST: Self = $type::$high;

            $(
                #[inline(always)]
                fn $name(self, other: Self) -> Self {
                    $own(self, other)
                }
            )*
        }
    };
}

numbers! {
    f32 as F32, f64 as F64; NEG_INFINITY, INFINITY;
    [plus = std::ops::Add::add, minus = std::ops::Sub::sub, times = std::ops::Mul::mul, over = std::ops::Div::div]
}

numbers! {
    i32 as I32, i64 as I64, u32 as U32, u64 as U64; MIN, MAX;
    [plus = Self::wrapping_add, minus = Self::wrapping_sub, times = Self::wrapping_mul, over = Self::wrapping_div]
}

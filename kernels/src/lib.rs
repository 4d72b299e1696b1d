//! The CubeCL kernels of burn-jet. This crate knows nothing of burn.
//!
//! Each family keeps deciding apart from doing: a `Problem` describes a call, `plan` is a pure
//! function of it and the device's [`Limits`], and `launch` runs the plan that it is given.
//!
//! cubecl gives arithmetic the type of its left operand, and a literal `usize` 32 bits even where
//! indices have 64. So index arithmetic in the kernels keeps a run-time value on the left, or a
//! constant that is cast from a `u32`.
//!
//! The crate serves burn-jet alone, and its interface changes with it. Depend on `burn-jet`, or on
//! `burn-jet-plugin`, which builds this source on cubecl 0.11.

pub mod activation;
#[cfg(not(cubecl_0_11))]
pub mod append;
pub mod attention;
pub mod batch_norm;
pub(crate) mod collective;
pub(crate) mod compat;
pub mod conv2d;
pub(crate) mod cuda;
pub(crate) mod device;
pub(crate) mod error;
pub mod gemm;
pub mod index;
pub mod layer_norm;
pub(crate) mod layout;
pub mod loss;
pub mod map;
pub mod matmul;
pub mod patterns;
pub mod pool;
pub mod reduce;
#[cfg(not(cubecl_0_11))]
pub mod replay;
#[cfg(not(cubecl_0_11))]
pub mod rotary;
pub mod rows;
pub mod softmax;
pub mod sort;
pub mod transform;
pub mod variance;

pub use collective::Direction;
pub use device::Limits;
pub use error::Error;
pub use layout::{Layout, View};

/// The element types that the kernels name.
pub mod dtype {
    use cubecl::ir::{ElemType, FloatKind, IntKind, UIntKind};

    pub const F16: ElemType = ElemType::Float(FloatKind::F16);
    pub const BF16: ElemType = ElemType::Float(FloatKind::BF16);
    pub const TF32: ElemType = ElemType::Float(FloatKind::TF32);
    pub const F32: ElemType = ElemType::Float(FloatKind::F32);
    pub const F64: ElemType = ElemType::Float(FloatKind::F64);
    pub const I32: ElemType = ElemType::Int(IntKind::I32);
    pub const I64: ElemType = ElemType::Int(IntKind::I64);
    pub const U32: ElemType = ElemType::UInt(UIntKind::U32);
    pub const U64: ElemType = ElemType::UInt(UIntKind::U64);

    /// The type in which values of `dtype` are computed and accumulated: at least 32 bits wide.
    pub fn widened(dtype: ElemType) -> ElemType {
        match dtype {
            F64 | I64 | U64 => dtype,
            ElemType::Float(_) => F32,
            ElemType::Int(_) => I32,
            _ => U32,
        }
    }
}

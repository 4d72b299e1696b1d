//! How near a result must be. Every tolerance of the suite comes from here.

use burn::tensor::{DType, bf16, f16};

use crate::reference::Array;

/// `value` as a tensor of `dtype` holds it.
pub fn stored(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F64 => value,
        DType::F16 => f16::from_f64(value).to_f64(),
        DType::BF16 => bf16::from_f64(value).to_f64(),
        DType::F32 | DType::Flex32 => f64::from(value as f32),
        _ => value.trunc(),
    }
}

/// The error allowed in a result of `dtype`.
#[derive(Debug, Clone, Copy)]
pub struct Tolerance {
    relative: f64,
    absolute: f64,
}

impl Tolerance {
    pub const EXACT: Self = Self {
        relative: 0.0,
        absolute: 0.0,
    };

    /// For a function of our own that claims the precision of f32.
    pub const FEW_BITS: Self = Self {
        relative: 1e-6,
        absolute: 0.0,
    };

    /// For a function computed in f32 and rounded to `dtype` once. The f32 part allows for
    /// Vulkan's `exp` and `log`, which may err by some twenty units in the last place.
    pub fn of(dtype: DType) -> Self {
        let (relative, absolute) = match dtype {
            DType::F16 => (2f64.powi(-10), 2f64.powi(-24)),
            DType::BF16 => (2f64.powi(-7), 1e-37),
            DType::F64 => (1e-13, 1e-300),
            _ if dtype.is_float() => (1e-5, 1e-37),
            _ => return Self::EXACT,
        };
        Self { relative, absolute }
    }

    /// For a sum of `len` terms of up to about `size` each, accumulated in f32: the terms may
    /// cancel, while their rounding errors add up like a random walk.
    pub fn of_sum(dtype: DType, len: usize, size: f64) -> Self {
        match dtype.is_float() {
            true => Self::of(dtype).or_within(1e-6 * (len as f64).sqrt() * size),
            false => Self::EXACT,
        }
    }

    /// As `of_sum`, where each term has itself been rounded to `terms`. TF32 rounds like f16.
    pub fn of_rounded_sum(dtype: DType, terms: DType, len: usize, size: f64) -> Self {
        Self::of_sum(dtype, len, size)
            .or_within(Self::of(terms).relative * (len as f64).sqrt() * size)
    }

    /// For a gradient in f32, against central differences.
    #[allow(dead_code, reason = "the plugin's suite has no such test")]
    pub fn of_slope() -> Self {
        Self {
            relative: 1e-4,
            absolute: 1e-4,
        }
    }

    pub fn or_within(self, absolute: f64) -> Self {
        Self {
            absolute: self.absolute.max(absolute),
            ..self
        }
    }

    fn accepts(self, actual: f64, expected: f64) -> bool {
        actual == expected
            || actual.is_nan() && expected.is_nan()
            || expected.is_finite()
                && (actual - expected).abs() <= self.absolute + self.relative * expected.abs()
    }

    #[track_caller]
    pub fn check(self, actual: &Array, expected: &Array) {
        self.check_case(actual, expected, "the result");
    }

    #[track_caller]
    pub fn check_case(self, actual: &Array, expected: &Array, case: impl std::fmt::Debug) {
        assert_eq!(actual.shape, expected.shape, "the shape of {case:?}");
        for (at, (&actual, &wanted)) in actual.values.iter().zip(&expected.values).enumerate() {
            assert!(
                self.accepts(actual, wanted),
                "{case:?}: element {at} of {:?} is {actual}, not {wanted} ({self:?})",
                expected.shape
            );
        }
    }
}

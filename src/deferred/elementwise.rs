//! The elementwise operations that we defer: each as a kernel's steps, and as burn computes it.

use burn_backend::{DType, Scalar, Shape, TensorMetadata, bf16, f16};
use burn_jet_kernels::transform::{Binary, Expression, Unary, Value};

use super::{JetTensor, Op, Order, queue};
use crate::{
    backend::{Inner, Ready},
    route::{check, layout::arithmetic},
    workarounds::{doubles, empty, masks, nan},
};

/// An elementwise operation that a kernel can apply as it loads.
#[derive(Clone)]
pub(crate) enum Elementwise<B: Inner> {
    /// A function, with burn's own for it.
    Unary(Unary, JetTensor<B>, fn(Ready<B>) -> Ready<B>),
    Binary(Binary, JetTensor<B>, JetTensor<B>),
    Scalar(Binary, JetTensor<B>, Scalar),
    Clamp(JetTensor<B>, Scalar, Scalar),
    /// A float, int or bool tensor as floats.
    Cast(JetTensor<B>),
    Not(JetTensor<B>),
    /// The tensor, the mask, and the value where the mask holds.
    MaskFill(JetTensor<B>, JetTensor<B>, Scalar),
    MaskWhere(JetTensor<B>, JetTensor<B>, JetTensor<B>),
    /// The tensor times a factor, repeated to the result's shape: the gradient of a sum or a mean.
    /// It has that rank, or one element.
    Spread(JetTensor<B>, f64),
}

impl<B: Inner> Elementwise<B> {
    /// Records the operation, whose result has the type of its first operand.
    pub fn defer(self) -> JetTensor<B> {
        let dtype = self.operands()[0].dtype();
        self.defer_as(dtype)
    }

    /// `tensor` times `factor`, repeated to `shape`. It is written only if burn needs its values.
    pub fn spread(tensor: JetTensor<B>, factor: f64, shape: Shape) -> JetTensor<B> {
        if let Some(nothing) = empty::result(&tensor, &shape) {
            return nothing;
        }
        let (dtype, spread) = (tensor.dtype(), Self::Spread(tensor, factor));
        if !check::is_kernel_float(dtype) {
            queue::flush();
            return JetTensor::ready(spread.by_burn(&shape, dtype));
        }
        let spread = JetTensor::defer(Op::Elementwise(spread), shape, dtype);
        spread.mark_absorbed();
        spread
    }

    /// Records the operation, whose result has `dtype`. Bad operands panic now, at their call.
    pub fn defer_as(self, dtype: DType) -> JetTensor<B> {
        let shape = self.checked_shape();
        // Transforms are computed in f32, which would change any other float.
        let suits = |dtype: DType| !dtype.is_float() || check::is_kernel_float(dtype);
        let operands = self.operands();
        if shape.contains(&0) {
            return empty::zeros(operands[0], shape, dtype);
        }
        if suits(dtype) && suits(operands[0].dtype()) {
            let order = arithmetic::order_of(&operands, &shape);
            if order != Order::Plain {
                arithmetic::limit_held(&operands, &shape);
                return JetTensor::defer_until_use(Op::Elementwise(self), shape, dtype, order);
            }
            // The reduction behind it waits for this operation, which it may apply on store.
            if let Some(operand) = self.reduced_operand() {
                operand.mark_absorbed();
            }
            return JetTensor::defer(Op::Elementwise(self), shape, dtype);
        }
        match self {
            Self::Unary(op, ..) if !doubles::is_algebraic(op) => {
                doubles::check(format_args!("{op:?}"), operands[0])
            }
            Self::Binary(Binary::Pow, ..) | Self::Scalar(Binary::Pow, ..) => {
                doubles::check("powf", operands[0])
            }
            _ => {}
        }
        queue::flush();
        JetTensor::ready(self.by_burn(&shape, dtype))
    }

    pub(super) fn operands(&self) -> Vec<&JetTensor<B>> {
        match self {
            Self::Unary(_, x, _)
            | Self::Scalar(_, x, _)
            | Self::Clamp(x, ..)
            | Self::Cast(x)
            | Self::Spread(x, _)
            | Self::Not(x) => vec![x],
            Self::Binary(_, a, b) | Self::MaskFill(a, b, _) => vec![a, b],
            Self::MaskWhere(x, mask, value) => vec![x, mask, value],
        }
    }

    fn checked_shape(&self) -> Shape {
        let operands = self.operands();
        if let Self::Binary(_, a, b) | Self::MaskWhere(a, _, b) = self {
            check::same_dtype(check::ELEMENTWISE, a, b);
        }
        let broadcast =
            |shape, operand: &&JetTensor<B>| check::broadcast(operands[0], &shape, operand);
        operands[1..].iter().fold(operands[0].shape(), broadcast)
    }

    /// Whether a kernel's steps round exactly as burn's operation does. Our `log1p` is the more
    /// accurate, and burn computes functions of halves in their own precision.
    pub(super) fn gives_burns_bits(&self) -> bool {
        match self {
            Self::Unary(
                Unary::Abs | Unary::Ceil | Unary::Floor | Unary::Round | Unary::Trunc,
                ..,
            ) => true,
            Self::Unary(Unary::Log1p | Unary::LogSigmoid, ..) | Self::Spread(..) => false,
            Self::Unary(_, x, _)
            | Self::Binary(Binary::Pow, x, _)
            | Self::Scalar(Binary::Pow, x, _) => x.dtype() == DType::F32,
            _ => true,
        }
    }

    /// Adds the operation to `expression`, given the values of its operands there.
    pub(super) fn add_steps(&self, expression: &mut Expression, values: &[Value]) -> Value {
        let dtype = self.operands()[0].dtype();
        let mut constant = |scalar| expression.constant(rounded(scalar, dtype));
        match *self {
            Self::Unary(op, ..) => expression.unary(op, values[0]),
            Self::Binary(op, ..) => expression.binary(op, values[0], values[1]),
            // The product is the quotient exactly, and takes a tenth of the instructions.
            Self::Scalar(Binary::Div, _, scalar) if is_power_of_two(rounded(scalar, dtype)) => {
                expression.scaled(values[0], rounded(scalar, dtype).recip())
            }
            Self::Scalar(op, _, scalar) => {
                let scalar = constant(scalar);
                expression.binary(op, values[0], scalar)
            }
            Self::Clamp(_, low, high) => {
                let [low, high] = [low, high].map(constant);
                expression.clamp(values[0], low, high)
            }
            Self::Cast(_) | Self::Spread(_, 1.0) => values[0],
            Self::Spread(_, factor) => expression.scaled(values[0], factor as f32),
            Self::Not(_) => {
                let zero = expression.constant(0.0);
                expression.binary(Binary::Equal, values[0], zero)
            }
            Self::MaskFill(_, _, fill) => {
                let fill = constant(fill);
                expression.select(values[1], fill, values[0])
            }
            Self::MaskWhere(..) => expression.select(values[1], values[2], values[0]),
        }
    }

    /// Hands the operation to burn.
    pub(super) fn by_burn(self, shape: &Shape, dtype: DType) -> Ready<B> {
        match self {
            Self::Unary(_, x, by_burn) => by_burn(x.into_ready()),
            Self::Binary(op, a, b) => {
                let (a, b) = (a.into_ready(), b.into_ready());
                match op {
                    Binary::Add => B::float_add(a, b),
                    Binary::Sub => B::float_sub(a, b),
                    Binary::Mul => B::float_mul(a, b),
                    Binary::Div => B::float_div(a, b),
                    Binary::Pow => B::float_powf(a, b),
                    Binary::Atan2 | Binary::IntegerPow | Binary::Remainder => {
                        unreachable!("it is not deferred")
                    }
                    Binary::Equal => B::float_equal(a, b, dtype.into()),
                    Binary::Greater => B::float_greater(a, b, dtype.into()),
                    Binary::GreaterEqual => B::float_greater_equal(a, b, dtype.into()),
                    Binary::Lower => B::float_lower(a, b, dtype.into()),
                    Binary::LowerEqual => B::float_lower_equal(a, b, dtype.into()),
                }
            }
            Self::Scalar(op, a, b) => {
                let a = a.into_ready();
                match op {
                    Binary::Add => B::float_add_scalar(a, b),
                    Binary::Sub => B::float_sub_scalar(a, b),
                    Binary::Mul => B::float_mul_scalar(a, b),
                    Binary::Div => B::float_div_scalar(a, b),
                    Binary::Pow => B::float_powf_scalar_impl(a, b),
                    Binary::Atan2 | Binary::IntegerPow | Binary::Remainder => {
                        unreachable!("it is not deferred")
                    }
                    Binary::Equal => B::float_equal_elem(a, b, dtype.into()),
                    Binary::Greater => B::float_greater_elem(a, b, dtype.into()),
                    Binary::GreaterEqual => B::float_greater_equal_elem(a, b, dtype.into()),
                    Binary::Lower => B::float_lower_elem(a, b, dtype.into()),
                    Binary::LowerEqual => B::float_lower_equal_elem(a, b, dtype.into()),
                }
            }
            Self::Clamp(x, low, high) => nan::clamp::<B>(x.into_ready(), low, high),
            Self::Cast(x) => match x.dtype() {
                from if from.is_float() => B::float_cast(x.into_ready(), dtype.into()),
                from if from.is_bool() => B::bool_into_float(x.into_ready(), dtype.into()),
                _ => B::int_into_float(x.into_ready(), dtype.into()),
            },
            // A product with ones, as in burn's own gradients, fuses with what follows it.
            Self::Spread(x, factor) => {
                let factors = B::float_full(shape.clone(), factor.into(), x.device(), dtype.into());
                let mut x = x.into_ready();
                if x.shape.num_dims() != shape.num_dims() {
                    x = B::float_reshape(x, vec![1; shape.num_dims()].into());
                }
                B::float_mul(factors, x)
            }
            Self::Not(x) => B::bool_not(x.into_ready()),
            Self::MaskFill(x, mask, value) => {
                // The mask is often a comparison of `x`, which must come before its last use.
                let mask = mask.into_ready();
                B::float_mask_fill(masks::whole::<B>(x.into_ready(), shape), mask, value)
            }
            Self::MaskWhere(x, mask, value) => {
                let (mask, value) = (mask.into_ready(), value.into_ready());
                B::float_mask_where(masks::whole::<B>(x.into_ready(), shape), mask, value)
            }
        }
    }
}

/// A scalar as burn hands it to an operation on `dtype`.
pub(crate) fn rounded(scalar: Scalar, dtype: DType) -> f32 {
    match dtype {
        DType::F16 => scalar.elem::<f16>().to_f32(),
        DType::BF16 => scalar.elem::<bf16>().to_f32(),
        _ => scalar.elem(),
    }
}

/// Whether `value` is a power of two, of either sign, whose reciprocal is a normal number too.
fn is_power_of_two(value: f32) -> bool {
    let fraction = value.to_bits() & ((1 << (f32::MANTISSA_DIGITS - 1)) - 1);
    fraction == 0 && value.is_normal() && value.recip().is_normal()
}

//! The elementwise operations, each as a node and as a kernel's steps.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use burn_backend::{DType, Scalar, Shape, TensorMetadata, bf16, f16};
use burn_jet_kernels::{
    dtype::widened,
    transform::{Binary, Expression, Unary, Value},
};
use cubecl::ir::ElemType;

use super::{Fallback, Inner, JetNode, JetTensor, Op, check, keep, tensor::Notes};
use crate::{Config, Family, runtime::element};

/// An operation on floats, ints or bools that any kernel can apply as it loads. Its operands broadcast
/// to the result, which has the type of the first unless that is said.
#[derive(Clone)]
pub enum Elementwise {
    /// One value, from no operand.
    Fill(Scalar),
    Unary(Unary),
    Binary(Binary),
    Scalar(Binary, Scalar),
    Clamp(Scalar, Scalar),
    Cast,
    /// Whether either of two bools holds. For both, it is their product.
    Or,
    /// Of the tensor and the mask, with the value where the mask holds.
    MaskFill(Scalar),
    /// Of the tensor, the mask, and the values where the mask holds.
    MaskWhere,
    /// The tensor times a factor, repeated to the result's shape: the gradient of a sum or a mean.
    Spread(f64),
    Formula(Arc<dyn Formula>),
}

/// Several steps that an operator records as one node.
pub trait Formula: Send + Sync {
    /// Adds the steps to `expression`, given the values of the operands there.
    fn add_steps(&self, expression: &mut Expression, operands: &[Value]) -> Value;

    /// The report's name for a kernel that applies it, if it is a loss.
    fn loss(&self) -> Option<&'static str> {
        None
    }
}

impl Elementwise {
    /// Records the operation, whose result has `dtype`, or gives the operands back if it goes to burn.
    /// Bad operands panic now, at their call.
    pub(crate) fn try_record<B: Inner, const N: usize>(
        self,
        operands: [JetTensor<B>; N],
        dtype: DType,
    ) -> Result<JetTensor<B>, [JetTensor<B>; N]> {
        let first = &operands[0];
        if let Self::Binary(_) | Self::MaskWhere = self {
            check::same_dtype(check::ELEMENTWISE, first, &operands[N - 1]);
        }
        let broadcast = |shape, operand: &JetTensor<B>| check::broadcast(first, &shape, operand);
        let shape = operands[1..].iter().fold(first.shape(), broadcast);
        match !shape.contains(&0) && Fallback::of_sizes(Family::Elementwise, NAME, first, &shape) {
            true => Err(operands.map(JetTensor::for_update)),
            false => Ok(self.record(operands.into(), (shape, dtype))),
        }
    }

    /// Records the operation on checked operands. Its result has this shape and type.
    pub(crate) fn record<B: Inner>(
        self,
        operands: Vec<JetTensor<B>>,
        (shape, dtype): (Shape, DType),
    ) -> JetTensor<B> {
        if shape.contains(&0) {
            return operands[0].zeros(shape, dtype);
        }
        let reads = keep::limit_held(&operands, &shape);
        let waiting = operands.iter().filter(|operand| operand.is_recorded());
        let replays = waiting.map(|operand| operand.notes.replays.load(Relaxed));
        let mut notes = Notes::new(innermost(&operands, &shape), replays.max().unwrap_or(0));
        (notes.reads, notes.follows) = (reads, keep::follows(&operands, &shape));
        let device = operands[0].device();
        JetTensor::of_op(
            Op::Elementwise(self),
            operands,
            (shape, dtype),
            device,
            notes,
        )
    }

    /// The type that the steps must be computed in, for a result of `dtype`. Logic takes any.
    pub(super) fn arithmetic<B: Inner>(
        &self,
        operands: &[JetNode<B>],
        dtype: DType,
    ) -> Option<ElemType> {
        let dtype = if dtype.is_bool() {
            operands.first()?.dtype()
        } else {
            dtype
        };
        (!dtype.is_bool()).then(|| widened(element(dtype)))
    }

    /// Adds the operation to `expression`, given the `values` of its operands there, the type of the
    /// first, and that of the result.
    pub(super) fn add_steps(
        &self,
        expression: &mut Expression,
        values: &[Value],
        [dtype, result]: [DType; 2],
    ) -> Value {
        let mut constant = |scalar| constant(expression, scalar, dtype);
        let value = match *self {
            Self::Fill(value) => return constant(value),
            Self::Unary(Unary::Abs) if dtype.is_uint() => values[0],
            Self::Unary(op) => expression.unary(op, values[0]),
            Self::Binary(op) => expression.binary(op, values[0], values[1]),
            // The product is the quotient exactly, and takes a tenth of the instructions.
            Self::Scalar(Binary::Div, scalar)
                if check::is_kernel_float(dtype) && is_power_of_two(scalar.elem()) =>
            {
                expression.scaled(values[0], scalar.elem::<f32>().recip())
            }
            // As in PyTorch. In bf16, Adam's 0.999 would be 1, and in f16 a count of 65536 would be infinite.
            Self::Scalar(
                op @ (Binary::Add | Binary::Sub | Binary::Mul | Binary::Div | Binary::Pow),
                scalar,
            ) => {
                let scalar = unrounded(expression, scalar, dtype);
                expression.binary(op, values[0], scalar)
            }
            Self::Scalar(op, scalar) => {
                let scalar = constant(scalar);
                expression.binary(op, values[0], scalar)
            }
            Self::Clamp(low, high) => {
                let [low, high] = [low, high].map(constant);
                expression.clamp(values[0], low, high)
            }
            Self::Cast => values[0],
            Self::Or => expression.select(values[0], values[0], values[1]),
            Self::MaskFill(fill) => {
                let fill = constant(fill);
                expression.select(values[1], fill, values[0])
            }
            Self::MaskWhere => expression.select(values[1], values[2], values[0]),
            Self::Spread(1.0) => return values[0],
            // One over a count may be too small for f16, while the gradient that it scales is not.
            Self::Spread(factor) => {
                let factor = unrounded(expression, factor.into(), dtype);
                return expression.binary(Binary::Mul, values[0], factor);
            }
            Self::Formula(ref formula) => formula.add_steps(expression, values),
        };
        match result.is_bool() {
            true => value,
            false => expression.round(value, element(result)),
        }
    }
}

pub(super) const NAME: &str = "elementwise";

impl<B: Inner> JetTensor<B> {
    /// This tensor times `factor`, repeated to `shape`. It has that rank, or one element.
    pub(crate) fn spread(self, factor: f64, shape: Shape) -> Self {
        let kind = (shape, self.dtype());
        Elementwise::Spread(factor).record(vec![self], kind)
    }
}

/// The innermost axis of a result of `shape`: the channels if an operand of that shape has them there,
/// else the axis that all such operands agree on, else the last.
fn innermost<B: Inner>(operands: &[JetTensor<B>], shape: &Shape) -> Option<usize> {
    let whole = || operands.iter().filter(|operand| operand.dims() == shape);
    let mut axes = whole().filter_map(|operand| operand.innermost());
    let (first, last) = (axes.next()?, shape.len() - 1);
    Some(match whole().any(|operand| operand.turned().is_some()) {
        false => last,
        true if Config::current().is_disabled(Family::Layout) => last,
        true if whole().any(|operand| operand.is_channels_last()) => 1,
        true if axes.all(|axis| axis == first) => first,
        true => last,
    })
}

/// `scalar` in the type that steps on `dtype` are computed in.
fn unrounded(expression: &mut Expression, scalar: Scalar, dtype: DType) -> Value {
    match check::is_kernel_float(dtype) {
        true => expression.constant(scalar.elem()),
        false => constant(expression, scalar, dtype),
    }
}

/// `scalar` as an element of `dtype`.
fn constant(expression: &mut Expression, scalar: Scalar, dtype: DType) -> Value {
    let bits = match dtype {
        DType::F64 => return expression.double(scalar.elem()),
        DType::Bool(_) => return expression.constant(scalar.elem::<bool>().into()),
        DType::I8 => scalar.elem::<i8>() as u64,
        DType::I16 => scalar.elem::<i16>() as u64,
        DType::I32 => scalar.elem::<i32>() as u64,
        DType::I64 => scalar.elem::<i64>() as u64,
        DType::U8 => scalar.elem::<u8>().into(),
        DType::U16 => scalar.elem::<u16>().into(),
        DType::U32 => scalar.elem::<u32>().into(),
        DType::U64 => scalar.elem(),
        _ => return expression.constant(rounded(scalar, dtype)),
    };
    expression.integer(bits, element(dtype))
}

/// The same for floats of up to 32 bits.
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

//! GELU and its gradient, each as one operation that rounds once.

use std::{
    f64::consts::{FRAC_2_SQRT_PI, SQRT_2},
    sync::Arc,
};

use burn_backend::{DType, ops::FloatTensorOps};
use burn_jet_kernels::{
    activation,
    transform::{Expression, Value},
};

use crate::{
    graph::{Elementwise, Formula, Inner, Jet, JetTensor, check},
    runtime::element,
};

/// With a second operand, the gradient.
struct Gelu(DType);

impl Formula for Gelu {
    fn add_steps(&self, expression: &mut Expression, operands: &[Value]) -> Value {
        match *operands {
            [x, gradient] => activation::gelu_backward(expression, [x, gradient], element(self.0)),
            _ => activation::gelu(expression, operands[0], element(self.0)),
        }
    }
}

fn try_record<B: Inner, const N: usize>(
    operands: [JetTensor<B>; N],
) -> Result<JetTensor<B>, [JetTensor<B>; N]> {
    let dtype = operands[0].dtype();
    match check::is_kernel_float(dtype) {
        true => Elementwise::Formula(Arc::new(Gelu(dtype))).try_record(operands, dtype),
        false => Err(operands),
    }
}

pub(crate) fn gelu<B: Inner>(x: JetTensor<B>) -> JetTensor<B> {
    try_record([x]).unwrap_or_else(|[x]| {
        let erf = Jet::<B>::float_erf(Jet::<B>::float_div_scalar(x.clone(), SQRT_2.into()));
        let twice = Jet::<B>::float_mul(x, Jet::<B>::float_add_scalar(erf, 1.into()));
        Jet::<B>::float_div_scalar(twice, 2.into())
    })
}

/// burn would differentiate the tanh approximation, although its GELU is the exact one.
pub(crate) fn gelu_backward<B: Inner>(x: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
    try_record([x, gradient]).unwrap_or_else(|[x, gradient]| {
        let scaled = Jet::<B>::float_div_scalar(x, SQRT_2.into());
        let square = Jet::<B>::float_mul(scaled.clone(), scaled.clone());
        let bell = Jet::<B>::float_mul(
            scaled.clone(),
            Jet::<B>::float_exp(Jet::<B>::float_neg(square)),
        );
        let tail = Jet::<B>::float_mul_scalar(bell, FRAC_2_SQRT_PI.into());
        let erf = Jet::<B>::float_add_scalar(Jet::<B>::float_erf(scaled), 1.into());
        let slope = Jet::<B>::float_div_scalar(Jet::<B>::float_add(erf, tail), 2.into());
        Jet::<B>::float_mul(slope, gradient)
    })
}

//! GELU, as one operation that rounds once.

use std::{f64::consts::SQRT_2, sync::Arc};

use burn_backend::{DType, ops::FloatTensorOps};
use burn_jet_kernels::{
    activation,
    transform::{Expression, Value},
};

use crate::{
    graph::{Elementwise, Formula, Inner, Jet, JetTensor, check},
    runtime::element,
};

struct Gelu(DType);

impl Formula for Gelu {
    fn add_steps(&self, expression: &mut Expression, operands: &[Value]) -> Value {
        activation::gelu(expression, operands[0], element(self.0))
    }
}

pub(crate) fn gelu<B: Inner>(x: JetTensor<B>) -> JetTensor<B> {
    let dtype = x.dtype();
    let recorded = match check::is_kernel_float(dtype) {
        true => Elementwise::Formula(Arc::new(Gelu(dtype))).try_record([x], dtype),
        false => Err([x]),
    };
    recorded.unwrap_or_else(|[x]| {
        let erf = Jet::<B>::float_erf(Jet::<B>::float_div_scalar(x.clone(), SQRT_2.into()));
        let twice = Jet::<B>::float_mul(x, Jet::<B>::float_add_scalar(erf, 1.into()));
        Jet::<B>::float_div_scalar(twice, 2.into())
    })
}

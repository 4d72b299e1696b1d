//! burn's gradient in a divisor is `g * (-a / (b * b))`, summed where `b` was broadcast. In f16 the square is
//! infinite from 256 on, as the sum of a long softmax is, and the terms are too small to be stored.

use burn_backend::{DType, ops::FloatTensorOps};
use burn_jet_kernels::patterns::{Graph, Link};

use super::halves::{narrowed, widened};
use crate::graph::{Inner, Jet, JetTensor, Linked};

/// `product` or, if it is such terms in f16, those computed in f32.
pub(crate) fn complete<B: Inner>(product: JetTensor<B>) -> JetTensor<B> {
    let is_half = product.dtype() == DType::F16;
    let Some(operands) = is_half
        .then(|| Jet::GRAPH.divisor_slope(&*product))
        .flatten()
    else {
        return product;
    };
    let [g, a, b] = operands.map(|operand| widened(operand.held()));
    let quotient = Jet::<B>::float_div(Jet::<B>::float_neg(a), Jet::<B>::float_mul(b.clone(), b));
    narrowed(Jet::<B>::float_mul(g, quotient), DType::F16)
}

/// The `sum` of `terms`. If they came from [`complete`], it takes them in f32.
pub(crate) fn summed<B: Inner>(
    terms: JetTensor<B>,
    sum: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
    let is_half = terms.dtype() == DType::F16;
    match is_half.then(|| Jet::GRAPH.link(&*terms)).flatten() {
        Some(Link::Narrowed(wide)) if Jet::GRAPH.divisor_slope(&wide).is_some() => {
            drop(terms);
            narrowed(sum(wide.held()), DType::F16)
        }
        _ => sum(terms),
    }
}

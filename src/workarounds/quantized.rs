//! burn cannot slice, flip, expand or index a quantized tensor, nor pack rows that fill no whole word:
//! it panics on the device's thread, and the result reads as whatever its buffer held. It also packs
//! and unpacks along the last axis alone, wherever a permutation has moved the packed one, and its
//! reshapes go wrong on CUDA's pitched rows, unless they only add leading axes.

use burn_backend::{
    QTensorPrimitive,
    quantization::{BlockSize, QuantLevel, QuantScheme, QuantStore},
};

use super::strides::swap;
use crate::{
    backend::{Inner, Jet, Ready, shared::*},
    deferred::{JetTensor, queue},
};

/// `operation` on the values of `tensor`, quantized anew, as burn does for its other operators.
pub(crate) fn through_floats<B: Inner>(
    tensor: Ready<B>,
    operation: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> Ready<B> {
    let scheme = *tensor.scheme();
    let values = dequantize::<B>(tensor, FloatDType::F32);
    Jet::<B>::quantize_dynamic(operation(values), &scheme)
}

/// `scheme` as burn can store a tensor of `shape` by it. Panics if there is no way.
pub(crate) fn storable(shape: &[usize], scheme: &QuantScheme) -> QuantScheme {
    let (packed, store) = match scheme.store {
        QuantStore::PackedU32(_) => (scheme.num_quants(), QuantStore::PackedU32(0)),
        store => (1, store),
    };
    assert!(
        shape.last().is_some_and(|len| len.is_multiple_of(packed)) && !shape.contains(&0),
        "burn-jet: a quantized tensor needs elements, in rows of a multiple of {packed}, but has \
         shape {shape:?}"
    );
    scheme.with_store(store)
}

/// The packed axis of `tensor`, unless that is the last or there is none.
fn moved_axis<B: Inner>(tensor: &Ready<B>) -> Option<usize> {
    match tensor.scheme().store {
        QuantStore::PackedU32(from_end @ 1..) => Some(tensor.rank() - 1 - from_end),
        _ => None,
    }
}

/// Gives the `view` of a permutation by `axes` the scheme that its buffer has now. burn's stream
/// would go on with the old one.
pub(crate) fn permuted<B: Inner>(mut view: Ready<B>, axes: &[usize]) -> Ready<B> {
    let (mut scheme, last) = (*view.scheme(), axes.len() - 1);
    if let QuantStore::PackedU32(from_end) = &mut scheme.store {
        let packed = axes.iter().position(|&axis| axis == last - *from_end);
        *from_end = last - packed.expect("the axes are a permutation");
    }
    if let QuantLevel::Block(block) = &mut scheme.level {
        let sides = block.to_dim_vec(axes.len());
        *block = BlockSize::new_trim(Vec::from_iter(axes.iter().map(|&axis| sides[axis])));
    }
    view.dtype = DType::QFloat(scheme);
    view
}

pub(crate) fn dequantize<B: Inner>(tensor: Ready<B>, dtype: FloatDType) -> JetTensor<B> {
    queue::flush();
    let Some(packed) = moved_axis::<B>(&tensor) else {
        return JetTensor::ready(B::dequantize(tensor, dtype));
    };
    let axes = swap(tensor.rank(), packed, tensor.rank() - 1);
    let values = dequantize::<B>(Jet::<B>::q_permute(tensor, &axes), dtype);
    Jet::<B>::float_permute(values, &axes)
}

/// `tensor` as the host takes it.
pub(crate) fn readable<B: Inner>(tensor: Ready<B>) -> Ready<B> {
    match moved_axis::<B>(&tensor) {
        Some(_) => through_floats::<B>(tensor, |values| values),
        None => tensor,
    }
}

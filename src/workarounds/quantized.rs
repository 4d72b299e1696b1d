//! burn cannot slice, flip, expand or index a quantized tensor, nor pack rows that fill no whole word:
//! it panics on the device's thread, and the result reads as whatever its buffer held. It also packs
//! and unpacks along the last axis alone, wherever a permutation has moved the packed one, and its
//! reshapes go wrong on CUDA's pitched rows, unless they only add leading axes.

use burn_backend::{
    FloatDType, QTensorPrimitive, TensorMetadata,
    ops::QTensorOps,
    quantization::{QuantScheme, QuantStore},
};

use crate::graph::{Inner, Jet, JetTensor, burn::count, queue, views::swap};

/// `operation` on the values of `tensor`, quantized anew, as burn does for its other operators.
pub(crate) fn through_floats<B: Inner>(
    tensor: JetTensor<B>,
    operation: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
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
fn moved_axis<B: Inner>(tensor: &JetTensor<B>) -> Option<usize> {
    match tensor.scheme().store {
        QuantStore::PackedU32(from_end @ 1..) => Some(tensor.rank() - 1 - from_end),
        _ => None,
    }
}

pub(crate) fn dequantize<B: Inner>(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
    queue::flush();
    let Some(packed) = moved_axis::<B>(&tensor) else {
        count("dequantize");
        return by_burn!(dequantize(tensor, dtype));
    };
    let axes = swap(tensor.rank(), packed, tensor.rank() - 1);
    let values = dequantize::<B>(Jet::<B>::q_permute(tensor, &axes), dtype);
    values.permuted(&axes)
}

/// `tensor` as the host takes it.
pub(crate) fn readable<B: Inner>(tensor: JetTensor<B>) -> JetTensor<B> {
    match moved_axis::<B>(&tensor) {
        Some(_) => through_floats::<B>(tensor, |values| values),
        None => tensor,
    }
}

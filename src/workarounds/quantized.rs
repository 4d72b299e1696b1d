//! On a GPU, burn cannot slice, flip, expand or index a quantized tensor, nor pack rows that fill no whole word:
//! it panics on the device's thread, and the result reads as whatever its buffer held. It also packs
//! and unpacks along the last axis alone, wherever a permutation has moved the packed one, and its
//! reshapes go wrong on CUDA's pitched rows, unless they only add leading axes.

use burn_backend::{
    Backend, DType, FloatDType, QTensorPrimitive, TensorData, TensorMetadata,
    ops::QTensorOps,
    quantization::{
        QuantLevel, QuantScheme, QuantStore,
        QuantValue::{E2M1, E4M3, E5M2},
    },
};

use crate::{
    graph::{
        Inner, Jet, JetTensor,
        burn::{Quantized, count},
        queue,
        views::swap,
    },
    runtime::Engine,
};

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
pub(crate) fn storable<B: Inner>(shape: &[usize], scheme: &QuantScheme) -> QuantScheme {
    assert!(
        B::Engine::IS_GPU || is_integer(scheme),
        "burn-jet: burn-flex holds quantized values as integers, and so none of {:?}",
        scheme.value
    );
    let (packed, store) = match scheme.store {
        QuantStore::PackedU32(_) if B::Engine::IS_GPU => {
            (scheme.num_quants(), QuantStore::PackedU32(0))
        }
        store => (1, store),
    };
    assert!(
        shape.last().is_some_and(|len| len.is_multiple_of(packed)) && !shape.contains(&0),
        "burn-jet: a quantized tensor needs elements, in rows of a multiple of {packed}, but has \
         shape {shape:?}"
    );
    scheme.with_store(store)
}

fn is_integer(scheme: &QuantScheme) -> bool {
    !matches!(scheme.value, E4M3 | E5M2 | E2M1)
}

/// Panics unless so many `elements` make whole blocks. burn-flex's blocks run on from row to row, and it
/// could not load a record with a part of one.
pub(crate) fn check_blocks(elements: usize, scheme: &QuantScheme) {
    if let QuantLevel::Block(block) = scheme.level {
        let block = block.num_elements();
        assert!(
            elements.is_multiple_of(block),
            "burn-jet: {elements} quantized values make no whole blocks of {block}"
        );
    }
}

/// `data` as `device` can hold it. burn's CPU backends store a byte for each value, which a GPU takes only
/// for 8 bits and if it has such integers. There the values are packed into words.
pub(crate) fn loadable<B: Inner>(data: TensorData, device: &B::Device) -> TensorData {
    let DType::QFloat(own) = data.dtype else {
        return data;
    };
    let bits = own.size_bits_value();
    let has_bytes = !B::Engine::IS_GPU || bits == 8 && Jet::<B>::supports_dtype(device, DType::I8);
    if own.store != QuantStore::Native || !is_integer(&own) || has_bytes {
        storable::<B>(&data.shape, &own);
        return data;
    }
    let scheme = storable::<B>(&data.shape, &own.with_store(QuantStore::PackedU32(0)));
    // A GPU's blocks end with each row.
    check_blocks(data.shape[data.shape.len() - 1], &scheme);
    let (values, scales) = data.bytes.split_at(data.num_elements());
    let packed = |values: &[u8]| {
        let fields = values
            .iter()
            .rev()
            .map(|&value| u32::from(value) & ((1 << bits) - 1));
        fields
            .fold(0, |word, field| word << bits | field)
            .to_le_bytes()
    };
    let words = values.chunks(scheme.num_quants()).flat_map(packed);
    let bytes = words.chain(scales.iter().copied()).collect();
    TensorData::from_bytes_vec(bytes, data.shape, DType::QFloat(scheme))
}

/// The packed axis of `tensor`, unless that is the last or there is none.
fn moved_axis<B: Inner>(tensor: &JetTensor<B>) -> Option<usize> {
    match tensor.scheme().store {
        QuantStore::PackedU32(from_end @ 1..) if B::Engine::IS_GPU => {
            Some(tensor.rank() - 1 - from_end)
        }
        _ => None,
    }
}

pub(crate) fn dequantize<B: Inner>(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
    queue::flush();
    let Some(packed) = moved_axis::<B>(&tensor) else {
        count("dequantize");
        let tensor = Quantized(tensor);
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

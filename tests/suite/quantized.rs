//! Quantized tensors move between backends, as they do in records.

use burn::{
    prelude::*,
    tensor::{
        DType::{self, F32},
        backend::BackendTypes,
        module::linear,
        quantization::{QTensorPrimitive, QuantLevel, QuantValue},
    },
};

use super::{
    compare::Tolerance,
    harness::FLOATS,
    tensors::{random, read, upload},
};
use crate::{Jet, Stock};

trials! {
    quantized_tensors_move_both_ways,
    a_linear_layer_takes_quantized_weights for FLOATS,
}

fn moves<A: Backend, B: Backend>() {
    let array = random(&[4, 16], -1.0, 1.0, F32, 1);
    let kinds = [
        (QuantValue::Q8S, QuantLevel::Tensor, 0.005),
        (QuantValue::Q8S, QuantLevel::block([8]), 0.005),
        (QuantValue::Q4S, QuantLevel::block([8]), 0.08),
    ];
    for (value, level, error) in kinds {
        let scheme = A::QuantizedTensorPrimitive::default_scheme().with_value(value);
        let own = upload::<A, 2, Float>(&array, F32).quantize_dynamic(&scheme.with_level(level));
        let other = Tensor::<B, 2>::from_data(own.to_data(), &Default::default());
        let expected = read(own.dequantize());
        Tolerance::of(F32).or_within(error).check(&expected, &array);
        Tolerance::of(F32).check_case(
            &read(other.dequantize()),
            &expected,
            (std::any::type_name::<(A, B)>(), value, level),
        );
    }
}

fn quantized_tensors_move_both_ways() {
    moves::<Jet, Stock>();
    moves::<Stock, Jet>();
    #[cfg(feature = "cpu")]
    {
        moves::<Jet, burn_jet::Cpu>();
        moves::<burn_jet::Cpu, Jet>();
    }
}

fn a_linear_layer_takes_quantized_weights(dtype: DType) {
    let [x, weight] =
        [([3, 16], 1), ([16, 8], 2)].map(|(shape, seed)| random(&shape, -1.0, 1.0, dtype, seed));
    let scheme = <Jet as BackendTypes>::QuantizedTensorPrimitive::default_scheme();
    let weight = upload::<Jet, 2, Float>(&weight, dtype).quantize_dynamic(&scheme);
    let expected = x.matmul(&read(weight.clone().dequantize()));
    let result = linear(upload::<Jet, 2, Float>(&x, dtype), weight, None);
    assert_eq!(result.dtype(), dtype);
    Tolerance::of_sum(dtype, 16, 1.0).check(&read(result), &expected);
}

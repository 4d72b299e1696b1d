use burn_backend::{
    QTensorPrimitive, TensorPrimitive,
    quantization::{
        Calibration, QuantLevel, QuantScheme, QuantizationParametersPrimitive, compute_q_params,
        compute_range,
    },
};

use super::*;
use crate::{
    graph::burn::Quantized,
    workarounds::quantized::{
        check_blocks, dequantize, loadable, readable, storable, through_floats,
    },
};

/// Calls a method of burn's that makes a quantized tensor of `$tensor`, another one.
macro_rules! requantized {
    ($tensor:ident, $name:ident $arguments:tt) => {{
        let $tensor = Quantized($tensor);
        let result: Quantized<B> = by_burn!($name $arguments);
        result.0
    }};
}

/// The same where burn can, and otherwise an operation on its floats.
macro_rules! rearranged {
    ($tensor:ident, $name:ident $arguments:tt or $floats:ident) => {
        // burn-flex keeps the values where they share one scale.
        match B::Engine::IS_GPU || $tensor.scheme().level != QuantLevel::Tensor {
            true => through_floats::<B>($tensor, |$tensor| Self::$floats $arguments),
            false => requantized!($tensor, $name $arguments),
        }
    };
}

impl<B: Inner> QTensorOps<Self> for Jet<B> {
    fn q_device(tensor: &JetTensor<B>) -> B::Device {
        tensor.device().name.clone()
    }

    fn q_from_data(data: TensorData, device: &B::Device) -> JetTensor<B> {
        let data = loadable::<B>(data, device);
        let open = Device::of(device);
        let Quantized::<B>(result) = by_burn!(q_from_data(data, device) on open);
        result
    }

    fn quantize(
        tensor: JetTensor<B>,
        scheme: &QuantScheme,
        parameters: QuantizationParametersPrimitive<Self>,
    ) -> JetTensor<B> {
        let scheme = &storable::<B>(tensor.dims(), scheme);
        let Quantized::<B>(result) = pass_on!(quantize(tensor, scheme, parameters));
        result
    }

    fn quantize_dynamic(tensor: JetTensor<B>, scheme: &QuantScheme) -> JetTensor<B> {
        if B::Engine::IS_GPU {
            let (low, high) = compute_range::<Self>(scheme, tensor.clone(), &Calibration::MinMax);
            return Self::quantize(tensor, scheme, compute_q_params(scheme, low, high));
        }
        let scheme = &storable::<B>(tensor.dims(), scheme);
        check_blocks(tensor.dims().num_elements(), scheme);
        let Quantized::<B>(result) = pass_on!(quantize_dynamic(tensor, scheme));
        result
    }

    fn dequantize(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
        dequantize::<B>(tensor, dtype)
    }

    fn q_swap_dims(tensor: JetTensor<B>, a: usize, b: usize) -> JetTensor<B> {
        requantized!(tensor, q_swap_dims(tensor, a, b))
    }

    fn q_permute(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
        requantized!(tensor, q_permute(tensor, axes))
    }

    fn q_matmul(lhs: TensorPrimitive<Self>, rhs: TensorPrimitive<Self>) -> TensorPrimitive<Self> {
        match lhs.shape().contains(&0) || rhs.shape().contains(&0) {
            true => TensorPrimitive::Float(Self::float_matmul(lhs.tensor(), rhs.tensor())),
            false => pass_on!(q_matmul(lhs, rhs)),
        }
    }

    fn q_reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        let Stored {
            tensor: own,
            outcome,
        } = tensor.value().clone();
        match own.reshaped_quantized(&shape) {
            Some(own) => JetTensor::ready(
                tensor.device(),
                Stored {
                    tensor: own,
                    outcome,
                },
            ),
            None if shape.ends_with(tensor.dims()) => {
                requantized!(tensor, q_reshape(tensor, shape))
            }
            None => through_floats::<B>(tensor, |x| Self::float_reshape(x, shape)),
        }
    }

    fn q_expand(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        rearranged!(tensor, q_expand(tensor, shape) or float_expand)
    }

    fn q_flip(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
        rearranged!(tensor, q_flip(tensor, axes) or float_flip)
    }

    fn q_slice(tensor: JetTensor<B>, slices: &[Slice]) -> JetTensor<B> {
        rearranged!(tensor, q_slice(tensor, slices) or float_slice)
    }

    fn q_select(tensor: JetTensor<B>, dim: usize, indices: JetTensor<B>) -> JetTensor<B> {
        through_floats::<B>(tensor, |x| Self::float_select(x, dim, indices))
    }

    fn q_gather(dim: usize, tensor: JetTensor<B>, indices: JetTensor<B>) -> JetTensor<B> {
        through_floats::<B>(tensor, |x| Self::float_gather(dim, x, indices))
    }

    fn q_into_data(
        tensor: JetTensor<B>,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
        let tensor = readable::<B>(tensor);
        let device = tensor.device();
        let Stored { tensor, outcome } = tensor.into_value();
        async move {
            device.catch_up();
            outcome.check()?;
            Below::<B>::q_into_data(tensor.into_quantized()).await
        }
    }

    fn q_to_device(tensor: JetTensor<B>, device: &B::Device) -> JetTensor<B> {
        let by_burn = |x: Raw<B>| {
            Primitive::of_quantized(Below::<B>::q_to_device(x.into_quantized(), device))
        };
        moved(
            tensor,
            device,
            by_burn,
            Self::q_into_data,
            Self::q_from_data,
        )
    }
}

use burn_backend::{
    TensorPrimitive,
    quantization::{QuantScheme, QuantizationParametersPrimitive},
};

use super::*;
use crate::workarounds::quantized::{dequantize, readable, storable, through_floats};

impl<B: Inner> QTensorOps<Self> for Jet<B> {
    fn q_device(tensor: &JetTensor<B>) -> B::Device {
        tensor.device().name.clone()
    }

    fn q_from_data(data: TensorData, device: &B::Device) -> JetTensor<B> {
        if let DType::QFloat(scheme) = &data.dtype {
            storable(&data.shape, scheme);
        }
        let open = Device::of(device);
        by_burn!(q_from_data(data, device) on open)
    }

    fn quantize(
        tensor: JetTensor<B>,
        scheme: &QuantScheme,
        parameters: QuantizationParametersPrimitive<Self>,
    ) -> JetTensor<B> {
        let scheme = &storable(tensor.dims(), scheme);
        pass_on!(quantize(tensor, scheme, parameters))
    }

    fn dequantize(tensor: JetTensor<B>, dtype: FloatDType) -> JetTensor<B> {
        dequantize::<B>(tensor, dtype)
    }

    fn q_swap_dims(tensor: JetTensor<B>, a: usize, b: usize) -> JetTensor<B> {
        by_burn!(q_swap_dims(tensor, a, b))
    }

    fn q_permute(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
        by_burn!(q_permute(tensor, axes))
    }

    fn q_matmul(lhs: TensorPrimitive<Self>, rhs: TensorPrimitive<Self>) -> TensorPrimitive<Self> {
        match lhs.shape().contains(&0) || rhs.shape().contains(&0) {
            true => TensorPrimitive::Float(Self::float_matmul(lhs.tensor(), rhs.tensor())),
            false => pass_on!(q_matmul(lhs, rhs)),
        }
    }

    fn q_reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        match shape.ends_with(tensor.dims()) {
            true => by_burn!(q_reshape(tensor, shape)),
            false => through_floats::<B>(tensor, |x| Self::float_reshape(x, shape)),
        }
    }

    fn q_expand(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
        through_floats::<B>(tensor, |x| Self::float_expand(x, shape))
    }

    fn q_flip(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
        through_floats::<B>(tensor, |x| Self::float_flip(x, axes))
    }

    fn q_slice(tensor: JetTensor<B>, slices: &[Slice]) -> JetTensor<B> {
        through_floats::<B>(tensor, |x| Self::float_slice(x, slices))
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
            Cube::<B>::q_into_data(tensor).await
        }
    }

    fn q_to_device(tensor: JetTensor<B>, device: &B::Device) -> JetTensor<B> {
        moved(
            tensor,
            device,
            Cube::<B>::q_to_device,
            Self::q_into_data,
            Self::q_from_data,
        )
    }
}

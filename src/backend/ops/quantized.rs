use burn_backend::ExecutionError;

use crate::{
    backend::{Inner, Jet, Ready, shared::*},
    deferred::{JetTensor, Layer},
    route::failure,
    workarounds::{
        quantized::{dequantize, permuted, readable, storable, through_floats},
        strides,
    },
};

impl<B: Inner> QTensorOps<Self> for Jet<B> {
    fn q_device(tensor: &Ready<B>) -> Device<Self> {
        B::q_device(tensor)
    }

    fn q_from_data(data: TensorData, device: &Device<Self>) -> Ready<B> {
        if let DType::QFloat(scheme) = &data.dtype {
            storable(&data.shape, scheme);
        }
        Self::open(device);
        B::q_from_data(data, device)
    }

    fn quantize(
        tensor: JetTensor<B>,
        scheme: &QuantScheme,
        parameters: QuantizationParametersPrimitive<Self>,
    ) -> Ready<B> {
        let scheme = storable(tensor.dims(), scheme);
        in_order!(quantize(tensor, &scheme, parameters))
    }

    fn dequantize(tensor: Ready<B>, dtype: FloatDType) -> JetTensor<B> {
        dequantize::<B>(tensor, dtype)
    }

    fn q_swap_dims(tensor: Ready<B>, a: usize, b: usize) -> Ready<B> {
        let axes = strides::swap(tensor.rank(), a, b);
        permuted::<B>(B::q_swap_dims(tensor, a, b), &axes)
    }

    fn q_permute(tensor: Ready<B>, axes: &[usize]) -> Ready<B> {
        permuted::<B>(B::q_permute(tensor, axes), axes)
    }

    fn q_matmul(lhs: TensorPrimitive<Self>, rhs: TensorPrimitive<Self>) -> TensorPrimitive<Self> {
        match lhs.shape().contains(&0) || rhs.shape().contains(&0) {
            true => TensorPrimitive::Float(Self::float_matmul(lhs.tensor(), rhs.tensor())),
            false => in_order!(q_matmul(lhs, rhs)),
        }
    }

    fn q_reshape(tensor: Ready<B>, shape: Shape) -> Ready<B> {
        match shape.ends_with(&tensor.shape) {
            true => B::q_reshape(tensor, shape),
            false => through_floats::<B>(tensor, |x| Self::float_reshape(x, shape)),
        }
    }

    fn q_expand(tensor: Ready<B>, shape: Shape) -> Ready<B> {
        through_floats::<B>(tensor, |x| Self::float_expand(x, shape))
    }

    fn q_flip(tensor: Ready<B>, axes: &[usize]) -> Ready<B> {
        through_floats::<B>(tensor, |x| Self::float_flip(x, axes))
    }

    fn q_slice(tensor: Ready<B>, slices: &[Slice]) -> Ready<B> {
        through_floats::<B>(tensor, |x| Self::float_slice(x, slices))
    }

    fn q_select(tensor: Ready<B>, dim: usize, indices: JetTensor<B>) -> Ready<B> {
        through_floats::<B>(tensor, |x| Self::float_select(x, dim, indices))
    }

    fn q_gather(dim: usize, tensor: Ready<B>, indices: JetTensor<B>) -> Ready<B> {
        through_floats::<B>(tensor, |x| Self::float_gather(dim, x, indices))
    }

    fn q_into_data(
        tensor: Ready<B>,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
        let held = readable::<B>(tensor);
        // The tensor is held until it is read, for the reason in `pass_on_read`.
        async move { failure::checked(B::q_into_data(held.clone()).await) }
    }

    pass_on_move! {
        to B;
        fn q_to_device(QuantizedTensor<Self>)
            with q_device, q_into_data, q_from_data;
    }
}

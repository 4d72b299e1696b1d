/// The quantized methods that both wrappers pass on to the backend below them.
macro_rules! shared_quantized {
    ($below:ty) => {
        pass_on_read! {
            to $below;
            fn q_into_data(tensor: QuantizedTensor<Self>);
        }

        pass_on_opening! {
            device, to $below;
            fn q_from_data(data: TensorData, device: &Device<Self>) -> QuantizedTensor<Self>;
        }

        pass_on_move! {
            to $below;
            fn q_to_device(QuantizedTensor<Self>)
                with q_device, q_into_data, q_from_data;
        }

        pass_on! {
            to $below;
            fn quantize(
                tensor: FloatTensor<Self>, scheme: &QuantScheme,
                qparams: QuantizationParametersPrimitive<Self>,
            ) -> QuantizedTensor<Self>;
            fn dequantize(tensor: QuantizedTensor<Self>, dtype: FloatDType) -> FloatTensor<Self>;
            fn q_reshape(tensor: QuantizedTensor<Self>, shape: Shape) -> QuantizedTensor<Self>;
            fn q_expand(tensor: QuantizedTensor<Self>, shape: Shape) -> QuantizedTensor<Self>;
            fn q_swap_dims(
                tensor: QuantizedTensor<Self>, dim1: usize, dim2: usize,
            ) -> QuantizedTensor<Self>;
            fn q_permute(tensor: QuantizedTensor<Self>, axes: &[usize]) -> QuantizedTensor<Self>;
            fn q_flip(tensor: QuantizedTensor<Self>, axes: &[usize]) -> QuantizedTensor<Self>;
            fn q_select(
                tensor: QuantizedTensor<Self>, dim: usize, indices: IntTensor<Self>,
            ) -> QuantizedTensor<Self>;
            fn q_slice(tensor: QuantizedTensor<Self>, slices: &[Slice]) -> QuantizedTensor<Self>;
            fn q_gather(
                dim: usize, tensor: QuantizedTensor<Self>, indices: IntTensor<Self>,
            ) -> QuantizedTensor<Self>;
            fn q_matmul(
                lhs: TensorPrimitive<Self>, rhs: TensorPrimitive<Self>,
            ) -> TensorPrimitive<Self>;
        }
    };
}

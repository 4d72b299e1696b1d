/// The quantized methods that both wrappers pass on to the backend below them.
macro_rules! shared_quantized {
    ($below:ty) => {
        pass_on_move! {
            to $below;
            fn q_to_device(QuantizedTensor<Self>)
                with q_device, q_into_data, q_from_data;
        }

        pass_on! {
            to $below;
            fn q_reshape(tensor: QuantizedTensor<Self>, shape: Shape) -> QuantizedTensor<Self>;
        }
    };
}

//! What the suite imports from `burn_tensor`: today's crate, and the names that have changed since.

pub use burn::tensor::*;
pub use burn_tensor_suite::{as_type, might_panic, tests};

/// Makes the suite's quantized inputs.
pub struct QTensor<B, const D: usize>(std::marker::PhantomData<B>);

impl<B: burn::prelude::Backend, const D: usize> QTensor<B, D> {
    pub fn int8(floats: impl Into<TensorData>) -> Tensor<B, D> {
        Self::by(quantization::QuantLevel::Tensor, floats.into())
    }

    pub fn int8_block(floats: impl Into<TensorData>) -> Tensor<B, D> {
        Self::by(quantization::QuantLevel::block([16]), floats.into())
    }

    fn by(level: quantization::QuantLevel, floats: TensorData) -> Tensor<B, D> {
        let scheme = quantization::QuantScheme {
            level,
            value: quantization::QuantValue::Q8S,
            ..Default::default()
        };
        Tensor::from_data(floats, &Default::default()).quantize_dynamic(&scheme)
    }
}

/// The associated types have since moved to a trait of their own.
pub mod backend {
    pub use burn::tensor::backend::*;

    pub trait Backend: burn::prelude::Backend {
        type Device;
        type FloatElem;
        type IntElem;
        type BoolElem;
    }

    impl<B: burn::prelude::Backend> Backend for B {
        type Device = <B as BackendTypes>::Device;
        type FloatElem = <B as BackendTypes>::FloatElem;
        type IntElem = <B as BackendTypes>::IntElem;
        type BoolElem = <B as BackendTypes>::BoolElem;
    }
}

/// Pooling has since gained `ceil_mode`.
pub mod module {
    pub use burn::tensor::module::*;
    use burn::tensor::{Int, Tensor, backend::Backend, module};

    macro_rules! rounding_down {
        ($($name:ident<$rank:literal>($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
            pub fn $name<B: Backend>(x: Tensor<B, $rank>, $($argument: $type),*) -> $result {
                module::$name(x, $($argument,)* false)
            }
        )*};
    }

    type Pair = [usize; 2];

    rounding_down! {
        avg_pool1d<3>(kernel: usize, stride: usize, padding: usize, padded: bool) -> Tensor<B, 3>;
        avg_pool2d<4>(kernel: Pair, stride: Pair, padding: Pair, padded: bool) -> Tensor<B, 4>;
        max_pool1d<3>(kernel: usize, stride: usize, padding: usize, gap: usize) -> Tensor<B, 3>;
        max_pool2d<4>(kernel: Pair, stride: Pair, padding: Pair, gap: Pair) -> Tensor<B, 4>;
        max_pool1d_with_indices<3>(kernel: usize, stride: usize, padding: usize, gap: usize)
            -> (Tensor<B, 3>, Tensor<B, 3, Int>);
        max_pool2d_with_indices<4>(kernel: Pair, stride: Pair, padding: Pair, gap: Pair)
            -> (Tensor<B, 4>, Tensor<B, 4, Int>);
    }
}

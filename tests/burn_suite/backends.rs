//! Lays the suite out as `<dtype>::<ours or stock>::<part>::<module>::<test>`.

macro_rules! backends {
    ($dtype:ident: $ours:ty, $stock:ty) => {
        #[allow(unused, deprecated, unexpected_cfgs, reason = "the suite was written for burn 0.19")]
        #[allow(hidden_glob_reexports, reason = "a dtype's tests go by its name")]
        mod $dtype {
            mod ours {
                backends!(@types $ours);
                backends!(@tensor);
                backends!(@autodiff autodiff: burn::backend::Autodiff<TestBackend>);
                backends!(@autodiff jet_autodiff: burn_jet::Autodiff<TestBackend>);
            }

            mod stock {
                backends!(@types $stock);
                backends!(@tensor);
                backends!(@autodiff autodiff: burn::backend::Autodiff<TestBackend>);
            }
        }
    };
    (@types $backend:ty) => {
        use burn::tensor::{Bool, Int, Tensor, backend::{Backend as _, BackendTypes}};

        type TestBackend = $backend;
        type TestTensor<const D: usize> = Tensor<TestBackend, D>;
        type TestTensorInt<const D: usize> = Tensor<TestBackend, D, Int>;
        type TestTensorBool<const D: usize> = Tensor<TestBackend, D, Bool>;
        type FloatType = <TestBackend as BackendTypes>::FloatElem;
        type IntType = <TestBackend as BackendTypes>::IntElem;
        type BoolType = <TestBackend as BackendTypes>::BoolElem;
    };
    (@tensor) => {
        mod tensor {
            use super::*;

            tensor_modules!();
        }

        mod quantization {
            use super::*;
            use crate::QTensor;

            quantization_modules!();
        }
    };
    (@autodiff $part:ident: $backend:ty) => {
        mod $part {
            use super::*;

            type TestAutodiffBackend = $backend;
            type TestAutodiffTensor<const D: usize> = Tensor<TestAutodiffBackend, D>;

            autodiff_modules!();
        }
    };
}

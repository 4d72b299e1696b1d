use crate::backend::{Inner, Jet, shared::*};

impl<B: Inner> QTensorOps<Self> for Jet<B> {
    fn q_device(tensor: &QuantizedTensor<Self>) -> Device<Self> {
        B::q_device(tensor)
    }

    shared_quantized!(B);
}

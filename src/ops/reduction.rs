use burn_backend::Backend;
use burn_tensor::Tensor;

/// What becomes of the elements of a loss: [`Mean`], [`Sum`] or [`Unreduced`].
pub trait Reduction: sealed::Sealed {
    /// The result, for elements of rank `D`.
    type Output<B: Backend, const D: usize>;

    #[doc(hidden)]
    fn reduce<B: Backend, const D: usize>(
        elements: Tensor<B, D>,
        mean: impl FnOnce(Tensor<B, D>) -> Tensor<B, 1>,
    ) -> Self::Output<B, D>;
}

/// The mean of the elements, as a tensor of one value.
#[derive(Debug, Clone, Copy)]
pub struct Mean;

/// The sum of the elements, as a tensor of one value.
#[derive(Debug, Clone, Copy)]
pub struct Sum;

/// The elements themselves.
#[derive(Debug, Clone, Copy)]
pub struct Unreduced;

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Mean {}
    impl Sealed for super::Sum {}
    impl Sealed for super::Unreduced {}
}

impl Reduction for Mean {
    type Output<B: Backend, const D: usize> = Tensor<B, 1>;

    fn reduce<B: Backend, const D: usize>(
        elements: Tensor<B, D>,
        mean: impl FnOnce(Tensor<B, D>) -> Tensor<B, 1>,
    ) -> Tensor<B, 1> {
        mean(elements)
    }
}

impl Reduction for Sum {
    type Output<B: Backend, const D: usize> = Tensor<B, 1>;

    fn reduce<B: Backend, const D: usize>(
        elements: Tensor<B, D>,
        _: impl FnOnce(Tensor<B, D>) -> Tensor<B, 1>,
    ) -> Tensor<B, 1> {
        elements.sum()
    }
}

impl Reduction for Unreduced {
    type Output<B: Backend, const D: usize> = Tensor<B, D>;

    fn reduce<B: Backend, const D: usize>(
        elements: Tensor<B, D>,
        _: impl FnOnce(Tensor<B, D>) -> Tensor<B, 1>,
    ) -> Tensor<B, D> {
        elements
    }
}

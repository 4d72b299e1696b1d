//! burn's operator traits, one to a file: first what we override, then what we pass on.
//!
//! A method that burn's fusion backend leaves on the trait's default stays there too, unless we
//! override it. The default then calls back into this backend, and so reaches our kernels.

/// Overrides a reduction of a whole tensor and its twin along an axis.
macro_rules! reductions {
    ($($whole:ident, $along:ident => $operator:ident;)*) => {$(
        fn $whole(tensor: JetTensor<B>) -> JetTensor<B> {
            reduce::values(tensor, Operator::$operator, None, None, |x, _, _| B::$whole(x))
        }

        fn $along(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
            reduce::values(tensor, Operator::$operator, Some(dim), None, |x, dim, _| B::$along(x, dim))
        }
    )*};
}

/// As `reductions`, for those that turn numbers into truth values.
macro_rules! tests_of_numbers {
    ($($whole:ident, $along:ident => $operator:ident;)*) => {$(
        fn $whole(tensor: JetTensor<B>, dtype: BoolDType) -> JetTensor<B> {
            let by_burn = |x, _, dtype: DType| B::$whole(x, dtype.into());
            reduce::values(tensor, Operator::$operator, None, Some(dtype.into()), by_burn)
        }

        fn $along(tensor: JetTensor<B>, dim: usize, dtype: BoolDType) -> JetTensor<B> {
            let by_burn = |x, dim, dtype: DType| B::$along(x, dim, dtype.into());
            reduce::values(tensor, Operator::$operator, Some(dim), Some(dtype.into()), by_burn)
        }
    )*};
}

/// Overrides the two permutations, which tell a tensor's new order.
macro_rules! permutations {
    ($swap:ident, $permute:ident) => {
        fn $swap(tensor: JetTensor<B>, dim1: usize, dim2: usize) -> JetTensor<B> {
            // burn fuses a swap but no permutation. It takes the size of a kernel's vectors from the
            // swapped view, and the kernel's other reads and writes then go wrong.
            let mut axes = Vec::from_iter(0..tensor.rank());
            axes.swap(dim1, dim2);
            Self::$permute(tensor, &axes)
        }

        fn $permute(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
            views::permute(tensor, &|axis| axes[axis], &|x| B::$permute(x, axes))
        }
    };
}

/// Overrides `select`, and `gather` if it is named, for the shapes that burn must not fuse.
macro_rules! lookups {
    ($select:ident $(, $gather:ident)?) => {
        fn $select(tensor: JetTensor<B>, dim: usize, indices: JetTensor<B>) -> JetTensor<B> {
            crate::deferred::queue::flush();
            JetTensor::ready(lookup::select::<B>(dim, lookup::operands(tensor, indices), B::$select))
        }

        $(fn $gather(dim: usize, tensor: JetTensor<B>, indices: JetTensor<B>) -> JetTensor<B> {
            JetTensor::ready(lookup::gather::<B>(dim, lookup::operands(tensor, indices), B::$gather))
        })?
    };
}

mod activation;
mod boolean;
mod float;
mod int;
mod module;
mod quantized;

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
            let axes = crate::workarounds::strides::swap(tensor.rank(), dim1, dim2);
            Self::$permute(tensor, &axes)
        }

        fn $permute(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
            views::permute(tensor, &|axis| axes[axis], &|x| B::$permute(x, axes))
        }
    };
}

/// Overrides the lookups and scatters of one form each.
macro_rules! indexing {
    (fn $name:ident: gather) => {
        fn $name(dim: usize, tensor: JetTensor<B>, indices: JetTensor<B>) -> JetTensor<B> {
            index::lookup(Form::Elements(dim), [tensor, indices])
        }
    };
    (fn $name:ident: select) => {
        fn $name(tensor: JetTensor<B>, dim: usize, indices: JetTensor<B>) -> JetTensor<B> {
            index::lookup(Form::Slices(dim), [tensor, indices])
        }
    };
    (fn $name:ident: gather_nd) => {
        fn $name(tensor: JetTensor<B>, indices: JetTensor<B>) -> JetTensor<B> {
            index::lookup(Form::Points, [tensor, indices])
        }
    };
    (fn $name:ident: scatter($update:ident)) => {
        fn $name(dim: usize, x: JetTensor<B>, at: JetTensor<B>, terms: JetTensor<B>) -> JetTensor<B> {
            index::scatter(Form::Elements(dim), [x, at, terms], Update::$update)
        }
    };
    (fn $name:ident: select_assign($update:ident)) => {
        fn $name(x: JetTensor<B>, dim: usize, at: JetTensor<B>, terms: JetTensor<B>) -> JetTensor<B> {
            index::scatter(Form::Slices(dim), [x, at, terms], Update::$update)
        }
    };
    (fn $name:ident: scatter_nd) => {
        fn $name(
            x: JetTensor<B>,
            at: JetTensor<B>,
            terms: JetTensor<B>,
            update: IndexingUpdateOp,
        ) -> JetTensor<B> {
            index::scatter(Form::Points, [x, at, terms], index::update_of(update))
        }
    };
    ($($name:ident => $form:ident $(($update:ident))?;)*) => {
        $(indexing!(fn $name: $form $(($update))?);)*
    };
}

/// Overrides `mask_where` and the concatenation of ints or bools.
macro_rules! where_and_cat {
    ($choose:ident, $cat:ident) => {
        fn $choose(x: JetTensor<B>, mask: JetTensor<B>, value: JetTensor<B>) -> JetTensor<B> {
            empty::broadcast(&[&x, &mask, &value]).unwrap_or_else(|| {
                in_order!($choose(masks::beside(x, &[&mask, &value]), mask, value))
            })
        }

        fn $cat(mut tensors: Vec<JetTensor<B>>, dim: usize) -> JetTensor<B> {
            empty::cat(&mut tensors, dim).unwrap_or_else(|| in_order!($cat(tensors, dim)))
        }
    };
}

/// Calls burn's method, after the deferred operations that came before.
macro_rules! in_order {
    ($name:ident($($argument:expr),*)) => {{
        crate::deferred::queue::flush();
        call_below!(B, $name($($argument),*))
    }};
}

mod activation;
mod boolean;
mod float;
mod int;
mod module;
mod quantized;

//! burn's operator traits, one to a file.
//!
//! A method that is left on the trait's default calls back into this backend, and so reaches our
//! kernels.

/// Overrides a reduction of a whole tensor and its twin along an axis.
macro_rules! reductions {
    ($($whole:ident, $along:ident => $operator:ident;)*) => {$(
        fn $whole(tensor: JetTensor<B>) -> JetTensor<B> {
            reduce::values(tensor, Operator::$operator, None, None, |x, _, _| by_burn!($whole(x)))
        }

        fn $along(tensor: JetTensor<B>, dim: usize) -> JetTensor<B> {
            reduce::values(tensor, Operator::$operator, Some(dim), None, |x, dim, _| by_burn!($along(x, dim)))
        }
    )*};
}

/// As `reductions`, for those that turn numbers into truth values.
macro_rules! tests_of_numbers {
    ($($whole:ident, $along:ident => $operator:ident;)*) => {$(
        fn $whole(tensor: JetTensor<B>, dtype: BoolDType) -> JetTensor<B> {
            reduce::values(tensor, Operator::$operator, None, Some(dtype.into()), |x, _, dtype| {
                let dtype = BoolDType::from(dtype);
                by_burn!($whole(x, dtype))
            })
        }

        fn $along(tensor: JetTensor<B>, dim: usize, dtype: BoolDType) -> JetTensor<B> {
            reduce::values(tensor, Operator::$operator, Some(dim), Some(dtype.into()), |x, dim, dtype| {
                let dtype = BoolDType::from(dtype);
                by_burn!($along(x, dim, dtype))
            })
        }
    )*};
}

/// Records elementwise operations. Each has its tensors, then its other arguments, and its node. The
/// result has the type of the first tensor, or the one after `as`. With `then`, it goes to a function
/// that may see a chain end in it.
macro_rules! elementwise {
    ($(
        $name:ident($first:ident $(, $tensor:ident)* $(; $($argument:ident: $type:ty),*)?)
            $(as $dtype:ident)? => $op:expr $(, then $then:expr)?;
    )*) => {$(
        fn $name(
            $first: JetTensor<B> $(, $tensor: JetTensor<B>)* $($(, $argument: $type)*)?
        ) -> JetTensor<B> {
            let (op, dtype) = ($op, [$first.dtype() $(, $dtype.into())?]);
            doubles::check_elementwise(&op, &$first);
            match op.try_record([$first $(, $tensor)*], dtype[dtype.len() - 1]) {
                Ok(result) => elementwise!(@then result $(, $then)?),
                Err([$first $(, $tensor)*]) => by_burn!($name($first $(, $tensor)* $($(, $argument)*)?)),
            }
        }
    )*};
    (@then $result:ident) => { $result };
    (@then $result:ident, $then:expr) => { $then($result) };
}

/// The same for an operation on two tensors, and its twin with a scalar.
macro_rules! arithmetic {
    ($($tensors:ident, $scalar:ident => $op:expr;)*) => {
        elementwise! {$(
            $tensors(a, b) => Elementwise::Binary($op);
            $scalar(a; b: Scalar) => Elementwise::Scalar($op, b);
        )*}
    };
}

/// The same for comparisons.
macro_rules! comparisons {
    ($($tensors:ident, $scalar:ident => $op:ident;)*) => {
        elementwise! {$(
            $tensors(a, b; dtype: BoolDType) as dtype => Elementwise::Binary(Binary::$op);
            $scalar(a; b: Scalar, dtype: BoolDType) as dtype => Elementwise::Scalar(Binary::$op, b);
        )*}
    };
}

/// The same for casts, each to a type of the given kind.
macro_rules! casts {
    ($($name:ident => $kind:ty;)*) => {$(
        fn $name(tensor: JetTensor<B>, dtype: $kind) -> JetTensor<B> {
            let (from, to) = (tensor.dtype(), DType::from(dtype));
            if from == to {
                return tensor;
            }
            if let Some(encoded) = rotary::cast(&tensor, to) {
                return encoded;
            }
            if to.is_float() && !from.is_float() {
                default_dtypes::check::<B>(tensor.device(), to);
            }
            let cast = Elementwise::Cast.try_record([tensor], to);
            cast.unwrap_or_else(|[tensor]| by_burn!($name(tensor, dtype)))
        }
    )*};
}

/// Makes tensors of one value, with a type of the given kind.
macro_rules! constants {
    ($kind:ty: $($name:ident($($scalar:ident)?) => $value:expr;)*) => {$(
        fn $name(shape: Shape, $($scalar: Scalar,)? device: &B::Device, dtype: $kind) -> JetTensor<B> {
            JetTensor::filled(creating::<B>(device, dtype.into()), (shape, dtype.into()), $value)
        }
    )*};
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

/// Calls a method of burn's that no family of ours has, after the waiting operations.
macro_rules! pass_on {
    ($name:ident($($argument:ident),*)) => {{
        crate::graph::queue::flush();
        crate::graph::burn::count(stringify!($name));
        by_burn!($name($($argument),*))
    }};
}

/// Passes methods on, unless an expression gives their result.
macro_rules! passed_on {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?), unless $other:expr;)*) => {$(
        fn $name($($argument: $type),*) -> JetTensor<B> {
            match $other {
                Some(result) => result,
                None => pass_on!($name($($argument),*)),
            }
        }
    )*};
}

/// The methods that floats, ints and bools have alike.
macro_rules! of_every_kind {
    (
        $kind:ty: $empty:ident, $from_data:ident, $into_data:ident, $device:ident, $to_device:ident,
        $reshape:ident, $permute:ident, $swap_dims:ident, $expand:ident, $unfold:ident, $flip:ident,
        $slice:ident, $slice_assign:ident, $repeat_dim:ident, $cat:ident
    ) => {
        fn $empty(shape: Shape, device: &B::Device, dtype: $kind) -> JetTensor<B> {
            let open = creating::<B>(device, dtype.into());
            match shape.contains(&0) {
                true => JetTensor::filled(open, (shape, dtype.into()), 0.into()),
                false => compact((shape, dtype.into()), |shape| by_burn!($empty(shape, device, dtype) on open)),
            }
        }

        fn $from_data(data: TensorData, device: &B::Device) -> JetTensor<B> {
            let open = creating::<B>(device, data.dtype);
            if let Some(signs) = rotary::signs(&data, open) {
                return signs;
            }
            match data.shape.contains(&0) {
                true => JetTensor::filled(open, (data.shape, data.dtype), 0.into()),
                false => compact((data.shape.clone(), data.dtype), |shape| {
                    let data = TensorData { shape, ..data };
                    by_burn!($from_data(data, device) on open)
                }),
            }
        }

        fn $into_data(
            tensor: JetTensor<B>,
        ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send {
            read::one(tensor)
        }

        fn $device(tensor: &JetTensor<B>) -> B::Device {
            tensor.device().name.clone()
        }

        fn $to_device(tensor: JetTensor<B>, device: &B::Device) -> JetTensor<B> {
            let by_burn = |x: Raw<B>| Primitive::of_plain(Below::<B>::$to_device(x.into_plain(), device));
            moved(tensor, device, by_burn, Self::$into_data, Self::$from_data)
        }

        fn $reshape(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
            let waiting = grouped::reshape(tensor, &shape).or_else(|tensor| rotary::reshape(tensor, &shape));
            #[cfg(feature = "autodiff")]
            let waiting = waiting.or_else(|tensor| crate::ops::cross_entropy::chunked::reshape(tensor, &shape));
            waiting.unwrap_or_else(|tensor| repeated_heads::reshape(tensor, shape))
        }

        fn $permute(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
            parts::permute(tensor, axes)
        }

        fn $swap_dims(tensor: JetTensor<B>, a: usize, b: usize) -> JetTensor<B> {
            let axes = views::swap(tensor.rank(), a, b);
            parts::permute(tensor, &axes)
        }

        fn $expand(tensor: JetTensor<B>, shape: Shape) -> JetTensor<B> {
            tensor.expanded(shape)
        }

        fn $slice(tensor: JetTensor<B>, slices: &[Slice]) -> JetTensor<B> {
            parts::slice(tensor, slices, |tensor, slices| by_burn!($slice(tensor, slices)))
        }

        fn $flip(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
            parts::flip(tensor, axes, |tensor, axes| by_burn!($flip(tensor, axes)))
        }

        fn $slice_assign(tensor: JetTensor<B>, slices: &[Slice], value: JetTensor<B>) -> JetTensor<B> {
            parts::assign(tensor, slices, value, |x, slices: &[Slice], value| by_burn!($slice_assign(x, slices, value)))
        }

        fn $cat(tensors: Vec<JetTensor<B>>, dim: usize) -> JetTensor<B> {
            parts::cat(tensors, dim, |tensors| by_burn!($cat(tensors, dim)))
        }

        passed_on! {
            fn $unfold(tensor: JetTensor<B>, dim: usize, size: usize, step: usize),
                unless empty::unfold(&tensor, dim, size, step);
            fn $repeat_dim(tensor: JetTensor<B>, dim: usize, times: usize),
                unless empty::repeat(&tensor, dim, times).or_else(|| tensor.repeated_in_place(dim, times));
        }
    };
}

/// Has burn make a random tensor, by its operator of this name.
macro_rules! random {
    ($name:ident($shape:ident, $of:ident, $device:ident, $dtype:ident)) => {{
        let open = creating::<B>($device, $dtype.into());
        if $shape.contains(&0) {
            return JetTensor::filled(open, ($shape, $dtype.into()), 0.into());
        }
        // Dropout draws in the middle of a chain, so this settles nothing.
        crate::graph::burn::count(stringify!($name));
        compact(($shape, $dtype.into()), |shape| by_burn!($name(shape, $of, $device, $dtype) on open))
    }};
}

mod activation;
mod boolean;
mod float;
mod int;
mod module;
mod quantized;

use burn_backend::{
    BoolDType, DType, Distribution, ExecutionError, FloatDType, IntDType, Scalar, Shape, Slice,
    TensorData, TensorMetadata, ops::*, tensor::IndexingUpdateOp,
};
use burn_jet_kernels::{
    index::{Form, scatter::Update},
    transform::{Binary, Unary},
};
use cubecl::future::block_on;

use crate::{
    graph::{Below, Elementwise, Inner, Jet, JetTensor, Raw, Stored, check, read, views},
    ops::{
        index,
        layer_norm::grouped,
        parts,
        reduce::{self, Operator},
        repeated_heads, rotary,
    },
    runtime::{Device, Engine, Primitive},
    workarounds::{default_dtypes, doubles, empty},
};

/// Opens `device` for a new tensor of `dtype`.
fn creating<B: Inner>(device: &B::Device, dtype: DType) -> &'static Device<B::Engine> {
    let device = Device::of(device);
    default_dtypes::check::<B>(device, dtype);
    device
}

/// A new tensor of this shape and type, which burn would `make` with padded rows on CUDA. A short row
/// gains nothing by that, and can take several times its size.
fn compact<B: Inner>(
    (shape, dtype): (Shape, DType),
    make: impl FnOnce(Shape) -> JetTensor<B>,
) -> JetTensor<B> {
    const SHORT_BYTES: usize = 1024;
    match shape[..] {
        [_, .., width] if width * dtype.size() < SHORT_BYTES => {
            make(Shape::new([shape.num_elements()])).reshaped(shape)
        }
        _ => make(shape),
    }
}

/// `tensor` on `device`: sent `by_burn` or, where that would leave it unwritten, by way of the host.
fn moved<B: Inner, F: Future<Output = Result<TensorData, ExecutionError>>>(
    tensor: JetTensor<B>,
    device: &B::Device,
    by_burn: impl FnOnce(Raw<B>) -> Raw<B>,
    read: impl FnOnce(JetTensor<B>) -> F,
    write: impl FnOnce(TensorData, &B::Device) -> JetTensor<B>,
) -> JetTensor<B> {
    if tensor.device().name == *device {
        return tensor;
    }
    let (target, dtype) = (Device::<B::Engine>::of(device), tensor.dtype());
    let outcome = tensor.value().outcome.clone();
    tensor.device().catch_up();
    if outcome.failure().is_some() && !matches!(dtype, DType::QFloat(_)) {
        let tensor = target.placeholder(&(tensor.shape(), dtype));
        return JetTensor::ready(target, Stored { tensor, outcome });
    }
    if B::Engine::HAS_COLLECTIVES && !tensor.is_empty() && outcome.failure().is_none() {
        let source = tensor.into_value().tensor;
        let _guard = source.guard();
        let tensor = by_burn(source);
        return JetTensor::ready(target, Stored { tensor, outcome });
    }
    write(
        block_on(read(tensor)).unwrap_or_else(|error| panic!("{error}")),
        device,
    )
}

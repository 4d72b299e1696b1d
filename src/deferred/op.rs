//! What `Jet` defers.

use burn_backend::{DType, Shape};
use burn_jet_kernels::transform::Expression;

use super::{
    Deferred, Elementwise, Layer, Order, queue::Level, sharing::Shared, tensor::WeakDeferred,
};
use crate::{
    backend::{Inner, Jet, Ready},
    route::{
        batch_norm::Normalise,
        bce, check, device,
        layout::{arithmetic, views},
        reduce::Reduce,
        softmax::Softmax,
    },
    workarounds::{default_dtypes, functions},
};

/// The float, int and bool tensor of [`Jet`].
pub(crate) type JetTensor<B> = Deferred<Jet<B>>;
pub(crate) type WeakTensor<B> = WeakDeferred<Jet<B>>;

/// An operation that has not run yet.
#[derive(Clone)]
#[allow(
    clippy::large_enum_variant,
    reason = "it lives inside a node, on the heap"
)]
pub(crate) enum Op<B: Inner> {
    Elementwise(Elementwise<B>),
    Reduce(Reduce<B>),
    Softmax(Softmax<B>),
    Bce(bce::Elements<JetTensor<B>>),
    Normalise(Normalise<B>),
    /// A tensor of one axis, as the channels of a shape whose other axes have length 1.
    Channels(JetTensor<B>),
    Ones(B::Device),
}

impl<B: Inner> JetTensor<B> {
    /// Ones, which are written only if burn needs their values. burn's `Autodiff` spreads the
    /// gradient of every sum and mean by a product with them.
    pub(crate) fn ones(shape: Shape, device: &B::Device, dtype: DType) -> Self {
        Jet::<B>::create(device, dtype);
        if shape.contains(&0) {
            return Self::ready(B::float_empty(shape, device, dtype.into()));
        }
        if !check::is_kernel_float(dtype) {
            return Self::ready(B::float_ones(shape, device, dtype.into()));
        }
        let op = Op::Ones(device.clone());
        let ones = Self::defer_on(device.clone(), op, shape, dtype, Order::Plain);
        ones.mark_absorbed();
        ones
    }
}

impl<B: Inner> Layer for Jet<B> {
    type Ready = Ready<B>;
    type Kept = Shared<B>;
    type Op = Op<B>;
    type Place = B::Device;
    const LEVEL: Level = Level::Jet;
    // burn moves by collectives even where there are none, and leaves the result unwritten.
    const MOVES_BY_HOST: bool = !B::HAS_COLLECTIVES;

    fn keep(tensor: Ready<B>) -> Shared<B> {
        Shared::new(tensor)
    }

    fn peek(kept: &Shared<B>) -> &Ready<B> {
        kept.peek()
    }

    fn hand_over(kept: Shared<B>) -> Ready<B> {
        kept.into_operand()
    }

    fn operands(op: &Op<B>) -> Vec<&JetTensor<B>> {
        match op {
            Op::Elementwise(op) => op.operands(),
            Op::Reduce(op) => vec![&op.input],
            Op::Softmax(op) => vec![&op.input],
            Op::Bce(op) => op.operands(),
            Op::Normalise(op) => op.operands(),
            Op::Channels(tensor) => vec![tensor],
            Op::Ones(_) => Vec::new(),
        }
    }

    fn compute(op: Op<B>, shape: &Shape, dtype: DType, order: Order) -> Ready<B> {
        match op {
            Op::Elementwise(op) if order == Order::Plain => match op.as_reduction() {
                Some((reduce, on_store)) => {
                    // Through `op`, the reduction's input would seem to have a second holder.
                    drop(op);
                    reduce.compute(shape, dtype, on_store)
                }
                None if functions::needs_our_kernel(&op, shape) => {
                    arithmetic::compute(Op::Elementwise(op), shape, dtype, order)
                }
                None => op.by_burn(shape, dtype),
            },
            Op::Elementwise(_) | Op::Normalise(_) => arithmetic::compute(op, shape, dtype, order),
            Op::Channels(tensor) => B::float_reshape(tensor.into_ready(), shape.clone()),
            Op::Reduce(op) => op.compute(shape, dtype, Expression::identity()),
            Op::Softmax(op) => op.launch(None),
            Op::Bce(op) => op.compute(shape, dtype),
            Op::Ones(device) => B::float_ones(shape.clone(), &device, dtype.into()),
        }
    }

    fn readable(tensor: JetTensor<B>) -> JetTensor<B> {
        views::readable(tensor)
    }

    fn open(device: &B::Device) {
        device::open::<B>(device);
    }

    fn create(device: &B::Device, dtype: DType) {
        default_dtypes::check::<B>(device, dtype);
    }

    fn absorbed(op: &Op<B>) {
        // burn's `Autodiff` asks for a maximum's indices inside a softmax, and needs them only
        // backward.
        if let Op::Reduce(reduce) = op
            && let Some(indices) = reduce.indices()
        {
            indices.mark_absorbed();
        }
    }

    fn is_same(a: &Ready<B>, b: &Ready<B>) -> bool {
        a.id == b.id
    }

    fn device_of(tensor: &Ready<B>) -> &B::Device {
        tensor.client.device()
    }

    fn shape_of(tensor: &Ready<B>) -> &Shape {
        &tensor.shape
    }
}

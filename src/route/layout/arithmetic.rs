//! Elementwise arithmetic that keeps a convolution's layout, or straightens a permuted view.

use burn_backend::{DType, Shape, TensorMetadata};
use burn_jet_kernels::transform::Binary;

use super::{is_allowed, takes};
use crate::{
    Config, Family,
    backend::{Inner, Jet, Ready},
    deferred::{JetTensor, Layer, Load, Op, Order, queue},
    route::{check, map::Call},
    workarounds::empty,
};

const NAME: &str = "elementwise";
/// The most whole tensors that one operation may keep alive while it waits for its use.
const MOST_HELD: usize = 4;

/// The order of an elementwise result of `shape`. It is plain if burn is to compute it.
pub(crate) fn order_of<B: Inner>(operands: &[&JetTensor<B>], shape: &Shape) -> Order {
    let whole = || operands.iter().filter(|operand| operand.dims() == shape);
    let leader = whole()
        .find(|operand| matches!(operand.order(), Order::Kept(_)))
        .or_else(|| {
            whole().find(|operand| matches!(operand.order(), Order::Turned(_) | Order::Ours))
        });
    match leader.filter(|leader| takes(NAME, leader, shape)) {
        None => Order::Plain,
        Some(leader) => match leader.order() {
            kept @ Order::Kept(_) => kept,
            _ => Order::Ours,
        },
    }
}

/// Whether our kernel may compute a result of `shape` from `tensor`. If not, that is in the report.
pub(crate) fn is_ours<B: Inner>(tensor: &JetTensor<B>, shape: &Shape) -> bool {
    is_allowed(NAME, tensor, shape)
}

/// Computes `operands` of an operation that will wait, until it holds few enough tensors.
pub(crate) fn limit_held<B: Inner>(operands: &[&JetTensor<B>], shape: &Shape) {
    // Only an operation on two whole tensors adds to the count.
    let joined = |tensor: &&&JetTensor<B>| tensor.dims() == shape && tensor.dtype().is_float();
    if operands.iter().filter(joined).count() < 2 {
        return;
    }
    while held(operands, shape) > MOST_HELD {
        let heaviest = operands
            .iter()
            .max_by_key(|&&operand| held(&[operand], shape));
        heaviest.expect("there are operands").compute();
    }
}

/// How many computed tensors of `shape` lie behind `tensors`.
fn held<B: Inner>(tensors: &[&JetTensor<B>], shape: &Shape) -> usize {
    let whole = |tensor: &&JetTensor<B>| tensor.dims() == shape;
    let mut seen = Vec::from_iter(tensors.iter().copied().filter(whole).cloned());
    let (mut next, mut held) = (0, 0);
    while let Some(tensor) = seen.get(next) {
        next += 1;
        let Some(op) = tensor.recorded() else {
            held += 1;
            continue;
        };
        for operand in Jet::<B>::operands(&op).into_iter().filter(whole) {
            if !seen.iter().any(|known| known.is(operand)) {
                seen.push(operand.clone());
            }
        }
    }
    held
}

/// Registers one kernel for `op` and the deferred operations behind it.
pub(crate) fn compute<B: Inner>(op: Op<B>, shape: &Shape, dtype: DType, order: Order) -> Ready<B> {
    let mut load = Load::for_map(&Config::current());
    load.read_operation(&op, dtype);
    drop(op);
    call(shape.clone(), dtype, order).launch(load)
}

/// Computes `images` channels-last if they are deferred arithmetic, whatever their operands are.
pub(crate) fn keep<B: Inner>(images: &JetTensor<B>) {
    let (shape, dtype) = (images.shape(), images.dtype());
    let order = Order::channels_last(&shape);
    let is_kept = matches!(images.recorded(), Some(Op::Elementwise(_)))
        && ![Order::Plain, images.order()].contains(&order)
        && is_allowed(NAME, images, &shape);
    if !is_kept {
        return;
    }
    let mut load = Load::for_map(&Config::current());
    load.read(images, 0);
    if load.operations > 0 {
        images.claim();
        let result = call(shape, dtype, order).launch(load);
        images.downgrade().supply(result);
    }
}

/// One of the four basic operations on integers.
pub(crate) fn of_ints<B: Inner>(
    op: Binary,
    [lhs, rhs]: [JetTensor<B>; 2],
    by_burn: fn(Ready<B>, Ready<B>) -> Ready<B>,
) -> JetTensor<B> {
    if let Some(nothing) = empty::broadcast(&[&lhs, &rhs]) {
        return nothing;
    }
    queue::flush();
    if (lhs.order(), rhs.order()) != (Order::Plain, Order::Plain) && lhs.dtype() == rhs.dtype() {
        let shape = check::broadcast(&lhs, lhs.dims(), &rhs);
        if order_of(&[&lhs, &rhs], &shape) != Order::Plain {
            return launch(op, [lhs, rhs], shape);
        }
    }
    JetTensor::ready(by_burn(lhs.into_ready(), rhs.into_ready()))
}

/// An operation on tensors of any one type, by our kernel whatever their order.
pub(crate) fn of_stored<B: Inner>(
    op: Binary,
    [lhs, rhs]: [JetTensor<B>; 2],
    by_burn: fn(Ready<B>, Ready<B>) -> Ready<B>,
) -> JetTensor<B> {
    if let Some(nothing) = empty::broadcast(&[&lhs, &rhs]) {
        return nothing;
    }
    check::same_dtype(check::ELEMENTWISE, &lhs, &rhs);
    let shape = check::broadcast(&lhs, lhs.dims(), &rhs);
    queue::flush();
    match is_ours(&lhs, &shape) {
        true => launch(op, [lhs, rhs], shape),
        false => JetTensor::ready(by_burn(lhs.into_ready(), rhs.into_ready())),
    }
}

fn launch<B: Inner>(op: Binary, operands: [JetTensor<B>; 2], shape: Shape) -> JetTensor<B> {
    operands.iter().for_each(JetTensor::compute);
    let mut load = Load::for_map(&Config::current());
    let [a, b] = operands.each_ref().map(|operand| load.read_stored(operand));
    load.expression.binary(op, a, b);
    JetTensor::ready(call(shape, operands[0].dtype(), Order::Plain).launch(load))
}

fn call(shape: Shape, dtype: DType, order: Order) -> Call {
    Call {
        family: Family::Layout,
        operator: NAME,
        shape,
        dtype,
        order,
    }
}

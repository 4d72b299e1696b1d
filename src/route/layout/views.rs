//! Permutations and reshapes, which carry a tensor's order along or copy it by tiles.

use burn_backend::{Shape, TensorMetadata};
use burn_jet_kernels::{Layout, Limits, View, dtype::F32, map};
use cubecl::{Runtime, client::ComputeClient};

use super::{LARGE, is_allowed, is_large, takes};
use crate::{
    Config, Family,
    backend::{Inner, Jet, Ready, delegate::Wrapper},
    deferred::{JetTensor, Load, Order, broadcasts, queue},
    route::{
        job::{Job, Launch, Launched},
        map::Call,
        stream,
    },
    workarounds::{empty, strides::trimmed},
};

/// The view whose axis `i` is axis `source(i)` of `tensor`, which `by_burn` makes.
pub(crate) fn permute<B: Inner>(
    tensor: JetTensor<B>,
    source: &dyn Fn(usize) -> usize,
    by_burn: &dyn Fn(Ready<B>) -> Ready<B>,
) -> JetTensor<B> {
    if empty::is_empty(&tensor) {
        let shape = (0..tensor.rank()).map(|axis| tensor.dims()[source(axis)]);
        return empty::zeros_as(&tensor, Vec::from_iter(shape));
    }
    let permuted = |tensor| permute(tensor, source, by_burn);
    if let Some(spread) = broadcasts::permuted(&tensor, source, permuted) {
        return spread;
    }
    let order = tensor.order();
    let view = by_burn(Wrapper::<Jet<B>>::into_inner(tensor));
    let order = order.permuted(&view.shape, source);
    JetTensor::ready_in(view, order)
}

/// `tensor` under another `shape`.
pub(crate) fn reshape<B: Inner>(
    tensor: JetTensor<B>,
    shape: Shape,
    by_burn: fn(Ready<B>, Shape) -> Ready<B>,
) -> JetTensor<B> {
    const NAME: &str = "reshape";
    let (order, dims) = (tensor.order(), tensor.dims());
    if shape == *dims {
        return tensor;
    }
    if empty::is_empty(&tensor) && shape.contains(&0) {
        return empty::zeros_as(&tensor, shape);
    }
    let leave = |tensor, shape| {
        let tensor = Wrapper::<Jet<B>>::into_inner(tensor);
        by_burn(trimmed::<B>(tensor, &shape, by_burn), shape)
    };
    // burn has the message for a reshape that loses elements.
    if shape.num_elements() != dims.num_elements() {
        return JetTensor::ready(leave(tensor, shape));
    }
    if order == Order::Plain {
        let is_ours = merges_padded_rows(&tensor, &shape) && is_allowed(NAME, &tensor, &shape);
        return JetTensor::ready(match is_ours {
            true => {
                queue::flush();
                launch(NAME, tensor, shape, true)
            }
            false => leave(tensor, shape),
        });
    }
    let viewed = order.innermost().and_then(|axis| {
        let strides = Layout::with_innermost(F32, dims, axis)
            .reshaped(&shape)?
            .strides;
        let axis = (0..strides.len()).find(|&axis| strides[axis] == 1 && shape[axis] > 1)?;
        Some(order.moved(axis, &shape))
    });
    let viewed = viewed.or((order == Order::Shuffled).then_some(Order::Plain));
    // New leading axes are a view to burn too, and one that its matmul can see through.
    if let Some(order) = viewed.filter(|_| shape.ends_with(dims)) {
        return JetTensor::ready_in(leave(tensor, shape), order);
    }
    match (takes(NAME, &tensor, &shape), viewed) {
        (false, _) => JetTensor::ready(leave(tensor, shape)),
        (true, Some(order)) => JetTensor::ready_in(launch(NAME, tensor, shape, true), order),
        (true, None) => JetTensor::ready(row_major(NAME, tensor, shape)),
    }
}

/// Whether a reshape merges the leading axes of large rows that may have a pitch, as a language
/// model does with its logits. burn would copy them, although a view will do.
fn merges_padded_rows<B: Inner>(tensor: &JetTensor<B>, shape: &Shape) -> bool {
    /// On CUDA, rows are padded to a power of two, or to a multiple of so many bytes.
    const PITCH_BYTES: usize = 512;
    let (dims, len) = (tensor.dims(), shape[shape.len() - 1]);
    let bytes = len * tensor.dtype().size();
    shape.len() < dims.len()
        && len == dims[dims.len() - 1]
        && !(bytes.is_power_of_two() || bytes.is_multiple_of(PITCH_BYTES))
        && shape.num_elements() >= LARGE
}

/// `tensor` as the host takes it.
pub(crate) fn readable<B: Inner>(tensor: JetTensor<B>) -> JetTensor<B> {
    const NAME: &str = "read";
    let shape = tensor.shape();
    let is_permuted = !matches!(tensor.order(), Order::Plain | Order::Ours);
    match is_permuted && is_large(&shape) && takes(NAME, &tensor, &shape) {
        true => JetTensor::ready(row_major(NAME, tensor, shape)),
        false => tensor,
    }
}

/// A row-major copy, which computes on its way what is deferred and needed nowhere else.
pub(crate) fn row_major<B: Inner>(
    operator: &'static str,
    tensor: JetTensor<B>,
    shape: Shape,
) -> Ready<B> {
    if !tensor.is_recorded() || tensor.holders() > 1 {
        return launch(operator, tensor, shape, false);
    }
    let mut load = Load::for_map(&Config::current());
    load.read(&tensor, 0);
    let call = Call {
        family: Family::Layout,
        operator,
        shape: tensor.shape(),
        dtype: tensor.dtype(),
        order: Order::Plain,
    };
    drop(tensor);
    call.launch_copy(load, shape)
}

fn launch<B: Inner>(
    operator: &'static str,
    tensor: JetTensor<B>,
    shape: Shape,
    strided: bool,
) -> Ready<B> {
    let job = Reshaping {
        shape: shape.to_vec(),
        strided,
    };
    let outputs = vec![(shape, tensor.dtype())];
    stream::register::<B>(
        Family::Layout,
        operator,
        vec![tensor.into_ready()],
        outputs,
        job,
    )
    .remove(0)
}

#[derive(PartialEq, Eq, Hash)]
struct Reshaping {
    shape: Vec<usize>,
    /// Whether the result may be a view that is not row-major.
    strided: bool,
}

impl<R: Runtime> Job<R> for Reshaping {
    fn launch(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        let View { handle, layout } = inputs.remove(0);
        let view = layout.reshaped(&self.shape);
        if let Some(layout) = view.filter(|view| self.strided || view.is_row_major()) {
            return Ok(Launch::new(vec![View { handle, layout }], "a view"));
        }
        let output = Layout::row_major(layout.dtype, &layout.shape);
        let (output, plan) = map::copy(client, limits, View { handle, layout }, 0, output)?;
        Ok(Launch::new(vec![output], plan).with_copies(1))
    }
}

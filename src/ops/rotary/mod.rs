//! burn's `RotaryEncoding` as one kernel, with a cast on either side.
//!
//! The module reshapes its input to pairs, multiplies those by a matrix of signs, and then by its factors, and sums
//! the last axis. Each of those steps waits as a [`Stage`], so one that the program uses in any other way is computed
//! as written.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;

use burn_backend::{DType, Shape, TensorData, TensorMetadata, ops::FloatTensorOps};
use burn_jet_kernels::{
    Limits, View, rotary as kernel,
    transform::{Binary, Expression},
};
use cubecl::{Runtime, client::ComputeClient};

use super::matmul;
use crate::{
    Family,
    graph::{
        Anchor, Elementwise, Inner, Jet, JetNode, JetTensor, Node, Op, check, is_ours, launch,
    },
    runtime::{Device, Engine, Job, Launch, Launched, element},
};

const NAME: &str = "rotary";
const SIGNS: [f32; 8] = [1.0, 0.0, 0.0, 1.0, 0.0, -1.0, 1.0, 0.0];

/// A tensor of the chain, under any shape.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// The matrix, which is uploaded only if something else reads it.
    Signs,
    /// Its operand in pairs, where that takes a copy.
    Paired,
    /// The product of its operand's pairs with the signs.
    Mixed,
    /// The encoding of its first operand by the factors in its second, or the gradient of that.
    Turned { backwards: bool },
}

impl Stage {
    /// The operands of `tensor`, if it is waiting at this stage.
    fn behind<B: Inner>(self, tensor: &Node<Jet<B>>) -> Option<Vec<JetTensor<B>>> {
        let (stage, operands) = tensor.anchor::<Self>()?;
        (*stage == self).then(|| operands.iter().map(Node::held).collect())
    }
}

impl<B: Inner> Anchor<B> for Stage {
    fn compute(
        &self,
        mut operands: Vec<JetTensor<B>>,
        _: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let signs = || {
            let (open, data) = (result.device(), TensorData::from(SIGNS));
            let (data, device) = (data.convert_dtype(result.dtype()), &open.name);
            let signs: JetTensor<B> = by_burn!(float_from_data(data, device) on open);
            signs.reshaped(Shape::new([2, 4]))
        };
        let value = match *self {
            Self::Signs => signs(),
            Self::Paired => operands.remove(0),
            Self::Mixed => {
                let pairs = Shape::new([result.dims().num_elements() / 4, 2]);
                matmul::call(operands.remove(0).reshaped(pairs), signs())
            }
            Self::Turned { backwards } => {
                let dtype = result.dtype();
                let (kinds, job) = (
                    vec![(operands[0].shape(), dtype)],
                    Turning(dtype, backwards),
                );
                launch(Family::Elementwise, NAME, operands, kinds, job).remove(0)
            }
        };
        value.reshaped(result.dims().clone())
    }

    fn may_wait(&self) -> bool {
        matches!(self, Self::Signs | Self::Paired)
    }
}

/// `data` as a waiting tensor, if it is the matrix of signs.
pub(crate) fn signs<B: Inner>(
    data: &TensorData,
    device: &'static Device<B::Engine>,
) -> Option<JetTensor<B>> {
    let is_signs = B::Engine::IS_GPU
        && data.shape[..] == [2, 4]
        && check::is_kernel_float(data.dtype)
        && data.iter().map(f32::to_bits).eq(SIGNS.map(f32::to_bits));
    is_signs.then(|| JetTensor::made_by(Stage::Signs, device, (data.shape.clone(), data.dtype)))
}

/// `tensor` under another `shape`, if that is or may be a step of the chain. Otherwise it gives `tensor` back.
pub(crate) fn reshape<B: Inner>(
    tensor: JetTensor<B>,
    shape: &Shape,
) -> Result<JetTensor<B>, JetTensor<B>> {
    if shape.num_elements() != tensor.dims().num_elements() {
        return Err(tensor);
    }
    let kind = (shape.clone(), tensor.dtype());
    if let Some((stage, operands)) = tensor.anchor::<Stage>() {
        let operands = operands.iter().map(Node::held).collect();
        return Ok(match *stage {
            Stage::Signs => JetTensor::made_by(*stage, tensor.device(), kind),
            _ => JetTensor::anchored(*stage, operands, kind),
        });
    }
    let is_paired = matches!((&tensor.dims()[..], &shape[..]), (&[.., places, width], &[_, own, pairs, 2])
        if own == places && 2 * pairs == width);
    let takes_copy = || {
        let layout = uncast(&tensor).stored()?.layout();
        Some(layout.reshaped(shape).is_none())
    };
    match is_paired && B::Engine::IS_GPU && takes_copy() == Some(true) {
        true => Ok(JetTensor::anchored(Stage::Paired, vec![tensor], kind)),
        false => Err(tensor),
    }
}

/// The tensor that `tensor` is waiting to widen to f32, or else itself.
fn uncast<B: Inner>(tensor: &JetNode<B>) -> JetNode<B> {
    match tensor.recorded() {
        Some((Op::Elementwise(Elementwise::Cast), operands))
            if tensor.dtype() == DType::F32 && check::is_kernel_float(operands[0].dtype()) =>
        {
            operands[0].clone()
        }
        _ => tensor.clone(),
    }
}

/// Whether the product of `pairs` and `signs` is the module's.
fn mixes<B: Inner>(pairs: &JetNode<B>, signs: &JetNode<B>) -> bool {
    signs.dims()[..] == [1, 1, 2, 4]
        && Stage::Signs.behind(signs).is_some()
        && matches!(pairs.dims()[..], [_, _, _, 2])
        && pairs.dtype() == signs.dtype()
        && std::ptr::eq(pairs.device(), signs.device())
        && !pairs.is_empty()
        && is_ours(Family::Elementwise, NAME, pairs)
}

/// `pairs` as `[.., places, width]`.
fn unpaired<B: Inner>(pairs: &JetNode<B>) -> JetTensor<B> {
    let [count, places, half, _] = pairs.dims().dims();
    let own = Stage::Paired
        .behind(pairs)
        .map(|mut operands| operands.remove(0));
    let own = own.filter(|x| x.dims().ends_with(&[places, 2 * half]));
    let x = uncast(&own.unwrap_or_else(|| pairs.held())).held();
    match x.dims() == pairs.dims() {
        true => x.reshaped(Shape::new([count, places, 2 * half])),
        false => x,
    }
}

/// The product of `a` and `b`, if those are pairs and the signs.
pub(crate) fn matmul<B: Inner>(a: &JetTensor<B>, b: &JetTensor<B>) -> Option<JetTensor<B>> {
    mixes(a, b).then(|| {
        let mut shape = a.shape();
        shape[3] = 4;
        JetTensor::anchored(Stage::Mixed, vec![a.clone()], (shape, a.dtype()))
    })
}

/// Whether the mixed `pairs`, as `terms`, have a factor each in `factors`.
fn suit(pairs: &[usize], terms: &[usize], factors: &[usize]) -> bool {
    matches!(*pairs, [count, places, half, 2]
        if terms == [count, places, 2 * half, 2] && factors == [1, places, 2 * half, 2])
}

/// The encoding of `x`, which has the places and the width last, as a tensor of this `kind`.
fn turned<B: Inner>(
    x: JetTensor<B>,
    factors: JetTensor<B>,
    backwards: bool,
    kind: (Shape, DType),
) -> JetTensor<B> {
    let shape = Shape::from(&factors.dims()[1..]);
    x.value();
    JetTensor::anchored(
        Stage::Turned { backwards },
        vec![x, factors.reshaped(shape)],
        kind,
    )
}

/// The sums of `terms` along `axis`, if they end the chain.
pub(crate) fn summed<B: Inner>(terms: &JetTensor<B>, axis: usize) -> Option<JetTensor<B>> {
    let (Op::Elementwise(Elementwise::Binary(Binary::Mul)), operands) =
        terms.recorded().filter(|_| axis == 3)?
    else {
        return None;
    };
    let (mixed, factors) = (&operands[0], &operands[1]);
    let pairs = Stage::Mixed.behind(mixed)?.remove(0);
    suit(pairs.dims(), mixed.dims(), factors.dims()).then(|| {
        let mut shape = terms.shape();
        shape[3] = 1;
        turned(
            unpaired(&pairs),
            factors.held(),
            false,
            (shape, terms.dtype()),
        )
    })
}

/// `tensor` in another `dtype`, if it is an encoding in f32 that can be stored so.
pub(crate) fn cast<B: Inner>(tensor: &JetTensor<B>, dtype: DType) -> Option<JetTensor<B>> {
    let (stage, operands) = tensor.anchor::<Stage>()?;
    let suits = matches!(*stage, Stage::Turned { .. })
        && tensor.dtype() == DType::F32
        && check::is_kernel_float(dtype);
    let operands = operands.iter().map(Node::held).collect();
    suits.then(|| JetTensor::anchored(*stage, operands, (tensor.shape(), dtype)))
}

/// With the result's type, and whether it is the gradient.
#[derive(PartialEq, Eq, Hash)]
struct Turning(DType, bool);

impl Job for Turning {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let operands = [0, 1].map(|at| inputs[at].clone());
        let output = kernel::launch(client, limits, operands, element(self.0), self.1)?;
        Ok(Launch::new(
            vec![output],
            if self.1 { "backwards" } else { "forwards" },
        ))
    }
}

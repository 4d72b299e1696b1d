//! Rotary encoding as one backward step, which saves only the factors.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_backend::{Shape, TensorMetadata};
use burn_jet_kernels::{patterns::Graph, transform::Binary};

use super::{mixes, suit, turned, uncast, unpaired};
use crate::{
    graph::{Inner, JetTensor, Linked},
    tape::{Op, Tape, TapeNode, Tensor, steps},
};

/// The pairs behind `tensor`, if it is their product with the signs.
fn pairs<B: Inner, C: CheckpointStrategy>(tensor: &TapeNode<B, C>) -> Option<TapeNode<B, C>> {
    let (Op::Matmul, operands) = tensor.recorded()? else {
        return None;
    };
    let (pairs, signs) = (operands[0].stored()?, operands[1].stored()?);
    (!signs.is_tracked() && mixes(&pairs.primitive, &signs.primitive)).then(|| operands[0].clone())
}

/// The pairs and the factors behind `sums`, if those end the chain.
fn operands<B: Inner, C: CheckpointStrategy>(sums: &TapeNode<B, C>) -> Option<[TapeNode<B, C>; 2]> {
    let (Op::RowSums(false, _), terms) = sums.behind()? else {
        return None;
    };
    let (mixed, factors) = Tape::GRAPH.binary(&terms, Binary::Mul)?;
    let (Op::Reshape, product) = mixed.behind()? else {
        return None;
    };
    let pairs = pairs(&product)?;
    (!factors.is_tracked() && suit(pairs.dims(), mixed.dims(), factors.dims()))
        .then_some([pairs, factors])
}

/// `tensor` under another `shape`, if that is a step of the chain or its end. Otherwise it gives `tensor` back.
pub(crate) fn reshape<B: Inner, C: CheckpointStrategy>(
    tensor: Tensor<B, C>,
    shape: &Shape,
) -> Result<Tensor<B, C>, Tensor<B, C>> {
    if !tensor.is_recorded() || shape.num_elements() != tensor.dims().num_elements() {
        return Err(tensor);
    }
    if pairs(&tensor).is_some() {
        // The module slices its factors next, which would hand all that waits to burn.
        let terms = Op::Reshape.record_as([tensor], shape.clone());
        terms.let_wait();
        return Ok(terms);
    }
    let found = operands(&tensor).filter(|[_, factors]| shape.ends_with(&factors.dims()[1..3]));
    let Some([pairs, factors]) = found else {
        return Err(tensor);
    };
    let (pairs, factors) = (pairs.value().clone(), factors.value().primitive.clone());
    drop(tensor);
    Ok(Tensor::tracked(steps::unary::<B, C, _>(pairs, |pairs| {
        let (own, dtype) = (pairs.shape(), pairs.dtype());
        let output = turned(
            unpaired(&pairs),
            factors.clone(),
            false,
            (shape.clone(), dtype),
        );
        (output, move |gradient: JetTensor<B>| {
            turned(uncast(&gradient).held(), factors, true, (own, dtype))
        })
    })))
}

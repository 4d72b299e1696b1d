//! Binary cross-entropy as one backward step, under either `Autodiff`.

use burn_autodiff::checkpoint::strategy::CheckpointStrategy;
use burn_jet_kernels::{patterns::Graph, transform::Binary};

use super::{Elements, Fused};
use crate::{
    Family,
    graph::{
        Inner, JetTensor, Linked, Load, is_ours,
        rows::{Extent, Rows},
    },
    tape::{self, Burn, Tape, Tensor, Tracked, steps},
};

/// `tensor` or, if it completes the elements of burn's `BinaryCrossEntropyLoss`, our step for those.
pub(crate) fn complete<B: Inner, C: CheckpointStrategy>(tensor: Tensor<B, C>) -> Tensor<B, C> {
    let found = Tape::GRAPH.bce(&tensor);
    let found =
        found.filter(|(_, [input, target])| input.dims() == tensor.dims() && !target.is_tracked());
    let loss =
        found.map(|(formula, operands)| Elements::unweighted(formula, operands.map(|x| x.held())));
    let Some(loss) = loss.filter(|loss| is_ours(Family::Loss, loss.terms.name(), &tensor)) else {
        return tensor;
    };
    drop(tensor);
    tape::flush();
    let elements = Burn::<B, C>::fused_bce(loss.map(Tensor::into_value));
    Tensor::tracked(elements.expect("the kernel takes this input"))
}

impl<B: Inner, C: CheckpointStrategy> Fused for Burn<B, C> {
    fn fused_bce(loss: Elements<Tracked<B>>) -> Option<Tracked<B>> {
        let mut values = loss.clone().map(|operand| operand.primitive);
        if values.falls_back() || steps::wants_more::<B>(loss.terms.name(), &loss.operands[1..]) {
            return None;
        }
        let output = values.clone().record();
        values.operands.remove(0);
        let backward = move |input, gradient| {
            values.operands.insert(0, input);
            backward(values, gradient)
        };
        let input = loss.operands.into_iter().next()?;
        Some(steps::saving_input::<B, C>(input, output, backward))
    }
}

/// The gradient in the input, given that of each element.
fn backward<B: Inner>(loss: Elements<JetTensor<B>>, gradient: JetTensor<B>) -> JetTensor<B> {
    let Elements { terms, operands } = loss;
    let operator = match terms.formula.logits {
        false => "bce_backward",
        true => "bce_with_logits_backward",
    };
    let rows = Rows::like(Family::Loss, operator, &operands[0], Extent::Elementwise);
    gradient.claim();
    let mut load = Load::new(rows.dtype);
    let values = Vec::from_iter(operands.into_iter().map(|operand| load.read(operand, 3)));
    let weight = terms.weight(&mut load.expression, &values);
    let slope = (terms.formula).gradient(&mut load.expression, values[0], values[1], weight);
    let scale = load.read(gradient, 0);
    load.expression.binary(Binary::Mul, slope, scale);
    rows.launch(load).0
}

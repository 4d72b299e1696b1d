use cubecl::ir::ElemType;

use crate::{
    softmax::{self, Form},
    transform::{Binary, Expression, Unary, Value},
};

/// The cross-entropy of a row of logits and a class, which the expression picks.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CrossEntropy {
    /// The number of classes.
    pub classes: usize,
    /// The share of each target that is spread evenly over them.
    pub smoothing: f32,
}

impl CrossEntropy {
    /// The loss of the logits so far, at the picked class. `weight` reads each class's weight.
    ///
    /// The first two totals are each row's maximum and its sum of exponentials.
    pub fn forward(self, e: &mut Expression, weight: Option<usize>, dtype: ElemType) -> Value {
        let mut log_p = softmax::forward(e, Form::LogSoftmax, dtype);
        if let Some(tensor) = weight {
            let weight = e.input(tensor);
            log_p = e.binary(Binary::Mul, log_p, weight);
        }
        if self.smoothing == 0.0 {
            return e.scaled(log_p, -1.0);
        }
        let all = e.row_sum(log_p);
        let (own, spread) = (
            e.scaled(log_p, self.smoothing - 1.0),
            e.scaled(all, self.floor()),
        );
        e.binary(Binary::Sub, own, spread)
    }

    /// The smoothed target of a wrong class.
    pub fn floor(self) -> f32 {
        self.smoothing / self.classes as f32
    }

    /// The `gradient` in a row's loss, or NaN if its `class` is out of range. A gradient of 0, as a
    /// padded row has, stays 0.
    pub fn checked(self, e: &mut Expression, class: Value, gradient: Value) -> Value {
        let [first, last, nan] = [0.0, (self.classes - 1) as f32, f32::NAN].map(|x| e.constant(x));
        let spoilt = e.select(gradient, nan, gradient);
        let low = e.binary(Binary::Lower, class, first);
        let high = e.binary(Binary::Greater, class, last);
        let outside = e.binary(Binary::Add, low, high);
        e.select(outside, spoilt, gradient)
    }

    /// The gradient of a row's loss in its `logit`, given its maximum and its sum of exponentials.
    ///
    /// `weights` are each class's weight, and the row's sum of its weighted targets.
    pub fn gradient(
        self,
        e: &mut Expression,
        logit: Value,
        [max, sum]: [Value; 2],
        weights: Option<[Value; 2]>,
        dtype: ElemType,
    ) -> Value {
        let shifted = e.binary(Binary::Sub, logit, max);
        let exponential = e.unary(softmax::exp_for(dtype), shifted);
        let mut scale = e.unary(Unary::Recip, sum);
        let hit = e.hit();
        let (right, wrong) = (1.0 - self.smoothing + self.floor(), self.floor());
        let (right, wrong) = (e.constant(right), e.constant(wrong));
        let mut target = e.select(hit, right, wrong);
        if let Some([weight, total]) = weights {
            scale = e.binary(Binary::Mul, scale, total);
            target = e.binary(Binary::Mul, target, weight);
        }
        let predicted = e.binary(Binary::Mul, exponential, scale);
        e.binary(Binary::Sub, predicted, target)
    }
}

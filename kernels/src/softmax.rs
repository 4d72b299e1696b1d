//! Softmax and log-softmax, as expressions over rows.

use cubecl::ir::ElemType;

use crate::transform::{Binary, Expression, Step, Unary, Value};

/// Which function of a row is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Form {
    /// `exp(x - max) / sum`.
    Softmax,
    /// `(x - max) - ln(sum)`, in that order, so that a large maximum does not swallow the log.
    LogSoftmax,
}

/// The `form` of the expression so far, for results of `dtype`. Its totals are each row's maximum
/// and its sum of exponentials.
pub fn forward(expression: &mut Expression, form: Form, dtype: ElemType) -> Value {
    let e = expression;
    // The quick exponential errs on small results alone, which count for little in a sum.
    let exp = match form {
        Form::Softmax => exp_for(dtype),
        Form::LogSoftmax => Unary::QuickExp,
    };
    let row = e.exponentials(e.result(), exp);
    match form {
        Form::Softmax => {
            let scale = e.unary(Unary::Recip, row.sum);
            e.binary(Binary::Mul, row.exponential, scale)
        }
        Form::LogSoftmax => {
            let log = e.unary(Unary::Log, row.sum);
            let shifted = e.push(Step::NonPositive(row.shifted));
            e.binary(Binary::Sub, shifted, log)
        }
    }
}

/// The gradient in the input of a `form`, given its `output` and the `gradient` in that.
pub fn backward(
    e: &mut Expression,
    form: Form,
    output: Value,
    gradient: Value,
    dtype: ElemType,
) -> Value {
    match form {
        Form::Softmax => {
            let weighted = e.binary(Binary::Mul, gradient, output);
            let mean = e.row_sum(weighted);
            let centred = e.binary(Binary::Sub, gradient, mean);
            e.binary(Binary::Mul, centred, output)
        }
        Form::LogSoftmax => {
            let total = e.row_sum(gradient);
            let probability = e.unary(exp_for(dtype), output);
            let share = e.binary(Binary::Mul, probability, total);
            e.binary(Binary::Sub, gradient, share)
        }
    }
}

/// The exponential whose error a result of `dtype` does not show.
pub(crate) fn exp_for(dtype: ElemType) -> Unary {
    match dtype.size() {
        2 => Unary::QuickExp,
        _ => Unary::Exp,
    }
}

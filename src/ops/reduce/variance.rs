//! The sums or means of `(x - mean(x))²` along an axis, as `var` writes them, in one reading of `x`.

use burn_jet_kernels::{transform::Expression, variance::Variance};

use crate::{
    Family,
    graph::{
        Deferred, Inner, JetTensor, Linked, Load, is_ours,
        rows::{Extent, Rows},
    },
};

const NAME: &str = "variance";

/// `x`, if `square` is `(x - mean(x))²` along `axis` and nothing else needs a value on the way.
pub(super) fn input<L: Linked>(square: &Deferred<L>, axis: usize) -> Option<Deferred<L>> {
    let [x, mean, centred] = L::GRAPH.squared_deviation(square, axis, square.dims()[axis])?;
    let is_alone =
        !square.is_shared() && !mean.is_shared() && (centred.holders(), centred.users()) == (0, 2);
    (is_alone && is_ours(Family::Reduce, NAME, square)).then(|| x.held())
}

pub(super) fn formula<B: Inner>(x: &JetTensor<B>, axis: usize, is_mean: bool) -> Variance {
    let len = x.dims()[axis];
    Variance { len, is_mean }
}

/// Launches the kernel, with `epilogue` on store.
pub(super) fn forward<B: Inner>(
    x: JetTensor<B>,
    axis: usize,
    is_mean: bool,
    epilogue: &Expression,
) -> JetTensor<B> {
    let rows = Rows::like(Family::Reduce, NAME, &x, Extent::First(axis));
    let (formula, mut load) = (formula(&x, axis, is_mean), Load::new(x.dtype()));
    let value = load.read_unless_shared(x, 0);
    formula.forward(&mut load.expression, value);
    load.expression.then(epilogue);
    rows.launch(load).0
}

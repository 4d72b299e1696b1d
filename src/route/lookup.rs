//! Prepares the operands of burn's `gather` and `select`.

use burn_backend::Shape;

use crate::{
    backend::{Inner, Ready},
    deferred::{JetTensor, queue},
};

/// The `table` that is indexed along `axis`, and the `indices`. `expand` is burn's, for its kind.
pub(crate) fn operands<B: Inner>(
    table: JetTensor<B>,
    axis: usize,
    indices: JetTensor<B>,
    expand: fn(Ready<B>, Shape) -> Ready<B>,
) -> [Ready<B>; 2] {
    // A lookup of class weights comes in the middle of a chain, which must keep waiting.
    if table.is_recorded() || indices.is_recorded() {
        queue::flush();
    }
    let [mut table, indices] = [table, indices].map(JetTensor::into_ready);
    // burn's fuser takes a lookup's shape for that of its kernel before it turns the lookup down,
    // if the one broadcasts to the other. The cached kernel then panics when no lookup follows it.
    // So the kernel is ended here, by a view that changes nothing.
    if table.shape.get(axis) == Some(&1) {
        let shape = table.shape.clone();
        table = expand(table, shape);
    }
    [table, indices]
}

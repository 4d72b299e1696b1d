//! A convolution's weights in the order that its kernel reads, kept as long as the program keeps the originals.

use std::collections::BTreeMap;

use burn_jet_kernels::{
    Error, Layout, Limits, View,
    conv2d::{Problem, reorder},
};
use cubecl::{client::Client, server::Handle};
use parking_lot::Mutex;

use crate::{Family, Route, report::Counter};

/// By the number of the originals' memory.
static KEPT: Mutex<BTreeMap<usize, Kept>> = Mutex::new(BTreeMap::new());

struct Kept {
    /// While we hold it, burn writes no result over it.
    memory: Handle,
    copies: Vec<(Form, Option<View>)>,
}

/// Which elements of the memory a copy holds, and in which order.
struct Form {
    offset: Option<u64>,
    layout: Layout,
    order: (usize, [usize; 5]),
}

/// The reordered weights. The first request gets none, since a training step would keep a copy
/// that it never reads again.
pub(crate) fn reordered(
    client: &Client,
    limits: &Limits,
    problem: &Problem,
    (handle, layout): (&Handle, &Layout),
) -> Result<Option<View>, Error> {
    let offset = handle.offset_start;
    let order = (problem.pass() as usize, problem.reordered_shape(limits));
    let number = handle.memory.clone().binding().id().value;
    let mut all = KEPT.lock();
    let kept = all.entry(number).or_insert_with(|| Kept {
        memory: handle.clone(),
        copies: Vec::new(),
    });
    let suits = |form: &Form| (form.offset, &form.layout, form.order) == (offset, layout, order);
    let Some((_, copy)) = kept.copies.iter_mut().find(|(form, _)| suits(form)) else {
        let layout = layout.clone();
        kept.copies.push((
            Form {
                offset,
                layout,
                order,
            },
            None,
        ));
        return Ok(None);
    };
    // No pool holds the memory of a copy for which the device had no room.
    if copy.as_ref().is_none_or(|it| it.handle.memory.is_free()) {
        let (handle, layout) = (handle.clone(), layout.clone());
        *copy = Some(reorder(&client, limits, problem, &View { handle, layout })?);
        let route = Route::Kernel("reordered and kept".into());
        Counter::of(Family::Layout, "weights", route).count();
    }
    Ok(copy.clone())
}

/// Frees the weights that we alone hold, with their copies.
pub(crate) fn release() {
    KEPT.lock().retain(|_, kept| !kept.memory.can_mut());
}

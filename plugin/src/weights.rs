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
#[derive(PartialEq)]
struct Form {
    offset: Option<u64>,
    layout: Layout,
    order: (usize, [usize; 5]),
}

/// The reordered `weights`. The first request gets none, since a training step would keep a copy
/// that it never reads again.
pub(crate) fn reordered(
    client: &Client,
    limits: &Limits,
    problem: &Problem,
    weights: &View,
) -> Result<Option<View>, Error> {
    let form = Form {
        offset: weights.handle.offset_start,
        layout: weights.layout.clone(),
        order: (problem.pass() as usize, problem.reordered_shape(limits)),
    };
    let number = weights.handle.memory.clone().binding().id().value;
    let mut all = KEPT.lock();
    let kept = all.entry(number).or_insert_with(|| Kept {
        memory: weights.handle.clone(),
        copies: Vec::new(),
    });
    let Some((_, copy)) = kept.copies.iter_mut().find(|known| known.0 == form) else {
        kept.copies.push((form, None));
        return Ok(None);
    };
    // No pool holds the memory of a copy for which the device had no room.
    if copy.as_ref().is_none_or(|it| it.handle.memory.is_free()) {
        *copy = Some(reorder(&client, limits, problem, weights)?);
        let route = Route::Kernel("reordered and kept".into());
        Counter::of(Family::Layout, "weights", route).count();
    }
    Ok(copy.clone())
}

/// Frees the weights that we alone hold, with their copies.
pub(crate) fn release() {
    KEPT.lock().retain(|_, kept| !kept.memory.can_mut());
}

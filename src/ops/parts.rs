//! Concatenations and slices, which keep a convolution's layout.

use std::ops::Range;

use burn_backend::{Shape, Slice};
use burn_jet_kernels::{Layout, Limits, View, map, transform::Source};
use cubecl::{Runtime, client::ComputeClient};

use crate::{
    Family,
    graph::{Fallback, Inner, JetTensor, check, launch, queue},
    runtime::{Job, Launch, Launched},
    workarounds::empty,
};

/// `tensors`, one after another along `axis`.
pub(crate) fn cat<B: Inner>(
    mut tensors: Vec<JetTensor<B>>,
    axis: usize,
    by_burn: impl FnOnce(Vec<JetTensor<B>>) -> JetTensor<B>,
) -> JetTensor<B> {
    const NAME: &str = "cat";
    if let Some(nothing) = empty::cat(&mut tensors, axis) {
        return nothing;
    }
    queue::flush();
    let Some(leader) = tensors.iter().find(|tensor| tensor.is_channels_last()) else {
        return by_burn(tensors);
    };
    for tensor in &tensors {
        check::same_dtype(NAME, leader, tensor);
        check::same_device(NAME, leader, tensor);
    }
    let shape = Shape::cat(tensors.iter().map(|tensor| tensor.dims()), axis);
    let shape = shape.unwrap_or_else(|error| panic!("burn-jet: {NAME}: {error:?}"));
    if Fallback::of_sizes(Family::Layout, NAME, leader, &shape) {
        return by_burn(tensors);
    }
    let outputs = vec![(shape, leader.dtype())];
    launch(Family::Layout, NAME, tensors, outputs, Joining { axis }).remove(0)
}

/// The elements of `tensor` that `slices` name.
pub(crate) fn slice<B: Inner>(
    tensor: JetTensor<B>,
    slices: &[Slice],
    by_burn: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
    const NAME: &str = "slice";
    if let Some(nothing) = empty::slice(&tensor, slices) {
        return nothing;
    }
    queue::flush();
    if !tensor.is_channels_last() || slices.iter().any(|slice| slice.step != 1) {
        return by_burn(tensor);
    }
    let (dims, dtype) = (tensor.dims(), tensor.dtype());
    let range = |(axis, &len)| slices.get(axis).map_or(0..len, |s: &Slice| s.to_range(len));
    let ranges = Vec::from_iter(dims.iter().enumerate().map(range));
    let shape = Shape::from(Vec::from_iter(ranges.iter().map(Range::len)));

    // burn makes a view of a slice that leaves out whole units of alignment at both ends.
    let strides = tensor.value().layout().strides;
    let alignment = tensor.device().client.properties().memory.alignment as usize;
    let is_aligned = |left_out: &dyn Fn(usize) -> usize| {
        let elements = (0..ranges.len()).map(|axis| left_out(axis) * strides[axis]);
        (elements.sum::<usize>() * dtype.size()).is_multiple_of(alignment)
    };
    let is_view =
        is_aligned(&|axis| ranges[axis].start) && is_aligned(&|axis| dims[axis] - ranges[axis].end);
    if is_view || Fallback::of_sizes(Family::Layout, NAME, &tensor, &shape) {
        return by_burn(tensor);
    }
    launch(
        Family::Layout,
        NAME,
        vec![tensor],
        vec![(shape, dtype)],
        Cutting { ranges },
    )
    .remove(0)
}

#[derive(PartialEq, Eq, Hash)]
struct Joining {
    axis: usize,
}

impl Job for Joining {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let Layout {
            dtype, mut shape, ..
        } = inputs[0].layout.clone();
        shape[self.axis] = inputs.iter().map(|view| view.layout.shape[self.axis]).sum();
        let output = View::empty(client, Layout::with_innermost(dtype, &shape, 1));
        let (mut first, mut copies) = (0, 0);
        for View { handle, layout } in inputs {
            let len = layout.shape[self.axis];
            let part = Layout {
                shape: layout.shape.clone(),
                ..output.layout.clone()
            };
            let problem = map::Problem::new(Source::plain(layout), part)?.starting(0, first);
            let plan = map::plan(&problem, limits);
            map::launch_into(
                client,
                limits,
                &problem,
                &plan,
                &[handle],
                std::slice::from_ref(&output.handle),
            )?;
            first += len * output.layout.strides[self.axis];
            copies += usize::from(matches!(plan, map::Plan::Tiled { .. }));
        }
        Ok(Launch::new(vec![output], "part by part").with_copies(copies))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Cutting {
    ranges: Vec<Range<usize>>,
}

impl Job for Cutting {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        let View { handle, mut layout } = inputs.remove(0);
        let axes = self.ranges.iter().zip(&layout.strides);
        let first = axes.map(|(range, stride)| range.start * stride).sum();
        layout.shape = self.ranges.iter().map(Range::len).collect();
        let output = Layout::with_innermost(layout.dtype, &layout.shape, 1);
        let (output, plan) = map::copy(client, limits, View { handle, layout }, first, output)?;
        Ok(Launch::new(vec![output], plan))
    }
}

//! Concatenations and slices that keep a convolution's layout.

use std::ops::Range;

use burn_backend::{Shape, Slice, TensorMetadata};
use burn_jet_kernels::{Layout, Limits, View, map, transform::Source};
use cubecl::{Runtime, client::ComputeClient};

use super::takes;
use crate::{
    Family,
    backend::Inner,
    deferred::{JetTensor, Order, queue},
    route::{
        check,
        job::{Job, Launch, Launched},
        stream::{self, element},
    },
    workarounds::empty,
};

/// burn makes a view of a slice that leaves out multiples of so many bytes at both ends.
const VIEW_BYTES: usize = 512;

/// `tensors`, one after another along `axis`.
pub(crate) fn cat<B: Inner>(mut tensors: Vec<JetTensor<B>>, axis: usize) -> JetTensor<B> {
    const NAME: &str = "cat";
    if let Some(nothing) = empty::cat(&mut tensors, axis) {
        return nothing;
    }
    queue::flush();
    let kept = tensors.iter().find_map(|tensor| match tensor.order() {
        Order::Kept(innermost) => Some((tensor, innermost)),
        _ => None,
    });
    let ours = kept.and_then(|(leader, innermost)| {
        let shape = Shape::cat(tensors.iter().map(JetTensor::dims), axis).ok()?;
        for tensor in &tensors {
            check::same_dtype(NAME, leader, tensor);
            check::same_device(NAME, leader, tensor);
        }
        takes(NAME, leader, &shape).then_some((shape, leader.dtype(), innermost))
    });
    let tensors = tensors.into_iter().map(JetTensor::into_ready);
    let Some((shape, dtype, innermost)) = ours else {
        return JetTensor::ready(B::float_cat(tensors.collect(), axis));
    };
    let tensors = tensors.collect();
    let (job, outputs) = (Joining { axis, innermost }, vec![(shape, dtype)]);
    let joined = stream::register::<B>(Family::Layout, NAME, tensors, outputs, job).remove(0);
    JetTensor::ready_in(joined, Order::Kept(innermost))
}

/// The elements of `tensor` that `slices` name.
pub(crate) fn slice<B: Inner>(tensor: JetTensor<B>, slices: &[Slice]) -> JetTensor<B> {
    const NAME: &str = "slice";
    if let Some(nothing) = empty::slice(&tensor, slices) {
        return nothing;
    }
    queue::flush();
    let (order, dims, dtype) = (tensor.order(), tensor.shape(), tensor.dtype());
    let by_burn = |tensor: JetTensor<B>| B::float_slice(tensor.into_ready(), slices);
    let (Order::Kept(innermost), true) = (order, slices.iter().all(|slice| slice.step == 1)) else {
        return JetTensor::ready(by_burn(tensor));
    };
    let range = |(axis, &len)| slices.get(axis).map_or(0..len, |s: &Slice| s.to_range(len));
    let ranges = Vec::from_iter(dims.iter().enumerate().map(range));
    let shape = Shape::from(Vec::from_iter(ranges.iter().map(Range::len)));
    let order = order.moved(innermost, &shape);

    let strides = Layout::with_innermost(element(dtype), &dims, innermost).strides;
    let is_aligned = |left_out: &dyn Fn(usize) -> usize| {
        let elements: usize = (0..ranges.len())
            .map(|axis| left_out(axis) * strides[axis])
            .sum();
        (elements * dtype.size()).is_multiple_of(VIEW_BYTES)
    };
    if is_aligned(&|axis| ranges[axis].start) && is_aligned(&|axis| dims[axis] - ranges[axis].end) {
        return JetTensor::ready_in(by_burn(tensor), order);
    }
    if !takes(NAME, &tensor, &shape) {
        return JetTensor::ready(by_burn(tensor));
    }
    let (job, outputs) = (Cutting { ranges, innermost }, vec![(shape, dtype)]);
    let tensors = vec![tensor.into_ready()];
    let part = stream::register::<B>(Family::Layout, NAME, tensors, outputs, job).remove(0);
    JetTensor::ready_in(part, order)
}

#[derive(PartialEq, Eq, Hash)]
struct Joining {
    axis: usize,
    innermost: usize,
}

impl<R: Runtime> Job<R> for Joining {
    fn launch(&self, client: &ComputeClient<R>, limits: &Limits, inputs: Vec<View>) -> Launched {
        let Layout {
            dtype, mut shape, ..
        } = inputs[0].layout.clone();
        shape[self.axis] = inputs.iter().map(|view| view.layout.shape[self.axis]).sum();
        let output = View::empty(
            client,
            Layout::with_innermost(dtype, &shape, self.innermost),
        );
        let (mut first, mut copies) = (0, 0);
        for View { handle, layout } in inputs {
            let len = layout.shape[self.axis];
            let part = Layout {
                shape: layout.shape.clone(),
                ..output.layout.clone()
            };
            let problem = map::Problem::new(Source::plain(layout), part)?.starting(0, first);
            let plan = map::plan(&problem, limits);
            map::launch_into(client, limits, &problem, &plan, &[handle], &output.handle)?;
            first += len * output.layout.strides[self.axis];
            copies += usize::from(matches!(plan, map::Plan::Tiled { .. }));
        }
        Ok(Launch::new(vec![output], "part by part").with_copies(copies))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Cutting {
    ranges: Vec<Range<usize>>,
    innermost: usize,
}

impl<R: Runtime> Job<R> for Cutting {
    fn launch(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        let View { handle, mut layout } = inputs.remove(0);
        let axes = self.ranges.iter().zip(&layout.strides);
        let first = axes.map(|(range, stride)| range.start * stride).sum();
        layout.shape = self.ranges.iter().map(Range::len).collect();
        let output = Layout::with_innermost(layout.dtype, &layout.shape, self.innermost);
        let (output, plan) = map::copy(client, limits, View { handle, layout }, first, output)?;
        Ok(Launch::new(vec![output], plan))
    }
}

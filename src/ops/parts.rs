//! Concatenations, slices and flips. They keep a convolution's layout, and elementwise work reads the
//! last two where they lie. On the CPU those are views.

use burn_backend::{Shape, Slice, TensorMetadata};
use burn_jet_kernels::{
    Layout, Limits, View, append,
    map::{self, Span},
    transform::{Expression, Source},
};
use burn_std::SliceOps;
use cubecl::{Runtime, client::ComputeClient};

use super::repeated_heads;
#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Family,
    graph::{
        Anchor, Fallback, Inner, Jet, JetTensor, Node, Stored, burn::count, check, is_ours, launch,
        queue,
    },
    runtime::{Engine, Job, Launch, Launched, Primitive},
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
    check::one_dtype(NAME, &tensors[0], tensors.iter().map(Some));
    queue::flush();
    let (first, last) = (&tensors[0], tensors[0].rank() - 1);
    let appends = B::Engine::IS_GPU
        && tensors.len() == 2
        && axis < last
        && is_ours(Family::Layout, NAME, first);
    let (leader, innermost) = match tensors.iter().find(|tensor| tensor.is_channels_last()) {
        Some(leader) => (leader, 1),
        // The host takes less time over it than over burn's, which counts for a cache in decoding.
        None if appends => (first, last),
        None => {
            count(NAME);
            return by_burn(tensors);
        }
    };
    for tensor in &tensors {
        check::same_device(NAME, leader, tensor);
    }
    let shape = Shape::cat(tensors.iter().map(|tensor| tensor.dims()), axis);
    let shape = shape.unwrap_or_else(|error| panic!("burn-jet: {NAME}: {error:?}"));
    if Fallback::of_sizes(Family::Layout, NAME, leader, &shape) {
        return by_burn(tensors);
    }
    let outputs = vec![(shape, leader.dtype())];
    launch(
        Family::Layout,
        NAME,
        tensors,
        outputs,
        Joining { axis, innermost },
    )
    .remove(0)
}

/// The elements of `tensor` that `slices` name.
pub(crate) fn slice<B: Inner>(
    tensor: JetTensor<B>,
    slices: &[Slice],
    by_burn: fn(JetTensor<B>, &[Slice]) -> JetTensor<B>,
) -> JetTensor<B> {
    if let Some(nothing) = empty::slice(&tensor, slices) {
        return nothing;
    }
    let dims = tensor.dims();
    let spans = spans_of(dims, slices);
    if let Some(view) = viewed(&tensor, &spans) {
        return view;
    }

    // burn makes a view of a slice that leaves out whole units of alignment at both ends.
    let strides = tensor.value().layout().strides;
    let alignment = tensor.value().tensor.alignment();
    let is_aligned = |left_out: &dyn Fn(usize) -> usize| {
        let elements = (0..spans.len()).map(|axis| left_out(axis) * strides[axis]);
        (elements.sum::<usize>() * tensor.dtype().size()).is_multiple_of(alignment)
    };
    if spans.iter().all(|span| span.step == 1)
        && is_aligned(&|axis| spans[axis].first)
        && is_aligned(&|axis| dims[axis] - spans[axis].first - spans[axis].len)
    {
        count("slice");
        return by_burn(tensor, slices);
    }
    Part::record("slice", tensor, spans, |x| by_burn(x, slices))
}

/// The elements along each axis that `slices` name. None of them is empty.
fn spans_of(dims: &[usize], slices: &[Slice]) -> Vec<Span> {
    let span = |(axis, &len): (usize, &usize)| {
        let slice = slices.get(axis).copied().unwrap_or(Slice::full());
        let (range, step) = (slice.to_range(len), slice.step);
        let first = if step > 0 { range.start } else { range.end - 1 };
        let len = range.len().div_ceil(step.unsigned_abs());
        Span { first, len, step }
    };
    Vec::from_iter(dims.iter().enumerate().map(span))
}

/// `tensor` with `values` in the place of its `slices`. burn-flex would copy all of it every time.
pub(crate) fn assign<B: Inner>(
    tensor: JetTensor<B>,
    slices: &[Slice],
    values: JetTensor<B>,
    by_burn: impl FnOnce(JetTensor<B>, &[Slice], JetTensor<B>) -> JetTensor<B>,
) -> JetTensor<B> {
    const NAME: &str = "slice_assign";
    if values.is_empty() {
        return tensor;
    }
    check::same_dtype(NAME, &tensor, &values);
    let tensor = tensor.for_update();
    queue::flush();
    if B::Engine::IS_GPU {
        count(NAME);
        return by_burn(tensor, slices, values);
    }
    let part = tensor.shape().slice(slices).ok();
    assert!(
        part.as_ref() == Some(values.dims()),
        "burn-jet: {NAME} cannot put shape {:?} in {slices:?} of shape {:?}",
        &values.dims()[..],
        &tensor.dims()[..]
    );
    if Fallback::of_sizes(Family::Layout, NAME, &tensor, values.dims()) {
        return by_burn(tensor, slices, values);
    }
    let (job, outputs) = (
        Assigning(spans_of(tensor.dims(), slices)),
        vec![(tensor.shape(), tensor.dtype())],
    );
    launch(Family::Layout, NAME, vec![tensor, values], outputs, job).remove(0)
}

/// `tensor`, backwards along `axes`.
pub(crate) fn flip<B: Inner>(
    tensor: JetTensor<B>,
    axes: &[usize],
    by_burn: fn(JetTensor<B>, &[usize]) -> JetTensor<B>,
) -> JetTensor<B> {
    if tensor.is_empty() {
        return tensor;
    }
    let span = |(axis, &len): (usize, &usize)| {
        let (first, step) = if axes.contains(&axis) {
            (len - 1, -1)
        } else {
            (0, 1)
        };
        Span { first, len, step }
    };
    let spans = Vec::from_iter(tensor.dims().iter().enumerate().map(span));
    viewed(&tensor, &spans)
        .unwrap_or_else(|| Part::record("flip", tensor, spans, |x| by_burn(x, axes)))
}

/// `tensor` with its axes rearranged. A waiting part goes on waiting, as a part of the rearranged whole.
pub(crate) fn permute<B: Inner>(tensor: JetTensor<B>, axes: &[usize]) -> JetTensor<B> {
    let Some((part, whole)) = tensor.anchor::<Part>().filter(|_| !tensor.is_shared()) else {
        return repeated_heads::transposed(&tensor, axes).unwrap_or_else(|| tensor.permuted(axes));
    };
    let whole = whole[0].held().permuted(axes);
    let spans = Vec::from_iter(axes.iter().map(|&axis| part.spans[axis]));
    let innermost = tensor.innermost().unwrap_or(axes.len() - 1);
    let permuted = Part::of(part.operator, whole, spans);
    permuted.prefer(
        axes.iter()
            .position(|&axis| axis == innermost)
            .expect("a permutation"),
    );
    permuted
}

/// A part of `whole` as a view, on a device that has those.
fn viewed<B: Inner>(whole: &JetTensor<B>, spans: &[Span]) -> Option<JetTensor<B>> {
    let Stored { tensor, outcome } = whole.value();
    let (tensor, outcome) = (tensor.part(spans)?, outcome.clone());
    Some(JetTensor::ready(whole.device(), Stored { tensor, outcome }))
}

/// A slice or a flip of a computed tensor, which is copied only if something needs it in memory.
struct Part {
    operator: &'static str,
    spans: Vec<Span>,
}

impl Part {
    fn of<B: Inner>(operator: &'static str, whole: JetTensor<B>, spans: Vec<Span>) -> JetTensor<B> {
        let shape = Shape::from(Vec::from_iter(spans.iter().map(|span| span.len)));
        let kind = (shape, whole.dtype());
        JetTensor::anchored(Self { operator, spans }, vec![whole], kind)
    }

    fn record<B: Inner>(
        operator: &'static str,
        whole: JetTensor<B>,
        spans: Vec<Span>,
        by_burn: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
    ) -> JetTensor<B> {
        whole.value();
        if !Fallback::takes_sizes(Family::Layout, &whole) {
            count(operator);
            return by_burn(whole);
        }
        let innermost = whole.innermost();
        let is_kept = whole.is_channels_last() || whole.turned().is_none();
        let part = Self::of(operator, whole, spans);
        innermost
            .filter(|_| is_kept)
            .inspect(|&axis| part.prefer(axis));
        part
    }
}

impl<B: Inner> Anchor<B> for Part {
    fn compute(
        &self,
        operands: Vec<JetTensor<B>>,
        _: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let outputs = vec![(result.dims().clone(), result.dtype())];
        let job = Cutting {
            spans: self.spans.clone(),
            innermost: result.turned().unwrap_or(self.spans.len() - 1),
        };
        launch(Family::Layout, self.operator, operands, outputs, job).remove(0)
    }

    fn spans(&self) -> Option<&[Span]> {
        Some(&self.spans)
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Joining {
    axis: usize,
    innermost: usize,
}

impl Job for Joining {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        if let [first, second] = &inputs[..]
            && self.innermost + 1 == first.layout.shape.len()
            && append::vector([&first.layout, &second.layout], self.axis, limits).is_some()
        {
            let output = append::launch(client, limits, [first, second], self.axis)?;
            return Ok(Launch::new(vec![output], "both at once"));
        }
        let (output, copies) = map::join(client, limits, &inputs, self.axis, self.innermost)?;
        Ok(Launch::new(vec![output], "part by part").with_copies(copies))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let order = Layout::order_with_innermost(inputs[0].layout().shape.len(), 1);
        let output = cpu::concatenate(&inputs, self.axis, &order)?;
        let copies = inputs.iter().filter(|x| !x.is_channels_last()).count();
        Ok(Launch::new(vec![output], "part by part").with_copies(copies))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Cutting {
    spans: Vec<Span>,
    innermost: usize,
}

impl Job for Cutting {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        let View { handle, layout } = inputs.remove(0);
        let shape = Vec::from_iter(self.spans.iter().map(|span| span.len));
        let output = Layout::with_innermost(layout.dtype, &shape, self.innermost);
        let source = Source {
            shape,
            ..Source::plain(layout)
        };
        let problem = map::Problem::of_parts(source, std::slice::from_ref(&self.spans), output)?;
        let plan = map::plan(&problem, limits);
        let outputs = map::launch(client, limits, &problem, &plan, &[handle])?;
        Ok(Launch::new(outputs, plan))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, _: Vec<cpu::Tensor>) -> cpu::Ran {
        unreachable!("every part is a view there")
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Assigning(Vec<Span>);

impl Job for Assigning {
    fn launch<R: Runtime>(&self, _: &ComputeClient<R>, _: &Limits, _: Vec<View>) -> Launched {
        unreachable!("it goes to burn there")
    }

    #[cfg(feature = "cpu")]
    fn run(&self, mut inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let whole = cpu::assign(inputs.remove(0), &self.0, &inputs[0])?;
        Ok(Launch::new(vec![whole], cpu::TILES))
    }
}

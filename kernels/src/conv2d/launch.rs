//! Checks the tensors of a convolution, and brings them into the layouts that its kernels read.

use std::cell::{Cell, OnceCell};

use cubecl::server::Handle;

use super::{Pass, Plan, Problem, direct, gemm};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    gemm::Fused,
    layout::{pack, pack_to},
    map,
};

/// The fewest elements of images that are copied by tiles, whose kernels are more to compile than a
/// pack. It is not tuned.
const TILED_ELEMENTS: usize = 1 << 16;

/// From so many channels on, a pixel's begin at a whole vector, which halves the time of YOLO's 255.
const PITCHED_FROM: usize = 64;

/// The result of a pass.
#[derive(Debug, Clone)]
pub struct Output {
    /// The epilogue's outputs, or else the one result.
    pub values: Vec<View>,
    /// How many of its images had to be copied into another layout first.
    pub copies: usize,
    /// What [`batch_norm::merge`](crate::batch_norm::merge) takes, if the kernel has measured its result.
    pub moments: Option<View>,
}

/// What follows the sums of the output or the input gradient.
#[derive(Clone, Copy)]
pub struct After<'a> {
    /// A value for each channel, which is added before the sums are rounded.
    pub bias: Option<&'a View>,
    pub fused: &'a Fused,
    /// The buffers of its tensors.
    pub tensors: &'a [Handle],
    /// Whether each channel's moments are wanted, of the result before the epilogue. Few plans give them.
    pub measures: bool,
}

impl<'a> After<'a> {
    /// For an epilogue that reads no tensor.
    pub fn only(bias: Option<&'a View>, fused: &'a Fused) -> Self {
        Self {
            bias,
            fused,
            tensors: &[],
            measures: false,
        }
    }
}

/// Runs `problem` on its [operands](Problem::operands), as `plan` says.
///
/// They may have any layout, and the weights may be [reordered](super::reorder) already.
/// The result is channels-last. So weights that an optimiser has updated need no reordering for the output.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    operands: [&View; 2],
    after: After,
) -> Result<Output, Error> {
    let (dtype, shape) = (problem.dtype, problem.result());
    let of_weights = problem.pass == Pass::WeightGradient;
    let After {
        bias,
        fused,
        tensors,
        ..
    } = after;
    ensure!(
        dtype::widened(dtype) == dtype::F32,
        Problem,
        "conv2d takes f32, f16 or bf16, not {dtype}"
    );
    ensure!(
        !of_weights || bias.is_none() && *fused == Fused::nothing(dtype),
        Problem,
        "a weight gradient takes no epilogue"
    );
    fused.check(&shape)?;
    let (given, needed) = (tensors.len(), fused.tensors.len());
    ensure!(
        given == needed,
        Problem,
        "{given} buffers for {needed} tensors"
    );
    (fused.tensors.iter().zip(tensors)).try_for_each(|(layout, handle)| layout.check(handle))?;
    plan.check(problem, limits)?;
    let [first, second] = problem.operands();
    let reordered = problem.reordered_shape(limits);
    let second = match operands[1].layout.shape.len() == reordered.len() && !of_weights {
        true => &reordered[..],
        false => &second[..],
    };
    let expected = [&first[..], second, &shape[1..2]];
    for (view, shape) in operands.into_iter().chain(bias).zip(expected) {
        let layout = &view.layout;
        ensure!(
            layout.shape == shape && layout.dtype == dtype && layout.elements() > 0,
            Problem,
            "expected a tensor of {dtype} {shape:?} that is not empty, but got {} {:?}",
            layout.dtype,
            layout.shape
        );
        layout.check(&view.handle)?;
    }

    let mut padded = shape;
    if !of_weights && problem.options.groups == 1 && shape[1] >= PITCHED_FROM {
        padded[1] = shape[1].next_multiple_of(16 / dtype.size());
    }
    let mut result = Layout {
        shape: shape.to_vec(),
        ..Layout::with_innermost(dtype, &padded, 1)
    };
    if of_weights && result.is_row_major() {
        result = Layout::row_major(dtype, &shape);
    }
    let output = |&(_, dtype)| {
        View::empty(
            client,
            Layout {
                dtype,
                ..result.clone()
            },
        )
    };
    let outputs = Vec::from_iter(fused.outputs.iter().map(output));
    let call = Convolution {
        client,
        limits,
        problem,
        after,
        result: View {
            handle: outputs[0].handle.clone(),
            layout: result,
        },
        outputs,
        room: padded[1],
        copies: Cell::new(0),
        moments: OnceCell::new(),
    };
    match *plan {
        Plan::Direct {
            block,
            teams,
            splits,
        } => match of_weights {
            true => direct::weight_gradient(&call, operands, block, [teams, splits])?,
            false => direct::target(&call, operands, block, [teams, splits])?,
        },
        Plan::Wgmma {
            tile,
            turned,
            splits,
        } => {
            let config = gemm::hopper::configured(problem, limits, tile, turned, splits);
            gemm::hopper::launch(
                &call,
                operands,
                config.expect("the plan is checked"),
                splits,
            )?;
        }
        Plan::Gemm {
            tile,
            tensor_cores,
            splits,
        } => {
            let config = gemm::configured(problem, limits, tile, tensor_cores);
            let config = config.expect("the plan is checked");
            match of_weights {
                true => gemm::weight_gradient(&call, operands, config, splits)?,
                false => gemm::target(&call, operands, config)?,
            }
        }
    }
    Ok(Output {
        values: call.outputs,
        copies: call.copies.get(),
        moments: call.moments.into_inner(),
    })
}

/// What every kernel is launched with.
pub(super) struct Convolution<'a, R: Runtime> {
    pub client: &'a ComputeClient<R>,
    pub limits: &'a Limits,
    pub problem: &'a Problem,
    pub after: After<'a>,
    /// The first output, as if it had the operands' type.
    pub result: View,
    pub outputs: Vec<View>,
    /// The channels of a pixel, with any that pad it.
    pub room: usize,
    pub moments: OnceCell<View>,
    copies: Cell<usize>,
}

impl<R: Runtime> Convolution<'_, R> {
    /// Images as `[images, height, width, groups, channels]`, and [in vectors](Self::in_vectors).
    pub fn images(
        &self,
        view: &View,
        groups: usize,
        vector: usize,
        suits: impl Fn(&Layout) -> bool,
    ) -> Result<View, Error> {
        let view = view.split(1, groups).permuted(&[0, 3, 4, 1, 2]);
        if view.layout.has_vectors(vector) && suits(&view.layout) {
            return Ok(view);
        }
        self.copies.set(self.copies.get() + 1);
        let from = &view.layout;
        // Only a pack can pad.
        if !from.shape[4].is_multiple_of(vector) || from.elements() < TILED_ELEMENTS {
            return pack(self.client, self.limits, &view, vector);
        }
        let to = Layout::row_major(from.dtype, &from.shape);
        Ok(map::copy(self.client, self.limits, view, to)?.0)
    }

    /// The [grouped](Problem::grouped) weights, row-major, with the source's channels in whole vectors.
    /// Unless they are reordered already, those are padded to a `multiple`.
    pub fn filters(&self, view: &View, vector: usize, multiple: usize) -> Result<View, Error> {
        let is_read = |layout: &Layout, whole| layout.is_row_major() && layout.has_vectors(whole);
        if view.layout.shape.len() == 5 && is_read(&view.layout, vector) {
            return Ok(view.clone());
        }
        let grouped = self.problem.grouped(view);
        match is_read(&grouped.layout, multiple) {
            true => Ok(grouped),
            false => pack_to(self.client, self.limits, &grouped, [vector, multiple]),
        }
    }

    /// `view` with its last axis in whole, aligned vectors: in place if it is so already and its
    /// layout `suits`, and else a compact copy.
    pub fn in_vectors(
        &self,
        view: View,
        vector: usize,
        suits: impl Fn(&Layout) -> bool,
    ) -> Result<View, Error> {
        match view.layout.has_vectors(vector) && suits(&view.layout) {
            true => Ok(view),
            false => pack(self.client, self.limits, &view, vector),
        }
    }

    /// The index type for a kernel that reads or writes `views` beside the result.
    pub fn address(&self, views: &[&View]) -> Result<AddressType, Error> {
        let all = views
            .iter()
            .copied()
            .chain(self.after.bias)
            .chain([&self.result]);
        let all = all
            .map(|view| &view.layout)
            .chain(&self.after.fused.tensors);
        let sizes = all.map(|layout| layout.extent().max(layout.elements()));
        let turns =
            [0, 1].map(|axis| self.problem.distances(axis)[2] * self.problem.inverse_gap(axis));
        self.limits
            .address_type(sizes.chain(turns).max().unwrap_or(0))
    }
}

//! Checks the tensors of a convolution, and brings them into the layouts that its kernels read.

use std::cell::Cell;

use super::{
    Pass, Plan, Problem, direct, gemm,
    store::{Channels, ChannelsLaunch},
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    layout::{BufferArg, pack},
    map,
};

/// The fewest elements of images that are copied by tiles, whose kernels are more to compile than a
/// pack. It is not tuned.
const TILED_ELEMENTS: usize = 1 << 16;

/// The result of a pass.
#[derive(Debug, Clone)]
pub struct Output {
    /// Its elements.
    pub values: View,
    /// How many of its images had to be copied into another layout first.
    pub copies: usize,
}

/// Runs `problem` on its [operands](Problem::operands), as `plan` says.
///
/// They may have any layout. A weight gradient is row-major; any other result is channels-last,
/// and may have a bias for each channel.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    operands: [&View; 2],
    bias: Option<&View>,
) -> Result<Output, Error> {
    let (dtype, shape) = (problem.dtype, problem.result());
    let of_weights = problem.pass == Pass::WeightGradient;
    ensure!(
        dtype::widened(dtype) == dtype::F32,
        Problem,
        "conv2d takes f32, f16 or bf16, not {dtype}"
    );
    ensure!(
        !of_weights || bias.is_none(),
        Problem,
        "a weight gradient takes no bias"
    );
    plan.check(problem, limits)?;
    let [first, second] = problem.operands();
    let expected = [&first[..], &second[..], &shape[1..2]];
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

    let result = match of_weights {
        true => Layout::row_major(dtype, &shape),
        false => Layout::with_innermost(dtype, &shape, 1),
    };
    let call = Convolution {
        client,
        limits,
        problem,
        bias,
        result: View::empty(client, result),
        copies: Cell::new(0),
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
        #[cfg(not(cubecl_0_11))]
        Plan::Wgmma {
            tile,
            turned,
            splits,
        } => {
            let config = gemm::hopper::configured(problem, limits, (tile, turned), bias.is_none());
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
        values: call.result,
        copies: call.copies.get(),
    })
}

/// What every kernel is launched with.
pub(super) struct Convolution<'a, R: Runtime> {
    pub client: &'a ComputeClient<R>,
    pub limits: &'a Limits,
    pub problem: &'a Problem,
    pub bias: Option<&'a View>,
    pub result: View,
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

    /// The weights as `[groups, the target's channels, height, width, the source's channels]`.
    pub fn weights(&self, view: &View) -> View {
        let grouped = view.split(0, self.problem.options.groups);
        match self.problem.pass {
            Pass::InputGradient => grouped.permuted(&[0, 2, 3, 4, 1]),
            _ => grouped.permuted(&[0, 1, 3, 4, 2]),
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
        let all = views.iter().copied().chain(self.bias).chain([&self.result]);
        let sizes = all.map(|view| view.layout.extent().max(view.layout.elements()));
        self.limits.address_type(sizes.max().unwrap_or(0))
    }

    /// The result and its channels, for stores of `run` channels of one of `groups` groups.
    pub fn target(&self, groups: usize, run: usize) -> (BufferArg, Arg<R, Channels>) {
        let all = self.result.layout.shape[1];
        let whole = (all / groups).is_multiple_of(run);
        let channels = ChannelsLaunch::new(
            all / groups,
            all,
            self.bias.map(|bias| BufferArg::of(bias, 1)).into(),
            self.bias.map_or(0, |bias| bias.layout.strides[0]),
            whole,
        );
        let stored = if whole { run } else { 1 };
        (BufferArg::of(&self.result, stored), channels)
    }
}

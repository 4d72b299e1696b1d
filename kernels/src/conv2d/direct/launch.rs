use cubecl::prelude::*;

use super::{
    Block, TEAMS, UNITS,
    stretch::Stencil,
    target::{self, FiltersLaunch, direct_target},
    weights::{self, direct_weights},
};
use crate::{
    Error, Layout, View,
    conv2d::{finish::finish, launch::Call, window::window},
    dtype,
    layout::BufferArg,
};

/// Launches the output or the input gradient.
pub(in crate::conv2d) fn target<R: Runtime>(
    call: &Call<R>,
    [source, weight]: [&View; 2],
    block: Block,
) -> Result<(), Error> {
    let (problem, stencil) = (call.problem, Stencil::new(call.problem, call.limits, block));
    let (groups, [depth, channels]) = Block::groups(problem);
    let (source, strides) = in_vectors(call, source, groups, block.inputs)?;
    let mut weight = call.weights(weight).permuted(match stencil.depthwise {
        true => &[2, 3, 4, 1, 0],
        false => &[2, 3, 4, 0, 1],
    });
    let vector = if block.packs_weights {
        block.outputs
    } else {
        1
    };
    weight = call.in_vectors(weight, vector, |_| true)?;
    let [row, column, deep, group, channel] =
        [0, 1, 2, 3, 4].map(|axis| weight.layout.strides[axis]);
    let vectors = channels.div_ceil(block.outputs);
    let phases = problem.phases(0) * problem.phases(1);
    let units = block.runs(problem) * phases * groups * vectors;
    let (target, channels) = call.target(groups, block.outputs);
    // SAFETY: a unit past the last position ends at once; taps off the image or past the kernel are
    // not read; vectors are whole and aligned, or clamped and stored singly.
    unsafe {
        direct_target::launch_unchecked::<R>(
            call.client,
            call.limits.grid(units.div_ceil(UNITS)),
            CubeDim::new_1d(UNITS as u32),
            call.address(&[&source, &weight])?,
            block.inputs,
            block.outputs,
            source.array(),
            FiltersLaunch::new(
                BufferArg::of(&weight, vector),
                row,
                column,
                deep,
                group,
                channel,
            ),
            target,
            channels,
            window(problem, [strides[0], strides[1], strides[2]]),
            target::SizesLaunch::new(
                problem.input[0],
                vectors,
                groups,
                problem.positions(1).div_ceil(block.pixels),
                depth / stencil.depth(),
                strides[3],
                strides[4],
            ),
            stencil,
            problem.dtype.into(),
        );
    }
    Ok(())
}

/// Launches the weight gradient, in at most `splits` splits.
pub(in crate::conv2d) fn weight_gradient<R: Runtime>(
    call: &Call<R>,
    [input, gradient]: [&View; 2],
    block: Block,
    splits: usize,
) -> Result<(), Error> {
    let problem = call.problem;
    let (groups, [channels, filters]) = Block::groups(problem);
    let (input, strides) = in_vectors(call, input, groups, block.inputs)?;
    let (gradient, gradient_strides) = in_vectors(call, gradient, groups, block.outputs)?;
    let counts = block.counts(problem);
    let teams: usize = counts.iter().product();
    let cubes = teams.div_ceil(TEAMS);
    let side_by_side = teams.div_ceil(cubes);
    let (lanes, runs) = (UNITS / side_by_side, block.runs(problem));
    let share = runs.div_ceil(splits).next_multiple_of(lanes);
    let splits = runs.div_ceil(share);
    let [.., height, width] = problem.weight;
    let shape = [
        splits,
        height,
        width,
        channels,
        groups,
        counts[0] * block.outputs,
    ];
    let mut parts = View::empty(call.client, Layout::row_major(dtype::F32, &shape));
    // SAFETY: surplus teams and lanes read and store nothing; positions and taps off the images
    // are not read, and taps past the kernel not stored; vectors are whole and aligned.
    unsafe {
        direct_weights::launch_unchecked::<R>(
            call.client,
            call.limits.grid(splits * cubes),
            CubeDim::new_1d(UNITS as u32),
            call.address(&[&input, &gradient, &parts])?,
            block.inputs,
            block.outputs,
            input.array(),
            gradient.array(),
            BufferArg::of(&parts, block.outputs),
            window(problem, [strides[0], strides[1], strides[2]]),
            weights::SizesLaunch::new(
                teams,
                side_by_side,
                side_by_side,
                lanes,
                cubes,
                counts[0],
                counts[1],
                counts[2],
                counts[3],
                runs,
                share,
                problem.positions(1).div_ceil(block.pixels),
                strides[3],
                strides[4],
                gradient_strides.into_iter().collect(),
                parts.layout.strides[..5].iter().copied().collect(),
            ),
            Stencil::new(problem, call.limits, block),
            problem.dtype.into(),
        );
    }
    parts.layout.shape[5] = filters;
    finish(call, &parts.permuted(&[0, 4, 5, 3, 1, 2]))
}

/// Images with their channels in vectors, and the strides of `[images, height, width, groups,
/// channels]` in those.
fn in_vectors<R: Runtime>(
    call: &Call<R>,
    images: &View,
    groups: usize,
    vector: usize,
) -> Result<(View, [usize; 5]), Error> {
    let view = call.in_vectors(call.images(images, groups), vector, |_| true)?;
    let mut strides = [0, 1, 2, 3, 4].map(|axis| view.layout.strides[axis] / vector);
    if vector > 1 {
        strides[4] = 1;
    }
    Ok((view, strides))
}

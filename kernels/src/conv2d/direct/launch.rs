use super::{
    Block, UNITS,
    filters::FiltersLaunch,
    stretch::Stencil,
    target::{self, direct_target},
    teams::Division,
    weights::{self, direct_weights},
};
use crate::{
    Error, Layout, View,
    compat::*,
    conv2d::{finish::finish, launch::Convolution, window::window},
    dtype,
    layout::BufferArg,
};

/// Launches the output or the input gradient.
pub(crate) fn target<R: Runtime>(
    call: &Convolution<R>,
    [source, weight]: [&View; 2],
    block: Block,
    [teams, splits]: [usize; 2],
) -> Result<(), Error> {
    let (problem, stencil) = (call.problem, Stencil::new(call.problem, call.limits, block));
    let (groups, [depth, channels]) = Block::groups(problem);
    let (source, strides) = in_vectors(call, source, groups, block.inputs)?;
    let weight = problem.grouped(weight).permuted(match stencil.depthwise {
        true => &[2, 3, 4, 1, 0],
        false => &[2, 3, 4, 0, 1],
    });
    let staged = teams <= block.staged_teams(problem);
    let vector = if staged { 1 } else { block.outputs };
    let weight = call.in_vectors(weight, vector, |_| true)?;
    let division = Division::new(problem, block, teams, splits);
    let (epilogue, outputs) = call.stores(groups, false).arguments::<R>(block.outputs);
    // SAFETY: surplus teams and lanes take no patch; taps off the image or past the kernel are not
    // read; staged weights fit; vectors are whole and aligned, or clamped and stored singly.
    unsafe {
        direct_target::launch_unchecked(
            call.client,
            call.limits.grid(division.cubes()),
            CubeDim::new_1d(UNITS as u32),
            call.address(&[&source, &weight])?,
            block.inputs,
            block.outputs,
            source.array::<R>(),
            FiltersLaunch::new(
                BufferArg::of(&weight, vector),
                weight.layout.strides.iter().copied().collect(),
                problem.weight[2],
                problem.weight[3],
                depth,
                channels.div_ceil(block.outputs),
                channels,
                staged,
            ),
            epilogue,
            outputs,
            window::<R>(problem, [strides[0], strides[1], strides[2]], false),
            division.teams::<R>(),
            target::SizesLaunch::new(depth / stencil.depth(), strides[3], strides[4]),
            stencil,
            problem.dtype.into(),
        );
    }
    Ok(())
}

/// Launches the weight gradient.
pub(crate) fn weight_gradient<R: Runtime>(
    call: &Convolution<R>,
    [input, gradient]: [&View; 2],
    block: Block,
    [teams, splits]: [usize; 2],
) -> Result<(), Error> {
    let problem = call.problem;
    let (groups, [channels, filters]) = Block::groups(problem);
    let (input, strides) = in_vectors(call, input, groups, block.inputs)?;
    let (gradient, gradient_strides) = in_vectors(call, gradient, groups, block.outputs)?;
    let (counts, [.., height, width]) = (block.counts(problem), problem.weight);
    let division = Division::new(problem, block, teams, splits);
    let (splits, padded) = (division.splits(), counts[0] * block.outputs);
    let finished = splits == 1;
    let mut parts = if finished {
        let grouped = call.result.split(0, groups).split(0, 1);
        grouped.permuted(&[0, 4, 5, 3, 1, 2])
    } else {
        let shape = [splits, height, width, channels, groups, padded];
        View::empty(call.client, Layout::row_major(dtype::F32, &shape))
    };
    // SAFETY: surplus teams and lanes read and store nothing; positions and taps off the images
    // are not read, and taps past the kernel not stored; vectors are whole and aligned.
    unsafe {
        direct_weights::launch_unchecked(
            call.client,
            call.limits.grid(division.cubes()),
            CubeDim::new_1d(UNITS as u32),
            call.address(&[&input, &gradient, &parts])?,
            block.inputs,
            block.outputs,
            input.array::<R>(),
            gradient.array::<R>(),
            BufferArg::of(&parts, if finished { 1 } else { block.outputs }),
            window::<R>(problem, [strides[0], strides[1], strides[2]], false),
            division.teams::<R>(),
            weights::SizesLaunch::new(
                counts[0],
                counts[1],
                counts[2],
                counts[3],
                filters,
                strides[3],
                strides[4],
                gradient_strides.into_iter().collect(),
                parts.layout.strides.iter().copied().collect(),
                finished,
            ),
            Stencil::new(problem, call.limits, block),
            problem.dtype.into(),
        );
    }
    if finished {
        return Ok(());
    }
    parts.layout.shape[5] = filters;
    finish(call, &parts.permuted(&[0, 4, 5, 1, 2, 3]))
}

/// Images with their channels in vectors, and the strides of `[images, height, width, groups,
/// channels]` in those.
fn in_vectors<R: Runtime>(
    call: &Convolution<R>,
    images: &View,
    groups: usize,
    vector: usize,
) -> Result<(View, [usize; 5]), Error> {
    let view = call.images(images, groups, vector, |_| true)?;
    let mut strides = [0, 1, 2, 3, 4].map(|axis| view.layout.strides[axis] / vector);
    if vector > 1 {
        strides[4] = 1;
    }
    Ok((view, strides))
}

//! The output and the input gradient, which both slide weights over a source to make a target.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use burn_jet_kernels::{
    Layout,
    conv2d::{Pass, Problem},
    dtype::F32,
};

use super::{
    Unfolded,
    depthwise::Taps,
    window::{Position, Walk, Window},
};
use crate::{
    Result, Tensor,
    map::{arranged, row_major},
    matmul::{Matrix, Product},
    memory::Buffer,
    pool::CHANNELS_LAST,
    threads,
};

/// The positions of a depthwise layer that a thread takes at a time.
const STRETCH: usize = 64;

pub(super) fn slide(
    problem: &Problem,
    source: &Tensor,
    weight: &Tensor,
    bias: Option<&Tensor>,
) -> Result<Tensor> {
    let (pass, options, shape) = (problem.pass(), problem.options(), problem.result());
    let target = Tensor::empty(Layout::ordered(F32, &shape, &CHANNELS_LAST))?;
    assert!(bias.is_none_or(|bias| bias.shape() == &shape[1..2]));
    // SAFETY: it is compact, and so long.
    let bias = bias.map(|bias| unsafe { from_raw_parts(bias.at::<f32>(0), shape[1]) });
    let &[filters, channels, height, width] = weight.shape() else {
        unreachable!("weights have four axes");
    };
    // The group, the taps down and across, the source's channel, and the target's.
    let weight = weight.reshaped(&[
        options.groups,
        filters / options.groups,
        channels,
        height,
        width,
    ]);
    let weight = match pass {
        Pass::Output => weight.permuted(&[0, 3, 4, 2, 1]),
        _ => weight.permuted(&[0, 3, 4, 1, 2]),
    };
    let [down, across] = [0, 1].map(|axis| {
        Walk::all(
            pass,
            options,
            axis,
            shape[2 + axis],
            weight.shape()[1 + axis],
        )
    });
    for walks in down
        .iter()
        .flat_map(|&down| across.iter().map(move |&across| [down, across]))
    {
        let phase = Phase {
            window: Window { source, walks },
            target: &target,
            bias,
        };
        match phase.weights(&weight) {
            None => phase.direct(&[]),
            Some(weights) if problem.is_depthwise() => {
                let weights = arranged(&weights, F32, &[1, 2, 3, 4, 0])?;
                // SAFETY: it is compact.
                phase.direct(unsafe { from_raw_parts(weights.at(0), weights.layout().elements()) })
            }
            Some(weights) => phase.by_products(&row_major(&weights, F32)?),
        }?;
    }
    Ok(target)
}

struct Phase<'a> {
    window: Window<'a>,
    target: &'a Tensor,
    bias: Option<&'a [f32]>,
}

impl Phase<'_> {
    /// The weights of this phase's taps, if it has any.
    fn weights(&self, all: &Tensor) -> Option<Tensor> {
        let (
            Layout {
                mut shape,
                mut strides,
                ..
            },
            mut first,
        ) = (all.layout().clone(), 0);
        for (axis, Walk { taps, .. }) in (1..).zip(self.window.walks) {
            first += taps.first * strides[axis] as isize;
            (shape[axis], strides[axis]) =
                (taps.len, (strides[axis] as isize * taps.step) as usize);
        }
        (self.window.taps() > 0).then(|| all.view(first, &shape, &strides))
    }

    /// The channels of the target at `position`.
    ///
    /// # Safety
    /// Nothing else uses them.
    #[inline(always)]
    #[allow(
        clippy::mut_from_ref,
        reason = "threads write to different pixels of one tensor"
    )]
    unsafe fn pixel(&self, position: Position) -> &mut [f32] {
        let first = self.target.at(self.window.offset_in(self.target, position));
        // SAFETY: the caller's, and a phase's positions lie within the target.
        unsafe { from_raw_parts_mut(first, self.target.shape()[1]) }
    }

    /// With `weights` for each channel, one tap after another.
    fn direct(&self, weights: &[f32]) -> Result<()> {
        let (window, channels) = (&self.window, self.target.shape()[1]);
        let zeros = vec![0.0; channels];
        let bias = self.bias.unwrap_or(&zeros);
        let cost = STRETCH * channels.max(16) * (1 + window.taps() / 2);
        threads::share(window.len().div_ceil(STRETCH), cost, |claims| {
            let mut taps = Taps::new(window);
            vectorised!(for stretch in claims {
                for position in
                    window.positions(stretch * STRETCH..window.len().min((stretch + 1) * STRETCH))
                {
                    // SAFETY: each position has one thread.
                    let sums = unsafe { self.pixel(position) };
                    taps.weigh(position, weights, bias, sums);
                }
            });
            Ok(())
        })
    }

    /// With a compact matrix of `weights` for each group.
    fn by_products(&self, weights: &Tensor) -> Result<()> {
        let &[groups, .., channels, columns] = weights.shape() else {
            unreachable!("they have five axes");
        };
        let (window, pitch) = (&self.window, groups * columns);
        let (rows, depth) = (Unfolded::rows(window, channels), window.taps() * channels);
        let whole = Product {
            rows,
            columns,
            depth,
            adds: false,
        };
        let is_spaced = window.walks.iter().any(|walk| walk.targets.step > 1);
        let pieces = window.len().div_ceil(rows);
        threads::share(pieces, groups * whole.cost(), |claims| {
            let mut unfolded = Unfolded::new(window, channels)?;
            let staging = Buffer::new(usize::from(is_spaced) * rows * pitch * size_of::<f32>())?;
            for piece in claims {
                let positions = piece * rows..window.len().min((piece + 1) * rows);
                let product = Product {
                    rows: positions.len(),
                    ..whole
                };
                let results: *mut f32 = match is_spaced {
                    true => staging.start(),
                    false => self.target.at((positions.start * pitch) as isize),
                };
                // SAFETY: the matrices have these sizes, and each position has one thread.
                unsafe {
                    for group in 0..groups {
                        let own = Matrix::of_rows(
                            weights.at((group * depth * columns) as isize),
                            columns,
                        );
                        let result = Matrix::of_rows(results.add(group * columns), pitch);
                        product.run(
                            unfolded.matrix(positions.clone(), group),
                            own,
                            result,
                            pieces,
                        )?;
                    }
                    let results = from_raw_parts_mut(results, positions.len() * pitch);
                    if let Some(bias) = self.bias {
                        vectorised!(for sums in results.chunks_exact_mut(pitch) {
                            sums.iter_mut()
                                .zip(bias)
                                .for_each(|(sum, bias)| *sum += bias);
                        });
                    }
                    if is_spaced {
                        for (position, sums) in
                            window.positions(positions).zip(results.chunks(pitch))
                        {
                            self.pixel(position).copy_from_slice(sums);
                        }
                    }
                }
            }
            Ok(())
        })
    }
}

//! The weight gradient. Its positions are cut into splits, whose sums a reduction then adds.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use burn_jet_kernels::{
    Layout, conv2d::Problem, dtype::F32, reduce::Reduction, transform::Expression,
};

use super::{
    Unfolded,
    depthwise::Taps,
    window::{Walk, Window},
};
use crate::{
    Result, Source, Tensor,
    matmul::{Matrix, Product},
    reduce, threads,
};

/// The most splits. Their sums also take no more memory than the two operands.
const MOST_SPLITS: usize = 32;

/// The gradient in the weights, in some layout, from compact and channels-last operands.
pub(super) fn gradient(problem: &Problem, source: &Tensor, gradient: &Tensor) -> Result<Tensor> {
    let (options, shape @ [filters, channels, height, width]) =
        (problem.options(), problem.result());
    let walk = |axis: usize| {
        Walk::all(
            problem.pass(),
            options,
            axis,
            gradient.shape()[2 + axis],
            shape[2 + axis],
        )[0]
    };
    let window = Window {
        source,
        walks: [walk(0), walk(1)],
    };
    let (rows, depth) = (Unfolded::rows(&window, channels), window.taps() * channels);
    let (pieces, len) = (window.len().div_ceil(rows), depth * filters);
    let room = (source.layout().elements() + gradient.layout().elements()) / len;
    let splits = pieces.min(room.clamp(1, MOST_SPLITS));
    let sums = Tensor::zeros(Layout::row_major(
        F32,
        &[splits, height, width, channels, filters],
    ))?;

    let columns = filters / options.groups;
    let whole = Product {
        rows: depth,
        columns,
        depth: rows,
        adds: true,
    };
    threads::share(
        splits,
        pieces / splits * options.groups * whole.cost(),
        |claims| {
            let mut unfolded = Unfolded::new(&window, channels)?;
            for split in claims {
                let own = sums.at::<f32>((split * len) as isize);
                for piece in split * pieces / splits..(split + 1) * pieces / splits {
                    let positions = piece * rows..window.len().min((piece + 1) * rows);
                    let terms = gradient.at::<f32>((positions.start * filters) as isize);
                    // SAFETY: the matrices have these sizes, and each split has one thread.
                    unsafe {
                        if problem.is_depthwise() {
                            let terms = from_raw_parts(terms, positions.len() * filters);
                            depthwise(
                                &window,
                                positions.start,
                                terms,
                                from_raw_parts_mut(own, len),
                            );
                            continue;
                        }
                        let product = Product {
                            depth: positions.len(),
                            ..whole
                        };
                        for group in 0..options.groups {
                            let [terms, own] = [terms, own]
                                .map(|first| Matrix::of_rows(first.add(group * columns), filters));
                            product.run(
                                unfolded.matrix(positions.clone(), group).transposed(),
                                terms,
                                own,
                                splits,
                            )?;
                        }
                    }
                }
            }
            Ok(())
        },
    )?;
    let sums = match splits {
        1 => sums,
        _ => reduce(
            Source::plain(sums),
            &[0],
            Reduction::Sum,
            &Expression::identity(),
            F32,
        )?,
    };
    Ok(sums
        .reshaped(&[height, width, channels, filters])
        .permuted(&[3, 2, 0, 1]))
}

/// Adds the products of the positions from `first` on, whose gradients are `terms`, to each tap's `sums`.
fn depthwise(window: &Window, first: usize, terms: &[f32], sums: &mut [f32]) {
    let channels = window.source.shape()[1];
    let positions = window.positions(first..first + terms.len() / channels);
    // Summed on their own first, few terms follow one another.
    let mut own = vec![0.0; sums.len()];
    let mut taps = Taps::new(window);
    vectorised!(
        for (position, terms) in positions.zip(terms.chunks(channels)) {
            taps.add_products(position, terms, &mut own);
        }
    );
    sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
}

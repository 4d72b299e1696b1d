//! Rotary encoding: turns each pair of neighbours along the last axis. A unit owns a vector of pairs.
//!
//! The *factors* are `[places, width, 2]`. A pair `(a, b)` becomes `(a f₀ - b f₁, b f₂ + a f₃)`, given the four
//! factors of its two elements.

use std::cmp::Reverse;

use cubecl::ir::ElemType;

use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    layout::{Axis, Buffer, BufferArg, Indexer, flat_grid, flat_position, indexer, merge},
    map,
};

const INPUT: usize = 0;
const FACTORS: usize = 1;

#[cube(launch_unchecked, address_type = "dynamic")]
fn rotary_kernel<N: Size>(
    input: &Buffer,
    factors: &Buffer,
    output: &mut Buffer,
    axes: &Indexer,
    vectors: usize,
    #[comptime] backwards: bool,
) {
    let (position, len) = (flat_position(), N::value());
    if position < vectors {
        let pairs = input.read::<f32, N>(axes.offset(position, INPUT));
        let first = axes.offset(position, FACTORS);
        let mut halves = Sequence::<Vector<f32, N>>::new();
        halves.push(factors.read::<f32, N>(first));
        halves.push(factors.read::<f32, N>(first + len));
        let mut turned = Vector::<f32, N>::empty();
        #[unroll]
        for pair in 0..comptime!(len / 2) {
            let mut own = Sequence::<f32>::new();
            #[unroll]
            for k in 0..4usize {
                let at = comptime!(4 * pair + k);
                own.push(
                    halves
                        .index(comptime!(at / len))
                        .extract(comptime!(at % len)),
                );
            }
            let (a, b) = (pairs.extract(2 * pair), pairs.extract(2 * pair + 1));
            let (of_b, of_a) = if backwards {
                (*own.index(3usize), -*own.index(1usize))
            } else {
                (-*own.index(1usize), *own.index(3usize))
            };
            turned.insert(2 * pair, fma(a, *own.index(0usize), b * of_b));
            turned.insert(2 * pair + 1, fma(b, *own.index(2usize), a * of_a));
        }
        output.write::<f32, N>(position * len, turned);
    }
}

/// Turns `input`, whose last two axes are the places and the width. With `backwards` it applies the transposed
/// turn, which gives the gradient. The result has the type `stored`, and its axes lie in the input's order.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    [input, factors]: [View; 2],
    stored: ElemType,
    backwards: bool,
) -> Result<View, Error> {
    let (shape, rank) = (input.layout.shape.clone(), input.layout.shape.len());
    let dtypes = [input.layout.dtype, factors.layout.dtype, stored];
    ensure!(
        matches!(shape[..], [.., places, width] if width % 2 == 0 && factors.layout.shape == [places, width, 2])
            && !shape.contains(&0)
            && dtypes.iter().all(|&own| dtype::widened(own) == dtype::F32),
        Problem,
        "{:?} cannot be turned by {:?}",
        input.layout,
        factors.layout
    );
    View::check_all(&[&input, &factors])?;
    let in_rows = |view: View, suits: fn(&Layout) -> bool| {
        let rows = Layout::row_major(view.layout.dtype, &view.layout.shape);
        match suits(&view.layout) {
            true => Ok(view),
            false => map::copy(client, limits, view, rows).map(|(copy, _)| copy),
        }
    };
    let input = in_rows(input, |layout| layout.has_vectors(2))?;
    let factors = in_rows(factors, Layout::is_row_major)?;
    let widest = dtypes
        .map(|own| limits.widest_vector(own))
        .into_iter()
        .min();
    let mut sizes = limits.vectors(widest.unwrap_or(2));
    let vector = sizes.find(|&size| size > 1 && input.layout.has_vectors(size));
    let (vector, width) = (vector.unwrap_or(2), shape[rank - 1]);

    let mut order = Vec::from_iter(0..rank);
    order[..rank - 1].sort_by_key(|&axis| Reverse(input.layout.strides[axis]));
    let axes = order.iter().rev().map(|&axis| {
        let (step, of_factors) = match rank - axis {
            1 => (vector, 2),
            2 => (1, 2 * width),
            _ => (1, 0),
        };
        Axis {
            len: shape[axis] / step,
            strides: vec![input.layout.strides[axis] * step, of_factors * step],
        }
    });
    let output = View::empty(client, Layout::ordered(stored, &shape, &order));
    let largest = [&input, &factors, &output].map(|view| view.layout.extent());
    let vectors = output.layout.elements() / vector;
    let (grid, units) = flat_grid(limits, vectors);
    // SAFETY: surplus units end; the others keep within the checked shapes, in whole and aligned vectors.
    unsafe {
        rotary_kernel::launch_unchecked(
            client,
            grid,
            units,
            limits.address_type(largest.into_iter().max().unwrap_or(0))?,
            vector,
            BufferArg::of(&input, vector),
            BufferArg::of(&factors, vector),
            BufferArg::of(&output, vector),
            indexer::<R>(&merge(axes, 2)),
            vectors,
            backwards,
        );
    }
    Ok(output)
}

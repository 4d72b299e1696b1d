use cubecl::ir::ElemType;

use super::kernel::{PassLaunch, WAYS, merge_kernel};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    layout::{Axis, BufferArg, flat_grid, indexer, merge},
};

/// A sort.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Problem {
    pub axis: usize,
    pub descending: bool,
    /// How many of each row's first elements the results have.
    pub keep: usize,
    /// The type of the positions.
    pub positions: ElemType,
}

/// The sorted elements of `input`, and the position that each had, both row-major.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    input: &View,
) -> Result<[View; 2], Error> {
    let (&Problem { axis, keep, .. }, Layout { dtype, shape, .. }) = (problem, &input.layout);
    View::check_all(&[input])?;
    ensure!(
        axis < shape.len() && (1..=shape[axis]).contains(&keep) && !shape.contains(&0),
        Problem,
        "shape {shape:?} has no first {keep} elements along axis {axis}"
    );
    let (len, rows) = (shape[axis], input.layout.elements() / shape[axis]);
    let (mut values, mut order, mut span) = (input.clone(), None, 1);
    loop {
        let (runs, width) = (len.div_ceil(span), span.min(keep));
        let (is_last, merged_width) = (runs <= WAYS, (span * WAYS).min(keep));
        let mut merged = shape.clone();
        merged[axis] = (runs.div_ceil(WAYS) * merged_width).min(len);
        let innermost = if is_last { shape.len() - 1 } else { axis };
        let [merged_values, merged_order] = [*dtype, problem.positions]
            .map(|dtype| View::empty(client, Layout::with_innermost(dtype, &merged, innermost)));

        let strides = |axis: usize| [&values, &merged_values].map(|x| x.layout.strides[axis]);
        let others = (0..shape.len()).rev().filter(|&other| other != axis);
        let others = others.filter(|&other| shape[other] > 1).map(|other| Axis {
            len: shape[other],
            strides: strides(other).to_vec(),
        });
        let units = rows * runs * width;
        let (grid, cube) = flat_grid(limits, units);
        // SAFETY: a run is read up to what it holds, and a rank is below what its merged run keeps.
        unsafe {
            merge_kernel::launch_unchecked(
                client,
                grid,
                cube,
                limits.address_type(values.layout.extent().max(units))?,
                BufferArg::of(&values, 1),
                order.iter().map(|order| BufferArg::of(order, 1)).collect(),
                BufferArg::of(&merged_values, 1),
                BufferArg::of(&merged_order, 1),
                PassLaunch::new(
                    indexer::<R>(&merge(others, 2)),
                    strides(axis)[0],
                    strides(axis)[1],
                    len,
                    runs,
                    span,
                    width,
                    1 << width.ilog2(),
                    merged_width,
                    units,
                ),
                problem.descending,
                dtype::widened(*dtype).into(),
            );
        }
        if is_last {
            return Ok([merged_values, merged_order]);
        }
        (values, order, span) = (merged_values, Some(merged_order), span * WAYS);
    }
}

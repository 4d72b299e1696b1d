//! Expressions that depend on totals of their own row: softmax, cross-entropy and their kin.
//!
//! Rows along the innermost axis are read once, if a tile holds them. Any others take a reduction for
//! each total.

use burn_jet_kernels::{Layout, dtype::I64};
use cubecl::ir::ElemType;

use crate::{
    Result, Source, Tensor,
    evaluate::Totals,
    fold::Fold,
    map::{Reading, arranged, row_major},
    space::LONGEST_ROW,
};

/// The elements of `source`, whose rows span `axes`, and each total of those in the type of `totals`.
///
/// If `is_picked`, the result has only the element that the expression picks of each row, or NaN. An
/// expression that picks none must end in its totals.
pub fn rows(
    mut source: Source,
    axes: &[usize],
    is_picked: bool,
    totals: Option<ElemType>,
) -> Result<Vec<Tensor>> {
    let (order, shape, dtype) = (source.order(), source.shape.clone(), source.dtype);
    let axis = axes[0];
    let picks = match source.expression.picks() {
        Some(picks) => {
            source.tensors.push(row_major(&source.tensors[picks], I64)?);
            Some((source.tensors.len() - 1, axis))
        }
        None => None,
    };
    let mut per_row = shape.clone();
    axes.iter().for_each(|&axis| per_row[axis] = 1);
    let e = &mut source.expression;
    let asked = totals.map_or(0, |_| e.totals());
    let mut wanted = match is_picked {
        false => vec![(e.result(), Layout::ordered(dtype, &shape, &order))],
        true if picks.is_none() => vec![(e.result(), Layout::ordered(dtype, &per_row, &order))],
        true => {
            let (all, hit) = (e.result(), e.hit());
            let [zero, nan] = [0.0, f32::NAN].map(|value| e.constant(value));
            let alone = e.select(hit, all, zero);
            let [picked, hits] = [alone, hit].map(|terms| e.row_sum(terms));
            vec![(
                e.select(hits, picked, nan),
                Layout::ordered(dtype, &per_row, &order),
            )]
        }
    };
    let total_layout = Layout::ordered(totals.unwrap_or(dtype), &per_row, &order);
    let mut reading = Reading {
        source,
        totals: Totals::InTile,
        picks,
    };

    let innermost = order.iter().rfind(|&&axis| shape[axis] > 1);
    if axes.len() == 1 && innermost == Some(&axis) && shape[axis] <= LONGEST_ROW {
        let total = |total| (reading.source.expression.total(total), total_layout.clone());
        wanted.extend((0..asked).map(total));
        return reading.store(wanted, &order, Some(axis));
    }

    let first = reading.source.tensors.len();
    reading.totals = Totals::From(first);
    for total in 0..reading.source.expression.totals() {
        let (fold, terms) = Fold::of_total(&reading.source.expression, total);
        let tensor = reading.totals(&[terms], fold, axes)?;
        reading.source.tensors.extend(tensor);
    }
    if is_picked {
        // What is left reads the totals alone.
        let source = &mut reading.source;
        source.tensors.drain(..first);
        (source.shape, reading.totals, reading.picks) = (per_row, Totals::From(0), None);
    }
    let mut outputs = reading.store(wanted, &order, None)?;
    let tensors = &reading.source.tensors[if is_picked { 0 } else { first }..];
    for total in &tensors[..asked] {
        outputs.push(arranged(total, total_layout.dtype, &order)?);
    }
    Ok(outputs)
}

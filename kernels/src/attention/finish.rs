//! Merges the splits of the keys in their order. A unit owns two neighbours of the output.

use super::{
    forward::{factor, shift},
    multiply::pair_of,
    scores::Places,
    stages::Matrix,
};
use crate::{
    compat::*,
    layout::{Buffer, Divisor, flat_position},
    transform::quick_exp,
};

#[derive(CubeType, CubeLaunch)]
pub(super) struct Sizes {
    /// In a row.
    pairs: Divisor,
    queries: Divisor,
    heads: Divisor,
    /// Of all matrices.
    rows: usize,
    splits: usize,
    negative_infinity: f32,
    unseeing: f32,
}

/// The `parts` and their totals are compact, with the splits outermost.
#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn attention_finish(
    parts: &Buffer,
    part_totals: &Buffer,
    output: &mut Buffer,
    totals: &mut Buffer,
    places: &Places,
    sizes: &Sizes,
) {
    let (row, pair) = sizes.pairs.div_mod(flat_position());
    if row < sizes.rows {
        let mut most = sizes.negative_infinity;
        for split in 0..sizes.splits {
            let own = part_totals.read::<f32, Const<2>>((split * sizes.rows + row) * 2);
            most = max(most, own.extract(0usize));
        }
        let shift = shift(most, sizes.negative_infinity);
        let mut sums = pair_of(0.0, 0.0);
        let mut total = f32::new(0.0);
        for split in 0..sizes.splits {
            let at = split * sizes.rows + row;
            let own = part_totals.read::<f32, Const<2>>(at * 2);
            let weight = quick_exp::<f32, Const<2>>(Vector::new(own.extract(0usize) - shift));
            sums += parts.read::<f32, Const<2>>((at * sizes.pairs.len() + pair) * 2) * weight;
            total += own.extract(1usize) * weight.extract(0usize);
        }
        let (number, query) = sizes.queries.div_mod(row);
        let (batch, head) = sizes.heads.div_mod(number);
        let at = places.start(&Matrix { batch, head }, query) + pair * 2;
        output.write::<f32, Const<2>>(at, sums * Vector::new(factor(total, sizes.unseeing)));
        if pair == 0 {
            totals.write::<f32, Const<2>>(row * 2, pair_of(most, total));
        }
    }
}

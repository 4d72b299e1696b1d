//! A group's two kinds of product, and the way of their sums to memory. Each call starts one run of `wgmma`.

use crate::{
    attention::{
        multiply::{Pair, Pairs},
        plan::Config,
        scores::Places,
    },
    compat::*,
    cuda::hopper::{
        Wgmma, pack_halves, pin, wgmma, wgmma_anew, wgmma_commit, wgmma_fence, wgmma_from_registers,
    },
    gemm::mainloop::wgmma::LINE,
    layout::Buffer,
};

/// The depth of one instruction.
const STEP: usize = 16;

impl Config {
    fn instruction(&self, columns: usize, across: bool) -> Wgmma {
        Wgmma {
            columns,
            dtype: self.dtype,
            across: [false, across],
        }
    }
}

/// What takes an operand's address over 16 to the descriptor of a `step` along its lines.
fn along(lines: usize, step: usize) -> u32 {
    let steps = LINE / 2 / STEP;
    ((1 << 16) | ((step / steps * lines * LINE + step % steps * 2 * STEP) / 16)) as u32
}

/// The same for a step across them.
fn across(lines: usize, step: usize) -> u32 {
    (((lines * LINE / 16) << 16) | (step * STEP * LINE / 16)) as u32
}

/// Starts the products of the group's `rows` and a tile's `lines`.
#[cube]
pub(super) fn start_products(
    products: &mut Array<f32>,
    rows: u32,
    lines: u32,
    #[comptime] config: Config,
) {
    let (tile, rows, lines) = (comptime!(config.tile), rows / 16, lines / 16);
    let shape = comptime!(config.instruction(tile.columns, false));
    wgmma_fence();
    #[unroll]
    for step in 0..comptime!(config.depths[0] / STEP) {
        let left = rows + comptime!(along(tile.rows(), step));
        let right = lines + comptime!(along(tile.columns, step));
        if comptime!(step == 0) {
            wgmma_anew(products, left, right, shape);
        } else {
            wgmma(products, left, right, 1u32, shape);
        }
    }
    wgmma_commit();
}

/// Starts to add a tile's `lines` to the `sums`, each times its one of the [rounded](round) `weights`.
#[cube]
pub(super) fn start_weighted(
    sums: &mut Array<f32>,
    weights: &Array<u32>,
    lines: u32,
    #[comptime] config: Config,
) {
    let (columns, lines) = (comptime!(config.tile.columns), lines / 16);
    let shape = comptime!(config.instruction(config.depths[0], true));
    pin(sums, comptime!(config.depths[0] / 2));
    wgmma_fence();
    #[unroll]
    for step in 0..comptime!(columns / STEP) {
        let right = lines + comptime!(across(columns, step));
        wgmma_from_registers(sums, weights, right, 1u32, comptime!(4 * step), shape);
    }
    wgmma_commit();
}

#[cube]
pub(super) fn rounded(pair: Pair, #[comptime] config: Config) -> u32 {
    let mut word = 0u32;
    pack_halves(
        &mut word,
        pair.extract(0usize),
        pair.extract(1usize),
        config.dtype,
    );
    word
}

/// Rounds `pairs` to 16 bits, in the order in which `wgmma` takes them.
#[cube]
pub(super) fn round(words: &mut Array<u32>, pairs: &Pairs, #[comptime] config: Config) {
    #[unroll]
    for at in 0..comptime!(2 * pairs.len) {
        words[at] = rounded(pairs.get(comptime!(at % 2), comptime!(at / 2)), config);
    }
}

#[cube]
pub(super) fn clear(sums: &mut Array<f32>, #[comptime] config: Config) {
    #[unroll]
    for at in 0..comptime!(config.depths[0] / 2) {
        sums[at] = 0.0;
    }
}

/// Stores one of a lane's rows of `sums` times a `factor`, if it is `real`. The lanes of a quad first exchange their
/// pairs, so that each stores 16 bytes of a `result` in words.
#[cube]
#[allow(clippy::too_many_arguments)]
pub(super) fn store(
    result: &mut Buffer,
    places: &Places,
    start: usize,
    real: bool,
    sums: &Pairs,
    factor: f32,
    #[comptime] row: usize,
    #[comptime] config: Config,
) {
    #[unroll]
    for block in 0..comptime!(sums.len / 4) {
        let mut four = Vector::<u32, Const<4>>::empty();
        #[unroll]
        for k in 0..4usize {
            let pair = sums.get(row, comptime!(4 * block + k));
            four.insert(k, rounded(pair * Vector::new(factor), config));
        }
        #[unroll]
        for turn in 0..4usize {
            let (distance, near) = (comptime!(1 + turn / 2), comptime!([0usize, 2, 0, 1][turn]));
            let (far, is_upper) = (
                comptime!(near + distance),
                UNIT_POS & comptime!(distance as u32) != 0,
            );
            let (first, second) = (four.extract(near), four.extract(far));
            let other =
                plane_shuffle_xor(select(is_upper, first, second), comptime!(distance as u32));
            four.insert(near, select(is_upper, other, first));
            four.insert(far, select(is_upper, second, other));
        }
        let column = UNIT_POS as usize % 4 * 8 + comptime!(32 * block);
        if real && column < places.len {
            result.write::<u32, Const<4>>((start + column) / 2, four);
        }
    }
}

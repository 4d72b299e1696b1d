//! Softmax of rows that fit the registers of one cube.
//!
//! A team owns a row (or, along columns, a vector of rows), and its lanes take vectors in turn. It
//! reads the row once, combines a maximum and then a sum, and writes the row once.

use cubecl::prelude::*;

use super::Form;
use crate::{
    Direction,
    collective::{Operator, Partial, Team},
    layout::Buffer,
    transform::Reader,
};

/// Where each row's maximum and sum go.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Statistics {
    max: Buffer,
    sum: Buffer,
}

/// What is fixed when the kernel is compiled.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    pub form: Form,
    pub direction: Direction,
    pub held: usize,
    /// The output's place among the tensors that the reader indexes.
    pub output: usize,
}

#[cube(launch_unchecked, address_type = "dynamic")]
pub(super) fn softmax_kernel<N: Size>(
    reader: &Reader,
    output: &mut Buffer,
    statistics: &mut ComptimeOption<Statistics>,
    team: &Team,
    teams: usize,
    loads: usize,
    minus_infinity: f32,
    #[comptime] variant: Variant,
) {
    let size = N::value();
    let along_rows = comptime!(variant.direction == Direction::Rows);
    let spacing = comptime!(if along_rows { size } else { 1 });
    // A team past the end repeats the last one's work, to take part in the cube's barriers.
    let stores = team.number(CUBE_POS) < teams;
    let row = min(team.number(CUBE_POS), teams - 1) * comptime!(size / spacing);
    let origins = reader.origins(row);
    let (lane, lanes) = (team.lane(), team.lanes());

    // A load past the end repeats the last one, so that no branch parts the loads.
    let mut fetched = Sequence::<Sequence<Vector<f32, N>>>::new();
    #[unroll]
    for turn in 0..variant.held {
        let load = min(lane + turn * lanes, loads - 1);
        fetched.push(reader.fetch::<f32, N>(&origins, load * spacing, false));
    }

    let nothing = Vector::<f32, N>::new(minus_infinity);
    let mut held = Array::<Vector<f32, N>>::new(variant.held);
    let mut largest = Partial::<f32, N>::new(nothing, Vector::new(0), Operator::Max, false);
    #[unroll]
    for turn in 0..variant.held {
        let value = reader.program.evaluate::<f32, N>(fetched.index(turn));
        held[turn] = select(lane + turn * lanes < loads, value, nothing);
        largest.append(held[turn], 0);
    }
    let max = team.total::<f32, N>(&mut largest);

    let mut total = Partial::<f32, N>::new(Vector::new(0.0), Vector::new(0), Operator::Sum, false);
    #[unroll]
    for turn in 0..variant.held {
        let shifted = held[turn] - max;
        let exponential = shifted.exp();
        total.append(exponential, 0);
        held[turn] = match comptime!(variant.form) {
            Form::Softmax => exponential,
            Form::LogSoftmax => shifted,
        };
    }
    let sum = team.total::<f32, N>(&mut total);

    if stores {
        let origin = reader.kept.offset(row, variant.output);
        let scale = Vector::new(1.0) / sum;
        let log = sum.ln();
        #[unroll]
        for turn in 0..variant.held {
            let load = lane + turn * lanes;
            if load < loads {
                let result = match comptime!(variant.form) {
                    Form::Softmax => held[turn] * scale,
                    Form::LogSoftmax => held[turn] - log,
                };
                let offset = origin + reader.reduced.offset(load * spacing, variant.output);
                output.write::<f32, N>(offset, result);
            }
        }
        if lane == 0 {
            store_statistics::<N>(statistics, row, max, sum, along_rows);
        }
    }
}

#[cube]
fn store_statistics<N: Size>(
    statistics: &mut ComptimeOption<Statistics>,
    row: usize,
    max: Vector<f32, N>,
    sum: Vector<f32, N>,
    #[comptime] along_rows: bool,
) {
    #[comptime]
    if let ComptimeOption::Some(statistics) = statistics {
        if along_rows {
            statistics
                .max
                .write::<f32, Const<1>>(row, Vector::new(max[0]));
            statistics
                .sum
                .write::<f32, Const<1>>(row, Vector::new(sum[0]));
        } else {
            statistics.max.write::<f32, N>(row, max);
            statistics.sum.write::<f32, N>(row, sum);
        }
    }
}

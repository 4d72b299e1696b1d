//! Tensors of more than 2^32 elements. Each is a column times a row, so that f64 loops over those
//! give any part of a result, and an index that wraps reads another value.

use burn::{
    prelude::*,
    tensor::{DType, activation::softmax, module::conv2d, ops::ConvOptions, s},
};

use super::{
    compare::Tolerance,
    harness::{Skippable, by_kernels, client, device, limits},
    tensors::{floats, random, read},
};
use crate::{
    Jet,
    reference::{Array, Convolution, bce_with_logits, fold},
};

trials! {
    a_reduction_is_right,
    a_softmax_is_right,
    a_binary_cross_entropy_is_right,
    a_convolution_is_right,
    a_product_is_right,
}

const F16: DType = DType::F16;
const WIDTH: usize = 1024;
/// The rows that lie past 2^32 elements. burn makes the input, and with 64-bit indices cubecl cannot
/// divide by a length that is less than a third above a power of two.
const BEYOND: usize = 3 << 19;
const ROWS: usize = (1 << 32) / WIDTH + BEYOND;
/// The first and the last row, and those on both sides of 2^31 and 2^32 elements.
const SAMPLES: [usize; 6] = [0, (1 << 21) - 1, 1 << 21, (1 << 22) - 1, 1 << 22, ROWS - 1];

/// Each row's factor: a power of two, which the rows past 2^32 elements have for themselves.
fn factor(row: usize) -> f64 {
    match row < ROWS - BEYOND {
        true => [0.25, 0.5, 1.0][row % 3],
        false => 8.0,
    }
}

fn pattern() -> Array {
    random(&[1, WIDTH], 0.125, 1.0, F16, 1)
}

fn row_of_input(row: usize) -> Array {
    pattern().map(|value| value * factor(row))
}

/// Runs `test` on the input, and frees the device's memory for the next.
fn with_input(test: impl FnOnce(Tensor<Jet, 2>)) -> Skippable {
    let bytes = (2 * ROWS * WIDTH) as u64;
    if !limits().wide_addresses || client().properties().memory.max_page_size < bytes {
        return Err("the device has no room for 2^32 elements");
    }
    let factors = Array::new(&[ROWS, 1], (0..ROWS).map(factor));
    let input = floats::<2>(&factors, F16) * floats(&pattern(), F16);
    Jet::sync(&device()).unwrap();
    test(input);
    Jet::memory_cleanup(&device());
    Ok(())
}

fn check_rows(result: Tensor<Jet, 2>, tolerance: Tolerance, of_row: impl Fn(Array) -> Array) {
    for row in SAMPLES {
        let actual = read(result.clone().slice(s![row..row + 1]));
        tolerance.check_case(&actual, &of_row(row_of_input(row)), row);
    }
}

/// The mean over the rows of a function of their factor.
fn mean_over_rows(function: impl Fn(f64) -> f64) -> f64 {
    let share = |of: f64| (0..ROWS).filter(|&row| factor(row) == of).count() as f64 / ROWS as f64;
    [0.25, 0.5, 1.0, 8.0]
        .map(|of| share(of) * function(of))
        .iter()
        .sum()
}

fn a_reduction_is_right() -> Skippable {
    with_input(|x| {
        let means = by_kernels(&["mean"], || x.clone().mean_dim(1));
        check_rows(means, Tolerance::of(F16), |row| {
            row.reduce(&[1], fold::mean)
        });
        let mean = mean_over_rows(|factor| factor);
        let columns = pattern().map(|value| value * mean);
        Tolerance::of(F16).check(&read(x.clone().mean_dim(0)), &columns);
        Tolerance::of(F16).check(&read(x.mean()), &columns.reduce_all(fold::mean));
    })
}

fn a_softmax_is_right() -> Skippable {
    with_input(|x| {
        let result = by_kernels(&["softmax"], || softmax(x, 1));
        check_rows(result, Tolerance::of(F16), |row| row.softmax(1));
    })
}

fn a_binary_cross_entropy_is_right() -> Skippable {
    with_input(|x| {
        let labels = random(&[1, WIDTH], 0.0, 2.0, DType::I32, 2);
        let targets = floats::<2>(&labels, F16).expand([ROWS, WIDTH]);
        let options = burn_jet::ops::BceOptions::default().logits(true);
        let loss = by_kernels(&["bce_with_logits"], || {
            read(burn_jet::ops::bce(x, targets, options))
        });
        let expected = mean_over_rows(|factor| {
            let element = |x, target| bce_with_logits(x * factor, target);
            fold::mean(&pattern().zip(&labels, element).values)
        });
        Tolerance::of(F16).check(&loss, &Array::new(&[1], [expected]));
    })
}

fn a_product_is_right() -> Skippable {
    with_input(|x| {
        for columns in [1, WIDTH] {
            let weight = random(&[WIDTH, columns], -0.1, 0.1, F16, 3);
            let result = x.clone().matmul(floats(&weight, F16));
            check_rows(result, Tolerance::of_sum(F16, WIDTH, 8.0), |row| {
                row.matmul(&weight)
            });
        }
        // The depth is every row.
        let scale = Tensor::<Jet, 2>::full([1, 1], 1.0 / 4096.0, (&device(), F16));
        let sums = read(scale.expand([8, ROWS]).matmul(x));
        let total = mean_over_rows(|factor| factor) * ROWS as f64 / 4096.0;
        let expected = Array::from_fn(&[8, WIDTH], |at| pattern().values[at[1]] * total);
        Tolerance::of(DType::BF16).check(&sums, &expected);
    })
}

/// Each row is a channels-last image of 4×4 pixels.
fn a_convolution_is_right() -> Skippable {
    const CHANNELS: usize = WIDTH / 16;
    with_input(|x| {
        let images = x.reshape([ROWS, 4, 4, CHANNELS]).permute([0, 3, 1, 2]);
        for groups in [1, CHANNELS] {
            let sizes = Convolution {
                padding: [1; 2],
                groups,
                ..Convolution::plain([1, CHANNELS, 4, 4], CHANNELS, 3)
            };
            let weight = random(&sizes.weight(), -0.1, 0.1, F16, 3);
            let options = ConvOptions::new([1; 2], [1; 2], [1; 2], groups);
            let result = by_kernels(&["conv2d"], || {
                conv2d(images.clone(), floats(&weight, F16), None, options.clone())
            });
            let rows = result.permute([0, 2, 3, 1]).reshape([ROWS, WIDTH]);
            check_rows(rows, Tolerance::of_sum(F16, 9 * CHANNELS, 8.0), |row| {
                let image = Array::new(&[1, 4, 4, CHANNELS], row.values).permute(&[0, 3, 1, 2]);
                let output = sizes.apply(&image, &weight, None);
                Array::new(&[1, WIDTH], output.permute(&[0, 2, 3, 1]).values)
            });
        }
    })
}

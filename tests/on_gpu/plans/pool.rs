use burn::tensor::DType;
use burn_jet_kernels::{
    View,
    pool::{self, Filter, Problem, Side, Window},
};

use super::{layout, limit_variants, read, upload};
use crate::{
    reference::{Array, Taps},
    suite::{
        compare::{Tolerance, stored},
        harness::{FLOATS, Skippable, element, launched, limits, property, widen_indices},
    },
};

trials! {
    windows_agree_with_the_reference for FLOATS,
    any_window_agrees_with_the_reference,
    resizing_agrees_with_the_reference for FLOATS,
    any_sizes_agree_with_the_reference,
    long_axes_keep_exact_places,
    wide_indices_agree_too,
}

const RESIZING: [Filter; 5] = [
    Filter::Linear,
    Filter::Cubic,
    Filter::Nearest,
    Filter::Lanczos,
    Filter::Adaptive,
];

/// Random images, channels-last and pitched, or row-major if their channels are odd.
fn images(shape: &[usize], dtype: DType, seed: u64) -> (Array, View) {
    let array = Array::random(shape, -1.0, 1.0, seed).map(|x| stored(x, dtype));
    let order = [[0, 2, 3, 1], [0, 1, 2, 3]][shape[1] % 2];
    let view = upload(&array, dtype, layout(dtype, shape, &order, 8));
    (array, view)
}

/// The gradient of the images, from that of the result and any places of its maxima.
fn gradient(problem: &Problem, views: &[View], dtype: DType) -> Array {
    let mut results = launched(views, |client, views| {
        let (slopes, places) = (views[0].clone(), views.get(1).cloned());
        Ok(pool::gradient(client, &limits(), problem, slopes, places)?.results)
    });
    read(results.remove(0), dtype)
}

fn check_weighted(shape: [usize; 4], dtype: DType, sides: [Side; 2], taps: [Taps; 2]) {
    let (problem, [_, folded]) = (Problem { sides }, limit_variants());
    let (x, view) = images(&shape, dtype, 1);
    let expected = x.resampled(&taps);
    let mut outputs = launched(&[view], |client, mut views| {
        Ok(pool::output(client, &folded, &problem, views.remove(0), None)?.results)
    });
    let output = read(outputs.remove(0), dtype);
    Tolerance::of_sum(dtype, 36, 1.0).check_case(&output, &expected, problem);

    let (slopes, view) = images(&expected.shape, dtype, 2);
    Tolerance::of_sum(
        dtype,
        36 * expected.values.len().div_ceil(x.values.len()),
        1.0,
    )
    .check_case(
        &gradient(&problem, &[view], dtype),
        &slopes.resampled_back(&taps, &shape),
        problem,
    );
}

fn check_windows(shape: [usize; 4], dtype: DType, windows: [Window; 2]) {
    let sides = |filter, windows: [Window; 2]| {
        [0, 1].map(|axis| Side::pooled(filter, shape[2 + axis], windows[axis]).unwrap())
    };
    let taps = |windows: [Window; 2], counts_padding| {
        [0, 1].map(|axis| Taps::pooled(shape[2 + axis], windows[axis], counts_padding))
    };
    let dense = windows.map(|window| Window {
        dilation: 1,
        ..window
    });
    for counts_padding in [false, true] {
        let sides = sides(Filter::Average { counts_padding }, dense);
        check_weighted(shape, dtype, sides, taps(dense, counts_padding));
    }

    let problem = Problem {
        sides: sides(Filter::Max, windows),
    };
    let ((x, view), index) = (images(&shape, dtype, 1), element(DType::I32));
    let [maxima, places] = x.max_pooled(&taps(windows, false));
    let found = launched(&[view], |client, mut views| {
        Ok(pool::output(client, &limits(), &problem, views.remove(0), Some(index))?.results)
    });
    let [ours, our_places] = <[View; 2]>::try_from(found).unwrap();
    let (slopes, view) = images(&maxima.shape, dtype, 2);
    let mut expected = x.map(|_| 0.0);
    let image = |at: usize| at / (maxima.shape[2] * maxima.shape[3]) * shape[2] * shape[3];
    for (at, (place, slope)) in places.values.iter().zip(&slopes.values).enumerate() {
        expected.values[image(at) + *place as usize] += slope;
    }
    let gradient = gradient(&problem, &[view, our_places.clone()], dtype);
    Tolerance::of_sum(dtype, 9, 1.0).check_case(&gradient, &expected, problem);
    Tolerance::EXACT.check_case(&read(ours, dtype), &maxima, problem);
    Tolerance::EXACT.check_case(&read(our_places, DType::I32), &places, problem);
}

fn window(size: usize, stride: usize, padding: usize, dilation: usize, ceil: bool) -> Window {
    Window {
        size,
        stride,
        padding,
        dilation,
        ceil,
    }
}

fn windows_agree_with_the_reference(dtype: DType) {
    check_windows([2, 16, 9, 8], dtype, [window(3, 2, 1, 1, false); 2]);
    let odd = [window(2, 3, 1, 2, true), window(7, 2, 3, 1, true)];
    check_windows([2, 3, 8, 12], dtype, odd);
}

fn any_window_agrees_with_the_reference() {
    let axis = (7..14usize, 2..4usize, 1..5usize, 0..2usize, 1..4usize);
    property(
        24,
        ([axis.clone(), axis], proptest::bool::ANY),
        |(axes, ceil)| {
            let windows = axes.map(|axis| window(axis.1, axis.2, axis.3, axis.4, ceil));
            check_windows([2, 4, axes[0].0, axes[1].0], DType::F32, windows);
        },
    );
}

fn check_resizing(shape: [usize; 4], dtype: DType, filter: Filter, to: [usize; 2], corners: bool) {
    let sides =
        [0, 1].map(|axis| Side::resized(filter, shape[2 + axis], to[axis], corners).unwrap());
    let taps = [0, 1].map(|axis| Taps::resized(filter, shape[2 + axis], to[axis], corners));
    check_weighted(shape, dtype, sides, taps);
}

/// The second gradient takes two launches.
fn resizing_agrees_with_the_reference(dtype: DType) {
    for filter in RESIZING {
        check_resizing([2, 8, 5, 7], dtype, filter, [10, 4], false);
        check_resizing([2, 8, 3, 2], dtype, filter, [37, 29], true);
    }
}

fn any_sizes_agree_with_the_reference() {
    let cases = (
        0..5usize,
        [1..12usize, 1..12],
        [1..30usize, 1..30],
        proptest::bool::ANY,
    );
    property(60, cases, |(filter, from, to, corners)| {
        let shape = [2, 3, from[0], from[1]];
        check_resizing(shape, DType::F32, RESIZING[filter], to, corners);
    });
}

/// The products of places and lengths pass 2^32, and f32 would lose the fractions.
fn long_axes_keep_exact_places() {
    for filter in [Filter::Linear, Filter::Nearest, Filter::Adaptive] {
        check_resizing([1, 1, 1, 48_001], DType::F32, filter, [1, 100_003], false);
    }
}

fn wide_indices_agree_too() -> Skippable {
    widen_indices()?;
    check_windows([2, 16, 9, 8], DType::F32, [window(3, 2, 1, 1, false); 2]);
    check_resizing([2, 8, 5, 7], DType::F32, Filter::Cubic, [10, 4], false);
    Ok(())
}

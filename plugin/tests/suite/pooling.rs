//! Pooling and interpolation.

use burn::tensor::{
    DType::*,
    Tensor,
    module::{
        adaptive_avg_pool1d, adaptive_avg_pool2d, avg_pool1d, avg_pool2d, interpolate, max_pool1d,
        max_pool2d,
    },
    ops::{AvgPoolOptions, InterpolateMode, InterpolateOptions, MaxPoolOptions},
};
use burn_jet_kernels::pool::Filter;
use burn_jet_plugin::{Config, Family};

use super::{
    compare::Tolerance,
    harness::routed,
    tensors::{floats, leaf, random, read, with_gradient},
};
use crate::reference::{Array, Taps};

trials! {
    a_maximum_keeps_nan_and_infinity,
    no_window_starts_in_the_padding,
    a_last_window_divides_its_gradient_by_what_it_holds,
    windows_and_their_gradients_are_burns,
    halves_are_averaged_in_f32 for [F16],
    every_interpolation_has_a_gradient,
}

fn sequence(values: impl IntoIterator<Item = f64>) -> Array {
    let values = Vec::from_iter(values);
    Array::new(&[1, 1, values.len()], values)
}

fn a_maximum_keeps_nan_and_infinity() {
    let (nan, low) = (f64::NAN, f64::NEG_INFINITY);
    let x = floats(&sequence([nan, 2.0, 3.0, nan, low, low, 1.0, 4.0]), F32);
    let found = routed(&["max_pool1d: jet"], || {
        read(max_pool1d(x, MaxPoolOptions::new([2]).with_stride([2])))
    });
    Tolerance::EXACT.check(&found, &sequence([nan, nan, low, 4.0]));
}

fn no_window_starts_in_the_padding() {
    let options = MaxPoolOptions::new([3]).with_stride([3]).with_padding([1]);
    let x = floats(&sequence((1..9).map(f64::from)), F32);
    assert_eq!(
        read(max_pool1d(x, options.with_ceil_mode(true))).values,
        [2.0, 5.0, 8.0]
    );
}

fn a_last_window_divides_its_gradient_by_what_it_holds() {
    let options = AvgPoolOptions::new([3])
        .with_stride([3])
        .with_ceil_mode(true);
    let pool = |x| avg_pool1d(x, options.with_count_include_pad(true));
    let [_, found] = with_gradient(&sequence([0.0; 7]), &sequence([3.0, 6.0, 9.0]), pool);
    Tolerance::of(F32).check(&found, &sequence([1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 9.0]));
}

fn windows_and_their_gradients_are_burns() {
    type Pool = fn(Tensor<4>) -> Tensor<4>;
    fn of_rows(x: Tensor<4>, pool: impl Fn(Tensor<3>) -> Tensor<3>) -> Tensor<4> {
        pool(x.flatten(2, 3)).unsqueeze_dim(2)
    }
    let pools: [(&str, Pool); 7] = [
        ("max_pool2d", |x| {
            let options = MaxPoolOptions::new([3, 2]).with_stride([2, 1]);
            max_pool2d(x, options.with_padding([1, 0]).with_dilation([1, 2]))
        }),
        ("avg_pool2d", |x| {
            let options = AvgPoolOptions::new([3, 2]).with_stride([2, 1]);
            avg_pool2d(
                x,
                options.with_padding([1, 0]).with_count_include_pad(false),
            )
        }),
        ("adaptive_avg_pool2d", |x| adaptive_avg_pool2d(x, [3, 2])),
        ("adaptive_avg_pool2d", |x| adaptive_avg_pool2d(x, [1, 1])),
        ("max_pool1d", |x| {
            of_rows(x, |x| {
                max_pool1d(x, MaxPoolOptions::new([4]).with_stride([3]))
            })
        }),
        ("avg_pool1d", |x| {
            of_rows(x, |x| {
                avg_pool1d(x, AvgPoolOptions::new([4]).with_padding([2]))
            })
        }),
        ("adaptive_avg_pool1d", |x| {
            of_rows(x, |x| adaptive_avg_pool1d(x, 4))
        }),
    ];
    let x = random(&[2, 4, 7, 5], -1.0, 1.0, F32, 1);
    for (name, pool) in pools {
        Config::default().disable(Family::Pool).install();
        let slopes = random(&pool(floats(&x, F32)).dims(), -1.0, 1.0, F32, 2);
        let expected = with_gradient(&x, &slopes, pool);
        Config::default().install();
        let calls = [format!("{name}: jet"), format!("{name}_backward: jet")];
        let found = routed(&[&calls[0], &calls[1]], || with_gradient(&x, &slopes, pool));
        for (found, expected) in found.iter().zip(&expected) {
            Tolerance::of_sum(F32, 35, 1.0).check_case(found, expected, name);
        }
    }
}

fn halves_are_averaged_in_f32(dtype: burn::tensor::DType) {
    let x = floats::<4>(&Array::from_fn(&[1, 2, 128, 128], |_| 100.0), dtype);
    for size in [[1, 1], [2, 1]] {
        let means = read(adaptive_avg_pool2d(x.clone(), size));
        Tolerance::EXACT.check(&means, &means.map(|_| 100.0));
    }
}

fn every_interpolation_has_a_gradient() {
    let modes = [
        (InterpolateMode::Nearest, Filter::Nearest),
        (InterpolateMode::Bilinear, Filter::Linear),
        (InterpolateMode::Bicubic, Filter::Cubic),
        (InterpolateMode::Lanczos3, Filter::Lanczos),
    ];
    let x = random(&[2, 3, 5, 6], -1.0, 1.0, F32, 3);
    let (slopes, tolerance) = (
        random(&[2, 3, 8, 4], -1.0, 1.0, F32, 4),
        Tolerance::of(F32).or_within(1e-4),
    );
    for ((mode, filter), corners) in modes
        .into_iter()
        .flat_map(|mode| [(mode.clone(), true), (mode, false)])
    {
        let options = InterpolateOptions::new(mode).with_align_corners(corners);
        let resize = |x| interpolate(x, options.clone().with_output_size([8, 4]));
        let calls = ["interpolate: jet", "interpolate_backward: jet"];
        let [found, gradient] = routed(&calls, || with_gradient(&x, &slopes, resize));
        let taps = [(5, 8), (6, 4)].map(|(from, to)| Taps::resized(filter, from, to, corners));
        tolerance.check_case(&found, &x.resampled(&taps), (filter, corners));
        tolerance.check_case(
            &gradient,
            &slopes.resampled_back(&taps, &x.shape),
            (filter, corners),
        );

        Config::default().disable(Family::Pool).install();
        tolerance.check_case(
            &found,
            &read(resize(leaf(&x, F32))),
            ("burn", filter, corners),
        );
        Config::default().install();
    }
}

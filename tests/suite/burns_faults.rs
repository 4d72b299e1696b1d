//! What we pass on is right where stock burn 0.21 is wrong.

use burn::{
    prelude::*,
    tensor::{
        BasicOps, DType, Transaction, activation,
        module::{avg_pool2d, conv_transpose3d, conv2d, conv3d, ctc_loss},
        ops::{
            ConvOptions, ConvTransposeOptions, GridSampleOptions, GridSamplePaddingMode,
            InterpolateMode,
        },
        quantization::QuantScheme,
    },
};

use super::{
    child,
    compare::Tolerance,
    gradients::{Fused, gradient, weighted_gradient},
    harness::{IS_GPU, assert_panics, device},
    tensors::{floats, ints, random, read, row, upload, values},
};
use crate::{Jet, reference::Array};

trials! {
    average_pooling_takes_a_channels_last_gradient,
    a_lookup_that_lengthens_an_axis_spoils_no_later_call,
    a_tensor_meets_its_own_swapped_views,
    a_swap_leaves_the_smaller_results_beside_it_whole,
    a_lookup_broadcasts_like_any_tensor,
    a_view_with_a_last_axis_of_length_1_is_split,
    a_product_ends_with_its_rows,
    an_upload_of_nothing_spoils_no_later_read,
    empty_tensors_broadcast_and_multiply,
    a_transaction_reads_empty_tensors,
    a_ctc_loss_takes_empty_targets,
    the_gradient_of_a_repeat_sums_its_copies,
    a_mask_broadcasts_its_tensor,
    clamp_keeps_nan,
    large_powers_keep_six_digits,
    a_running_product_has_a_gradient_at_zero,
    powers_have_gradients_at_zero,
    a_large_divisor_has_a_gradient for [DType::F16, DType::BF16],
    a_power_takes_any_exponent,
    a_remainder_is_exact,
    a_grid_may_reach_infinity,
    a_grid_of_halves_tells_pixels_apart for [DType::F16, DType::BF16],
    running_sums_of_halves_are_taken_in_f32 for [DType::F16, DType::BF16],
    convolutions_of_volumes_sum_halves_in_f32 for [DType::F16, DType::BF16],
    a_loss_without_parameters_has_no_gradients,
    f64_is_right_or_refused_by_name for [DType::F64],
    a_default_dtype_that_the_program_sets_is_kept,
    what_burn_would_drop_silently_is_refused,
}

/// burn's own kernel errs where a vector divides the width but not the channels.
fn average_pooling_takes_a_channels_last_gradient() {
    for (channels, width) in [(3, 2), (3, 8), (6, 4), (16, 4)] {
        let x = random(&[2, channels, 4, width], -1.0, 1.0, DType::F32, 1);
        let slopes = random(&[2, 2, width / 2, channels], -1.0, 1.0, DType::F32, 2);
        let loss = |x: Tensor<Fused, 4>| {
            let pooled = avg_pool2d(x, [2; 2], [2; 2], [0; 2], true, false);
            (pooled.permute([0, 2, 3, 1]) * upload(&slopes, DType::F32)).sum()
        };
        let expected = Array::from_fn(&x.shape, |at| {
            slopes.at(&[at[0], at[2] / 2, at[3] / 2, at[1]]) / 4.0
        });
        Tolerance::of(DType::F32).check_case(
            &gradient(&x, DType::F32, loss),
            &expected,
            (channels, width),
        );
    }
}

/// burn would keep the lookup's shape in its plan for the operations before it, and panic when they
/// come again alone.
fn a_lookup_that_lengthens_an_axis_spoils_no_later_call() {
    type Chain<K> = fn(Tensor<Jet, 2, K>) -> Tensor<Jet, 2, K>;
    fn check<K: BasicOps<Jet>>(x: Tensor<Jet, 2, K>, chains: [Chain<K>; 2], expected: f64) {
        let zeros = || Tensor::<Jet, 1, Int>::from_ints([0; 3], &device());
        let (picks, indices) = (zeros(), zeros().unsqueeze());
        Jet::sync(&device()).unwrap();
        let [first, second] = chains.map(|chain| move |x: &Tensor<Jet, 2, K>| chain(x.clone()));
        assert_eq!(values(first(&x).select(1, picks)), [expected; 3]);
        assert_eq!(values(first(&x)), [expected]);
        assert_eq!(values(second(&x).gather(1, indices)), [expected; 3]);
        assert_eq!(values(second(&x)), [expected]);
    }
    let x = || floats::<2>(&Array::new(&[1, 1], [2.0]), DType::F32);
    check(
        x(),
        [|x| x.ceil().floor() + 1, |x| x.floor().ceil() + 1],
        3.0,
    );
    check(x().int(), [|x| x * 3 - 2, |x| (x + 6) / 2], 4.0);
}

/// burn's fused kernels choose one vector size for all the ways in which they read a tensor.
fn a_tensor_meets_its_own_swapped_views() {
    for shape in [[4, 4, 1], [1, 4, 1], [4, 1, 1], [4, 4, 4]] {
        let x = random(&shape, -1.0, 1.0, DType::F32, 1);
        let wide = random(&[4; 3], -1.0, 1.0, DType::F32, 2);
        let swaps = [[0, 0], [0, 1], [0, 2], [1, 2]];
        for pair in swaps.into_iter().flat_map(|a| swaps.map(|b| [a, b])) {
            let (ours, start) = (floats::<3>(&x, DType::F32), floats(&wide, DType::F32));
            Jet::sync(&device()).unwrap();
            let [first, second] = pair.map(|[a, b]| match a == b {
                true => ours.clone(),
                false => ours.clone().swap_dims(a, b),
            });
            let expected = pair.iter().fold(wide.clone(), |sum, &[a, b]| {
                let mut axes = [0, 1, 2];
                axes.swap(a, b);
                sum.zip(&x.permute(&axes), |sum, term| sum + term)
            });
            let sum = read(start + first + second);
            Tolerance::of_sum(DType::F32, 3, 1.0).check_case(&sum, &expected, (shape, pair));
        }
    }
}

/// A fused swap would be the kernel's layout, with narrower vectors than its other tensors have.
fn a_swap_leaves_the_smaller_results_beside_it_whole() {
    for (seed, swaps_first) in [(1, false), (2, true)] {
        let small = random(&[3, 1, 8], -99.0, 99.0, DType::I32, seed);
        let large = random(&[3, 8, 4], -99.0, 99.0, DType::I32, 3);
        let [x, y] = [&small, &large].map(|array| ints::<3>(array, DType::I32));
        Jet::sync(&device()).unwrap();
        let swap = || y.clone().swap_dims(1, 2);
        let early = swaps_first.then(swap);
        let result = (x.clone() * 3 - 2) * 5;
        let swapped = early.unwrap_or_else(swap);
        assert_eq!(read(result), small.map(|x| 15.0 * x - 10.0));
        assert_eq!(read(swapped), large.permute(&[0, 2, 1]));
    }
}

/// burn's fused lookups read their indices as if they had the kernel's shape.
fn a_lookup_broadcasts_like_any_tensor() {
    let wide = random(&[4; 3], -1.0, 1.0, DType::F32, 1);
    let check = |table: &Array, indices: &Array, axis: usize| {
        let (start, ours) = (floats::<3>(&wide, DType::F32), floats(table, DType::F32));
        let mut shape = table.shape.clone();
        let (found, rank) = match indices.shape[..] {
            [len] => {
                shape[axis] = len;
                let indices = ints(indices, DType::I32);
                Jet::sync(&device()).unwrap();
                (ours.select(axis, indices), axis..axis + 1)
            }
            _ => {
                shape.clone_from(&indices.shape);
                let indices = ints(indices, DType::I32);
                Jet::sync(&device()).unwrap();
                (ours.gather(axis, indices), 0..3)
            }
        };
        let expected = Array::from_fn(&shape, |at| {
            let mut from = at.to_vec();
            from[axis] = indices.at(&at[rank.clone()]) as usize;
            table.at(&from)
        });
        Tolerance::of_sum(DType::F32, 2, 1.0).check_case(
            &read(start - found),
            &wide.zip(&expected, |start, found| start - found),
            (&table.shape, &indices.shape, axis),
        );
    };
    for shape in [[4, 4, 4], [4, 4, 1], [1, 4, 4]] {
        let table = random(&shape, -1.0, 1.0, DType::F32, 2);
        for (axis, len) in (0..3).flat_map(|axis| [(axis, 1), (axis, 4)]) {
            let (mut picked, end) = (shape, shape[axis] as f64);
            picked[axis] = len;
            check(&table, &random(&picked, 0.0, end, DType::I32, 3), axis);
            check(&table, &Array::new(&[len], vec![end - 1.0; len]), axis);
        }
    }
}

/// burn would take the new strides from that axis's.
fn a_view_with_a_last_axis_of_length_1_is_split() {
    let x = random(&[3, 1, 4], -1.0, 1.0, DType::F32, 1);
    for axes in [[0, 2, 1], [2, 0, 1]] {
        let (view, expected) = (
            floats::<3>(&x, DType::F32).permute(axes),
            x.permute(&axes.map(|axis| axis as usize)),
        );
        let split = view.clone().unsqueeze_dim::<4>(1);
        assert_eq!(values(split), expected.values);
        let split = view.reshape(if axes[0] == 0 {
            [3, 2, 2, 1]
        } else {
            [2, 2, 3, 1]
        });
        assert_eq!(values(split), expected.values);
    }
}

/// burn's double-buffered matmuls round an odd number of stages up, and so add the start of the next
/// row. Its autotuner may pick them, for a 1×1 convolution too.
fn a_product_ends_with_its_rows() {
    let ones = |shape: &[usize]| Array::from_fn(shape, |_| 1.0);
    for (depth, filters) in [(24, 64), (96, 24), (32, 1)] {
        let expected = vec![depth as f64; 64 * filters];
        let [rows, weights] = [64, filters].map(|n| floats::<2>(&ones(&[n, depth]), DType::F32));
        let product = rows.matmul(weights.clone().transpose());
        assert_eq!(values(product), expected);

        let images = floats(&ones(&[1, depth, 8, 8]), DType::F32);
        let weights = weights.reshape([filters, depth, 1, 1]);
        let options = ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
        assert_eq!(values(conv2d(images, weights, None, options)), expected);
    }
}

/// On CUDA, cubecl refuses to copy with a stride of 0, and says so at the next read.
fn an_upload_of_nothing_spoils_no_later_read() {
    fn check<K: BasicOps<Jet>>() {
        for shape in [[3, 0], [0, 3]] {
            let data = TensorData::new(Vec::<K::Elem>::new(), shape);
            let x = Tensor::<Jet, 2, K>::from_data(data, &device());
            assert_eq!(x.dims(), shape);
            Jet::sync(&device()).unwrap();
        }
    }
    check::<Float>();
    check::<Int>();
    check::<Bool>();
}

fn empty_tensors_broadcast_and_multiply() {
    let ones = |shape: [usize; 2]| Tensor::<Jet, 2>::ones(shape, &device());
    assert_eq!(read(ones([1, 3]) + ones([0, 3])), Array::new(&[0, 3], []));
    assert_eq!(
        read(ones([2, 0]).matmul(ones([0, 3]))),
        Array::new(&[2, 3], [0.0; 6])
    );
}

fn a_transaction_reads_empty_tensors() {
    let nothing = Tensor::<Jet, 2>::zeros([3, 0], &device());
    let all = Transaction::default().register(nothing.clone());
    let all = all
        .register(row(&[5.0], DType::F32))
        .register(nothing.int());
    let read = all.execute().into_iter();
    let read = read.map(|data| (data.shape.to_vec(), data.iter().collect::<Vec<f64>>()));
    let nothing = (vec![3, 0], vec![]);
    assert_eq!(
        Vec::from_iter(read),
        [nothing.clone(), (vec![1], vec![5.0]), nothing]
    );
}

/// Every step must then be a blank.
fn a_ctc_loss_takes_empty_targets() {
    let logs = row(&[-1.0, -0.5, -2.0, -0.25], DType::F32).reshape([2, 1, 2]);
    let [steps, labels] = [2, 0].map(|len| Tensor::from_ints([len], &device()));
    let loss = ctc_loss(logs, Tensor::zeros([1, 0], &device()), steps, labels, 0);
    Tolerance::of(DType::F32).check(&read(loss), &Array::new(&[1], [3.0]));
}

fn the_gradient_of_a_repeat_sums_its_copies() {
    let weights = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];
    assert_eq!(
        weighted_gradient(&[0.5; 3], &weights, |x| x.repeat_dim(0, 2)),
        [5.0, 7.0, 9.0]
    );
}

fn a_mask_broadcasts_its_tensor() {
    let x = random(&[1, 20], 1.0, 2.0, DType::F32, 1);
    let marks = random(&[20, 20], -1.0, 1.0, DType::F32, 2);
    let mask = floats::<2>(&marks, DType::F32).greater_elem(0);
    let tensor = floats::<2>(&x, DType::F32);
    Jet::sync(&device()).unwrap();
    let expected = x.zip(&marks, |x, mark| if mark > 0.0 { 0.0 } else { x });
    assert_eq!(read(tensor.mask_fill(mask, 0)), expected);
}

/// By burn's kernel, and on load in ours.
fn clamp_keeps_nan() {
    let clamped = || row(&[f64::NAN, -9.0, 9.0], DType::F32).clamp(-2, 6);
    let expected = Array::new(&[3], [f64::NAN, -2.0, 6.0]);
    for result in [
        clamped(),
        clamped()
            .sum_dim(0)
            .expand([3])
            .slice_assign(1.., clamped().slice(1..)),
    ] {
        Tolerance::EXACT.check(&read(result), &expected);
    }
    let x = || row(&[f64::NAN, -9.0, 9.0], DType::F32);
    for bounded in [
        |x: Tensor<Jet, 1>| x.clamp_min(-2),
        |x: Tensor<Jet, 1>| x.clamp_max(6),
    ] {
        let nan = Array::new(&[1], [f64::NAN]);
        Tolerance::EXACT.check(&read(bounded(x()).slice(..1)), &nan);
        Tolerance::EXACT.check(&read(bounded(x()).sum_dim(0)), &nan);
    }
}

fn large_powers_keep_six_digits() {
    let bases: [f64; 6] = [2.0, 0.5, 1.0009765625, 10000.0, 8.5, 1.0e20f32.into()];
    let exponents = [100.0, 120.25, 2000.0, -0.96875, 30.5, 1.75];
    let powers = row(&bases, DType::F32).powf(row(&exponents, DType::F32));
    let expected = Array::from_fn(&[6], |at| bases[at[0]].powf(exponents[at[0]]));
    Tolerance::FEW_BITS.check(&read(powers), &expected);
}

fn a_running_product_has_a_gradient_at_zero() {
    let slopes = |x: &[f64]| weighted_gradient(x, &[1.0; 4], |x| x.cumprod(0));
    assert_eq!(slopes(&[3.0, 2.0, 0.0, 5.0]), [3.0, 3.0, 36.0, 0.0]);
    assert_eq!(slopes(&[0.0, 2.0, 0.0, 5.0]), [3.0, 0.0, 0.0, 0.0]);
}

fn powers_have_gradients_at_zero() {
    let (x, ones) = ([0.0, 2.0], [1.0; 2]);
    let zeros = || Tensor::<Fused, 1>::zeros([2], &device());
    assert_eq!(weighted_gradient(&x, &ones, |x| x.powf_scalar(0)), [0.0; 2]);
    assert_eq!(weighted_gradient(&x, &ones, |x| x.powf(zeros())), [0.0; 2]);
    assert_eq!(weighted_gradient(&x, &ones, |x| zeros().powf(x)), [0.0; 2]);
}

fn a_power_takes_any_exponent() {
    let powers = row(&[0.5, -1.0, 2.0], DType::F32).powf_scalar(f32::INFINITY);
    assert_eq!(values(powers), [0.0, 1.0, f64::INFINITY]);
}

fn a_remainder_is_exact() {
    let x = row(
        &[2f64.powi(100), -(2f64.powi(30)), 16_777_215.0],
        DType::F32,
    );
    assert_eq!(values(x % 7), [2.0, 6.0, 0.0]);
}

fn a_grid_may_reach_infinity() {
    fn check<B: Backend>() {
        let image = Array::new(&[1, 1, 1, 2], [5.0, 7.0]);
        let grid = Array::new(&[1, 1, 2, 2], [f64::INFINITY, 0.0, -1e30, 0.0]);
        for (padding, expected) in [
            (GridSamplePaddingMode::Zeros, [0.0, 0.0]),
            (GridSamplePaddingMode::Border, [7.0, 5.0]),
        ] {
            let [image, grid] = [&image, &grid].map(|x| upload::<B, 4, Float>(x, DType::F32));
            let options = GridSampleOptions::default().with_padding_mode(padding);
            assert_eq!(values(image.grid_sample_2d(grid, options)), expected);
        }
    }
    check::<Jet>();
    check::<Fused>();
}

/// The place is 6143.5, between a 1 and a 0.
fn a_grid_of_halves_tells_pixels_apart(dtype: DType) {
    let stripes = Array::from_fn(&[1, 1, 1, 8192], |at| (at[3] % 2) as f64);
    let grid = row(&[0.5, 0.0], dtype).reshape([1, 1, 1, 2]);
    let sample = floats::<4>(&stripes, dtype).grid_sample_2d(grid, GridSampleOptions::default());
    assert_eq!(values(sample), [0.5]);
}

fn a_large_divisor_has_a_gradient(dtype: DType) {
    let [a, b] = [[2048.0, 6144.0], [512.0, 1024.0]].map(|row| Array::new(&[2], row));
    let large = || upload::<Fused, 1, Float>(&a, dtype);
    let expected = [-2f64.powi(-7), -3.0 * 2f64.powi(-9)];
    assert_eq!(
        gradient(&b, dtype, |b| (large() / b).sum()).values,
        expected
    );
    let found = gradient(&b, dtype, |b: Tensor<Fused, 1>| (b.recip() * large()).sum());
    assert_eq!(found.values, expected);
    let found = gradient(&b, dtype, |b: Tensor<Fused, 1>| {
        (large() / b.narrow(0, 0, 1)).sum()
    });
    assert_eq!(found.values, [-2f64.powi(-5), 0.0]);
}

fn running_sums_of_halves_are_taken_in_f32(dtype: DType) {
    assert_eq!(values(row(&[1.0; 4096], dtype).cumsum(0))[4095], 4096.0);
}

fn convolutions_of_volumes_sum_halves_in_f32(dtype: DType) {
    let ones = |shape| Tensor::<Fused, 5>::ones(shape, (&device(), dtype)).require_grad();
    let plain = |x, weight| conv3d(x, weight, None, ConvOptions::new([1; 3], [0; 3], [1; 3], 1));
    let transposed = |x, weight| {
        let options = ConvTransposeOptions::new([1; 3], [0; 3], [0; 3], [1; 3], 1);
        conv_transpose3d(x, weight, None, options)
    };
    let gradient = |leaf: &Tensor<Fused, 5>, output: Tensor<Fused, 5>| {
        leaf.grad(&output.sum().backward()).unwrap()
    };
    let [one, volume] = [[1; 5], [1, 1, 4, 32, 32]].map(ones);
    let [filters, channels] = [[4096, 1, 1, 1, 1], [1, 4096, 1, 1, 1]].map(ones);
    let sums = [
        plain(channels.clone(), channels.clone()).inner(),
        gradient(&one, plain(one.clone(), filters.clone())),
        gradient(&one, plain(volume.clone(), one.clone())),
        transposed(channels.clone(), filters).inner(),
        gradient(&one, transposed(one.clone(), channels)),
        gradient(&one, transposed(volume, one.clone())),
    ];
    assert_eq!(sums.map(values), [[4096.0]; 6]);
}

fn a_loss_without_parameters_has_no_gradients() {
    let constant = Tensor::<Fused, 1>::from_floats([1.0, 2.0], &device());
    let losses = [
        constant.clone() * 2,
        constant.clone() + constant.clone(),
        constant.clone().reshape([2, 1]).mean().reshape([1]) / 2,
    ];
    for loss in losses {
        assert!(constant.grad(&loss.backward()).is_none());
    }
}

/// Only wgpu claims the type, and its shaders have no exponential for it.
fn f64_is_right_or_refused_by_name(dtype: DType) {
    assert_eq!(Jet::supports_dtype(&device(), dtype), !IS_GPU);
    let x = || row(&[1.0 + 1e-12, f64::NAN, f64::NEG_INFINITY], dtype);
    if IS_GPU {
        assert_panics(&["exp of f64"], || x().exp());
        assert_panics(&["erf of f64"], || activation::gelu(x()));
        assert_panics(&["softmax of f64"], || activation::softmax(x(), 0));
        assert_panics(&["powf of f64"], || x().powf_scalar(1.5));
    } else {
        assert_eq!(values(x().exp())[0], (1.0f64 + 1e-12).exp());
    }
    assert_eq!(values(x().is_nan()), [0.0, 1.0, 0.0]);
    assert_eq!(values(x().is_inf()), [0.0, 0.0, 1.0]);
    let first = x().slice(0..1);
    assert_eq!(values(first.clone() % 0.5), [(1.0 + 1e-12) % 0.5]);
    assert_eq!(values(first.max_dim(0) * 2), [2.0 + 2e-12]);
}

/// A process that has set the device's default itself.
pub fn set_default_dtype() {
    burn::tensor::set_default_dtypes::<Jet>(&device(), DType::F16, DType::I32).unwrap();
    assert_eq!(Tensor::<Jet, 1>::zeros([1], &device()).dtype(), DType::F16);
}

fn a_default_dtype_that_the_program_sets_is_kept() {
    let (success, _, log) = child::run("set dtype", &[]);
    assert!(success, "{log}");
}

/// burn would panic on the device's thread, and leave the result unwritten.
fn what_burn_would_drop_silently_is_refused() {
    let x = |shape: [usize; 4]| Tensor::<Jet, 4>::ones(shape, &device());
    let nearest = GridSampleOptions::new(InterpolateMode::Nearest);
    assert_panics(&["Nearest"], || {
        x([1, 1, 2, 2]).grid_sample_2d(x([1, 1, 1, 2]), nearest)
    });
    let scheme = QuantScheme::default();
    let quantized = || x([1, 1, 2, 3]).quantize_dynamic(&scheme);
    match IS_GPU {
        true => assert_panics(&["[1, 1, 2, 3]"], quantized),
        false => assert_eq!(values(quantized().dequantize().round()), [1.0; 6]),
    }
}

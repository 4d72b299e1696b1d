//! What we pass on is right where stock burn 0.21 is wrong.

use burn::{
    prelude::*,
    tensor::{BasicOps, DType, module::avg_pool2d},
};

use super::{
    compare::Tolerance,
    gradients::{Fused, gradient},
    harness::device,
    tensors::{floats, ints, random, read, upload, values},
};
use crate::{Jet, reference::Array};

trials! {
    average_pooling_takes_a_channels_last_gradient,
    a_lookup_that_lengthens_an_axis_spoils_no_later_call,
    a_tensor_meets_its_own_swapped_views,
    a_swap_leaves_the_smaller_results_beside_it_whole,
    a_lookup_broadcasts_like_any_tensor,
    a_view_with_a_last_axis_of_length_1_is_split,
    an_upload_of_nothing_spoils_no_later_read,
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

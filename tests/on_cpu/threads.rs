//! How work is shared between threads.

use std::{fs, sync::mpsc, thread, time::Duration};

use burn::{
    prelude::*,
    tensor::{Distribution, IndexingUpdateOp, activation, module, ops::ConvOptions},
};
use rayon::{ThreadPoolBuilder, prelude::*};

use super::{
    child,
    harness::{Skippable, device},
};
use crate::Jet;

type Fused = burn_jet::Autodiff<Jet>;

trials! {
    no_bit_depends_on_the_number_of_threads,
    small_tensors_stay_on_the_callers_thread_and_rayons_variable_counts,
    jobs_of_the_programs_own_may_share_a_waiting_tensor,
}

/// The bytes of a result of each kind of kernel, large enough for many threads.
fn results() -> Vec<Vec<u8>> {
    fn draw<const D: usize>(shape: [usize; D]) -> Tensor<Fused, D> {
        Tensor::random(shape, Distribution::Uniform(-1.0, 1.0), &device())
    }
    Fused::seed(&device(), 5);
    let (x, long) = (draw([700, 900]), draw([3, 300_001]));
    let indices = (draw([700, 900]).abs() * 9).int();
    let mut matrices = vec![
        x.clone().exp() * draw([900, 700]).transpose(),
        x.clone().sum_dim(0),
        x.clone().sum().unsqueeze(),
        long.clone().sum_dim(1),
        activation::softmax(x.clone(), 1),
        activation::softmax(x.clone(), 0),
        activation::softmax(long, 1),
        x.clone()
            .scatter(1, indices, x.clone(), IndexingUpdateOp::Add),
        x.clone().sort(1),
    ];
    for [rows, depth, columns] in [
        [700, 1100, 900],
        [1, 1500, 2100],
        [2100, 1500, 1],
        [3, 2000, 700],
        [520, 2, 520],
    ] {
        matrices.push(draw([rows, depth]).matmul(draw([depth, columns])));
        matrices.push(
            draw([depth, rows])
                .transpose()
                .matmul(draw([columns, depth]).transpose()),
        );
    }
    for (shape, filters, groups) in [
        ([6, 16, 40, 40], 32, 1),
        ([6, 32, 40, 40], 32, 32),
        ([1, 128, 9, 9], 520, 1),
    ] {
        let [x, weight] =
            [shape, [filters, shape[1] / groups, 3, 3]].map(|shape| draw(shape).require_grad());
        let output = module::conv2d(
            x.clone(),
            weight.clone(),
            None,
            ConvOptions::new([1, 1], [1, 1], [1, 1], groups),
        );
        let output = module::avg_pool2d(output, [3, 3], [2, 2], [1, 1], true, false);
        let gradients = output.clone().square().backward();
        let gradients = [x, weight].map(|x| Tensor::from_inner(x.grad(&gradients).unwrap()));
        matrices.extend(
            gradients
                .into_iter()
                .chain([output])
                .map(|x| x.flatten(1, 3)),
        );
    }
    Vec::from_iter(matrices.into_iter().map(|x| x.into_data().bytes.to_vec()))
}

fn no_bit_depends_on_the_number_of_threads() {
    let on = |threads| {
        ThreadPoolBuilder::new()
            .num_threads(threads)
            .build()
            .unwrap()
            .install(results)
    };
    let alone = on(1);
    for threads in [2, 3, 16] {
        for (place, (shared, alone)) in on(threads).iter().zip(&alone).enumerate() {
            assert!(
                shared == alone,
                "result {place} differs on {threads} threads"
            );
        }
    }
}

/// Prints how many threads the process has after small work, and after large.
pub fn count() {
    for side in [64, 1024] {
        let x = Tensor::<Jet, 2>::ones([side, side], &device());
        let y = activation::softmax(x.clone().matmul(x.clone()) + x.transpose(), 1);
        assert_eq!(y.sum().into_scalar(), side as f32);
        println!("{}", fs::read_dir("/proc/self/task").unwrap().count());
    }
}

fn small_tensors_stay_on_the_callers_thread_and_rayons_variable_counts() -> Skippable {
    fs::metadata("/proc/self/task").map_err(|_| "the system does not list threads")?;
    for (threads, counts) in [("3", "1\n4\n"), ("5", "1\n6\n")] {
        let (success, output, log) = child::run("count threads", &[("RAYON_NUM_THREADS", threads)]);
        assert!(success, "{log}");
        assert_eq!(output, counts);
    }
    Ok(())
}

fn jobs_of_the_programs_own_may_share_a_waiting_tensor() {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let pool = ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        for _ in 0..20 {
            let x = Tensor::<Jet, 1, Int>::arange(0..1 << 19, &device());
            let waiting = x.float().cos().square().max_dim(0);
            let read = |_| waiting.clone().into_scalar();
            let all: Vec<f32> = pool.install(|| (0..64).into_par_iter().map(read).collect());
            sender.send(all).unwrap();
        }
    });
    for _ in 0..20 {
        let all = receiver.recv_timeout(Duration::from_secs(120));
        assert_eq!(all.expect("no thread waits for itself"), [1.0; 64]);
    }
}

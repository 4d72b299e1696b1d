//! What a device cannot do is an error of the tensors that it concerns, and names its cause.

use std::{panic, thread};

use burn::{
    prelude::*,
    tensor::{
        DType,
        activation::softmax,
        module::{conv2d, ctc_loss, max_pool2d},
        ops::ConvOptions,
    },
};

use super::{
    child,
    harness::{Skippable, assert_panics, client, device, limits},
    tensors::{row, values},
};
use crate::{Jet, Stock};

trials! {
    a_missing_gpu_is_named,
    a_missing_cuda_driver_is_named,
    an_unsupported_dtype_is_named,
    a_tensor_past_the_devices_limit_is_named,
    a_lack_of_memory_is_named,
    cached_memory_is_freed_before_the_device_is_full,
    a_launch_past_a_limit_fails_alone,
    sync_returns_a_failure_that_no_read_has,
    the_backend_works_after_bad_shapes,
}

const F32: DType = DType::F32;

/// The failure that `task` names, in a process that it may spoil.
pub fn provoke(task: &str) {
    let (largest, spread) = (
        || client().properties().memory.max_page_size as usize,
        |len: usize| row(&[1.0], F32).unsqueeze::<2>().expand([len / 1024, 1024]),
    );
    match task {
        "open" => drop(Tensor::<Jet, 1>::zeros([2], &device())),
        #[cfg(feature = "cuda")]
        "open cuda" => drop(Tensor::<burn_jet::Cuda, 1>::ones([2], &Default::default())),
        "dtype" => {
            let halves = || row(&[1.0, 2.0], DType::BF16);
            fails(&["support bf16"], || halves().sum().cast(F32));
            fails(&["support bf16"], || (halves() + 1).cast(F32));
            fails(&["support bf16"], || halves().repeat_dim(0, 2).cast(F32));
        }
        "limit" => {
            let len = (largest() / 4 + 1).next_power_of_two();
            let limit = format!("limit of {}", largest());
            fails(&[&limit], || spread(len).cumsum(1).max());
            fails(&[&limit], || softmax(spread(len), 1).max());
            fails(&[&limit], || {
                Tensor::<Jet, 1>::zeros([len], &device()).slice(0..2) + 1
            });
            fails(&[&limit], || {
                Tensor::<Jet, 1, Int>::empty([len], &device())
                    .flip([0])
                    .max()
                    .float()
            });
        }
        "memory" => fails(&["out of memory"], || {
            // A buffer on CUDA takes up to a quarter of the memory.
            let held = [(); 6].map(|()| softmax(spread(largest() / 5), 1));
            Tensor::cat(Vec::from(held.each_ref().map(|x| x.clone().max())), 0)
        }),
        "refill" => {
            // cubecl has a pool for each range of sizes, and a free page of one does not serve another.
            for (parts, count) in [(80, 192), (5, 12), (80, 192)] {
                let held =
                    Vec::from_iter((0..count).map(|_| softmax(spread(largest() / 4 / parts), 1)));
                let maxima = Tensor::cat(Vec::from_iter(held.iter().map(|x| x.clone().max())), 0);
                assert_eq!(values(maxima.min() * 1024), [1.0]);
            }
        }
        "launch" => {
            for (batch, labels) in ctc_past_limits() {
                let lengths = |len: usize| Tensor::full([batch], len as i64, &device());
                let log_probs = Tensor::<Jet, 3>::zeros([2, batch, 2], &device()) - 0.7;
                let targets = Tensor::ones([batch, labels], &device());
                fails(&["ctc_loss failed"], || {
                    ctc_loss(log_probs, targets, lengths(2), lengths(1), 0)
                });
            }
        }
        _ => panic!("there is no task {task:?}"),
    }
}

/// The batches and target lengths for which `ctc_loss` takes too much shared memory, or too many cubes.
fn ctc_past_limits() -> Vec<(usize, usize)> {
    let hardware = client().properties().hardware.clone();
    let labels = hardware.max_shared_memory_size / 16 + 1;
    let cases = [(2, labels), (hardware.max_cube_count.0 as usize + 1, 1)];
    // burn refuses longer targets at the call.
    let is_launched = |&(batch, labels): &(usize, usize)| batch < 1 << 20 && labels < 4096;
    cases.into_iter().filter(is_launched).collect()
}

/// Every read of `result`, and of what is computed from it, fails with `parts` in its message. Nothing
/// else does.
fn fails(parts: &[&str], result: impl FnOnce() -> Tensor<Jet, 1>) {
    let earlier = softmax(row(&[1.0, 1.0], F32), 0);
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|panic| eprintln!("{panic}")));
    let result = result();
    let later = softmax(row(&[2.0, 2.0], F32), 0);
    assert_eq!([values(earlier.clone()), values(later)], [[0.5; 2]; 2]);
    panic::set_hook(hook);
    let has_failed = |tensor: Tensor<Jet, 1>| {
        let error = tensor.try_into_data().unwrap_err().to_string();
        assert!(parts.iter().all(|part| error.contains(part)), "{error}");
    };
    thread::scope(|scope| _ = scope.spawn(|| has_failed(result.clone())));
    has_failed(result.clone());
    Jet::memory_cleanup(&device());
    has_failed(result.clone());
    has_failed((result.clone().sum() + earlier.clone()).flip([0]));
    has_failed(
        result
            .slice(0..1)
            .reshape([1, 1])
            .matmul(Tensor::ones([1, 1], &device()))
            .flatten(0, 1),
    );
    assert_eq!(values(earlier.sum()), [1.0]);
}

fn passes(task: &str) -> Skippable {
    let (success, _, log) = child::run(task, &[]);
    assert!(success, "{log}");
    Ok(())
}

fn a_missing_gpu_is_named() -> Skippable {
    if !cfg!(target_os = "linux") {
        return Err("only on Linux can the GPU be hidden");
    }
    let hidden = [
        "CUDA_VISIBLE_DEVICES",
        "VK_DRIVER_FILES",
        "VK_ICD_FILENAMES",
    ];
    let (success, _, log) = child::run("open", &hidden.map(|variable| (variable, "none")));
    let (_, message) = log.split_once("burn-jet: cannot open").expect(&log);
    let causes = ["No possible adapter", "CUDA_ERROR_NO_DEVICE"];
    assert!(
        !success && causes.iter().any(|cause| message.contains(cause)),
        "{log}"
    );
    Ok(())
}

fn a_missing_cuda_driver_is_named() -> Skippable {
    if !cfg!(feature = "cuda") {
        return Err("the feature `cuda` is off");
    }
    let (success, _, log) = child::run("open cuda", &[("CUDA_VISIBLE_DEVICES", "none")]);
    let (_, message) = log.split_once("burn-jet: cannot open Cuda(0)").expect(&log);
    if message.contains("CUDA_ERROR_NO_DEVICE") {
        return Err("this machine has the driver");
    }
    assert!(
        !success && message.contains("load the \"cuda\" shared library"),
        "{log}"
    );
    Ok(())
}

fn an_unsupported_dtype_is_named() -> Skippable {
    match Stock::dtype_usage(&device(), DType::BF16).is_empty() {
        true => passes("dtype"),
        false => Err("the device has bf16"),
    }
}

fn a_tensor_past_the_devices_limit_is_named() -> Skippable {
    passes("limit")
}

fn a_lack_of_memory_is_named() -> Skippable {
    match limits().asynchronous_copies {
        true => passes("memory"),
        false => Err("only on CUDA does the size of a buffer tell that of the memory"),
    }
}

fn cached_memory_is_freed_before_the_device_is_full() -> Skippable {
    match limits().asynchronous_copies {
        true => passes("refill"),
        false => Err("only on CUDA does the size of a buffer tell that of the memory"),
    }
}

fn a_launch_past_a_limit_fails_alone() -> Skippable {
    match ctc_past_limits().is_empty() {
        true => Err("no operator passes this device's limits"),
        false => passes("launch"),
    }
}

fn sync_returns_a_failure_that_no_read_has() {
    let len = client().properties().memory.max_page_size as usize;
    let too_large = || Tensor::<Jet, 1>::empty([len], &device());
    drop(too_large());
    thread::spawn(|| Jet::sync(&device()).unwrap())
        .join()
        .unwrap();
    let error = Jet::sync(&device()).unwrap_err().to_string();
    assert!(error.contains("empty failed: a tensor of"), "{error}");
    Jet::sync(&device()).unwrap();
    assert!(too_large().try_into_data().is_err());
    Jet::sync(&device()).unwrap();
}

fn the_backend_works_after_bad_shapes() {
    let x = || Tensor::<Jet, 4>::ones([2, 3, 4, 5], &device()) * 2;
    let other = || x().swap_dims(0, 1);
    let options = || ConvOptions::new([1; 2], [0; 2], [1; 2], 1);
    let mistakes: [&dyn Fn() -> Tensor<Jet, 4>; 9] = [
        &|| x() + other(),
        &|| x().matmul(x()),
        &|| x().reshape([2, 3, 4, 4]),
        &|| Tensor::cat(vec![x(), other()], 3),
        &|| softmax(x(), 4),
        &|| x().expand([4, 3, 4, 5]),
        &|| conv2d(x(), other(), None, options()),
        &|| x().slice(0..0).max_dim(0),
        &|| max_pool2d(x(), [2; 2], [0; 2], [0; 2], [1; 2], false),
    ];
    for mistake in mistakes {
        // It is in the middle of a chain at the panic.
        let waiting = (x() - x().max_dim(3)).exp();
        assert_panics(&[], mistake);
        let total = waiting.clone().sum_dim(3);
        assert_eq!(values((waiting / total).sum().round()), [24.0]);
    }
    Jet::sync(&device()).unwrap();
}

//! Forces every kind of plan on the kernels, without burn, and compares with the reference.
//! The plugin's suite runs these tests too.

pub mod attention;
pub mod batch_norm;
pub mod conv2d;
pub mod conv_wgmma;
pub mod index;
pub mod map;
pub mod matmul;
pub mod pool;
pub mod reduce;
pub mod rows;

use burn::tensor::{Bytes, DType, TensorData};
use burn_jet_kernels::{Layout, Limits, View};
use cubecl::{
    config::{CubeClRuntimeConfig, RuntimeConfig, memory::PersistentMemory},
    future::block_on,
    server::Handle,
};

use super::harness::{client, element, limits};
use crate::reference::Array;

/// The device's limits with and without shuffles, and with a grid that must fold. Software Vulkan
/// has working plane operations that it does not advertise.
pub fn limit_variants() -> [Limits; 2] {
    let plane = client().properties().hardware.plane_size_min as usize;
    [
        Limits { plane, ..limits() },
        Limits {
            plane: 1,
            grid_width: 7,
            ..limits()
        },
    ]
}

/// A layout with its axes in `order`, and `gap` unused elements after each innermost run.
pub fn layout(dtype: DType, shape: &[usize], order: &[usize], gap: usize) -> Layout {
    let mut padded = shape.to_vec();
    padded[order[order.len() - 1]] += gap;
    Layout {
        shape: shape.to_vec(),
        ..Layout::ordered(element(dtype), &padded, order)
    }
}

fn offsets(layout: &Layout) -> impl Iterator<Item = usize> {
    let offset = |at: &[usize]| {
        at.iter()
            .zip(&layout.strides)
            .map(|(at, stride)| at * stride)
            .sum::<usize>()
    };
    let offsets = Array::from_fn(&layout.shape, |at| offset(at) as f64);
    offsets.values.into_iter().map(|offset| offset as usize)
}

/// Uploads `array`, with a value in the gaps that spoils any result that reads it.
pub fn upload(array: &Array, dtype: DType, layout: Layout) -> View {
    let spoiler = if dtype.is_float() { f64::NAN } else { 101.0 };
    let mut memory = vec![spoiler; layout.extent()];
    offsets(&layout)
        .zip(&array.values)
        .for_each(|(offset, &value)| memory[offset] = value);
    let data = TensorData::new(memory, [layout.extent()]).convert_dtype(dtype);
    View {
        handle: client().create_from_slice(data.as_bytes()),
        layout,
    }
}

pub fn handles(views: &[View]) -> Vec<Handle> {
    views.iter().map(|view| view.handle.clone()).collect()
}

pub fn read(view: View, dtype: DType) -> Array {
    assert_eq!(view.layout.dtype, element(dtype));
    block_on(client().sync()).expect("the kernel compiles and runs");
    let bytes: Bytes = client().read_one(view.handle).expect("a readable result");
    let bytes_len = bytes.len();
    // The next plan's result takes the same memory, where it must not find this one.
    client().create_from_slice(&vec![0xff; bytes_len]);
    // Under a sanitizer it takes new memory instead, which initcheck knows to be unwritten.
    if let PersistentMemory::Enforced = CubeClRuntimeConfig::get().memory.persistent_memory {
        #[allow(clippy::let_unit_value, reason = "a `Result` on cubecl 0.11")]
        let _ = client().memory_cleanup();
    }
    let data = TensorData::from_bytes(bytes, [bytes_len / dtype.size()], dtype);
    let memory: Vec<f64> = data.iter().collect();
    Array::new(
        &view.layout.shape,
        offsets(&view.layout).map(|offset| memory[offset]),
    )
}

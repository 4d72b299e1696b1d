//! A faulty kernel, by which `gpu/sanitizers.py` learns that each sanitizer sees into our buffers.

use burn::tensor::DType;
use burn_jet_kernels::View;
use cubecl::prelude::*;

use super::plans::{layout, read};
use crate::suite::harness::client;

/// The elements in 512 bytes, to which cubecl pads an allocation on CUDA.
const LEN: usize = 128;

#[cube(launch_unchecked)]
fn reverse(input: &Array<f32>, output: &mut Array<f32>, shift: usize, #[comptime] waits: bool) {
    let mut shared = SharedMemory::<f32>::new(LEN);
    let unit = UNIT_POS as usize;
    shared[unit] = input[unit + shift];
    if waits {
        sync_cube();
    }
    output[unit] = shared[LEN - 1 - unit];
}

/// Reverses an array, and then does so again with the fault that `tool` looks for.
pub fn commit(tool: &str) {
    let client = client();
    for (byte, tool) in (1..).zip(["none", tool]) {
        let input = match tool {
            "initcheck" => client.empty(4 * LEN),
            _ => client.create_from_slice(&[byte; 4 * LEN]),
        };
        let handle = client.empty(4 * LEN);
        // SAFETY: it is not safe, and only a process under a sanitizer is asked for it.
        unsafe {
            reverse::launch_unchecked(
                &client,
                CubeCount::new_single(),
                CubeDim::new_1d(LEN as u32),
                ArrayArg::from_raw_parts(input, LEN),
                ArrayArg::from_raw_parts(handle.clone(), LEN),
                usize::from(tool == "memcheck"),
                tool != "racecheck",
            );
        }
        let layout = layout(DType::F32, &[LEN], &[0], 0);
        read(View { handle, layout }, DType::F32);
    }
}

//! A faulty kernel, by which `gpu/sanitizers.py` learns that each sanitizer sees into our buffers.

use cubecl::prelude::*;

use super::harness::client;

/// The elements in 512 bytes, to which cubecl pads an allocation on CUDA.
const LEN: usize = 128;

#[cube(launch_unchecked)]
fn reverse(input: &[f32], output: &mut [f32], shift: usize, #[comptime] waits: bool) {
    let (mut shared, unit) = (Shared::<[f32]>::new_slice(LEN), UNIT_POS as usize);
    shared[unit] = input[unit + shift];
    if waits {
        sync_cube();
    }
    output[unit] = shared[LEN - 1 - unit];
}

/// Reverses an array with the fault that `tool` looks for.
pub fn commit(tool: &str) {
    let (client, output) = (client(), client().empty(4 * LEN));
    let input = match tool {
        "initcheck" => client.empty(4 * LEN),
        _ => client.create_from_slice(&[1; 4 * LEN]),
    };
    let (cubes, units) = (CubeCount::new_single(), CubeDim::new_1d(LEN as u32));
    let (shift, waits) = (usize::from(tool == "memcheck"), tool != "racecheck");
    // SAFETY: it is not safe, and only a process under a sanitizer is asked for it.
    unsafe {
        let [from, to] = [input, output.clone()].map(|it| BufferArg::from_raw_parts(it, LEN));
        reverse::launch_unchecked(client, cubes, units, from, to, shift, waits);
    }
    _ = client.read_one(output);
}

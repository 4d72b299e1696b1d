//! What a project's own kernel costs before it computes anything.

use anyhow::Result;
use burn::tensor::{DType, Tensor, TensorPrimitive};
use burn_cubecl::{CubeBackend, CubeRuntime, tensor::CubeTensor};
use burn_jet::Jet;
use cubecl::prelude::*;

use super::{Work, Workload};
use crate::{
    cases::Case,
    check::{Expected, Reference},
};

type Backend<R> = Jet<CubeBackend<R, f32, i32, u8>>;

#[cube(launch)]
fn copy_one(input: &Array<f32>, output: &mut Array<f32>) {
    output[0] = input[0];
}

/// Allocates one value, and launches one unit to copy it.
fn copied<R: CubeRuntime>(mut tensor: CubeTensor<R>) -> CubeTensor<R> {
    let output = tensor.client.empty(4);
    // SAFETY: each buffer has one value.
    let [from, into] = [tensor.handle, output.clone()]
        .map(|handle| unsafe { ArrayArg::from_raw_parts(handle, 1) });
    let (cubes, units) = (CubeCount::new_single(), CubeDim::new_single());
    copy_one::launch::<R>(&tensor.client, cubes, units, from, into);
    tensor.handle = output;
    tensor
}

pub fn custom_op<R: CubeRuntime>(case: &Case) -> Result<Workload> {
    anyhow::ensure!(case.dims()? == [1], "the operation takes one value");
    let device = Default::default();
    let x = Tensor::<Backend<R>, 1>::from_floats([7.0], &device);
    let call = move || {
        let input = x.clone().into_primitive().tensor();
        let output = Backend::<R>::with_cube("empty", &device, |cube| {
            cube.wrap(copied(cube.unwrap(input)))
        });
        Tensor::<Backend<R>, 1>::from_primitive(TensorPrimitive::Float(output))
    };
    let expect = || Expected::scalar("copy", DType::F32, Reference::exact(7.0));
    Ok(Workload::single(Work::Model, call, expect))
}

//! What a custom operation costs in burn's fusion stream before it computes anything.

use anyhow::Result;
use burn::tensor::{DType, Tensor, TensorPrimitive};
use burn_cubecl::{CubeBackend, CubeRuntime, fusion::FusionCubeRuntime};
use burn_cubecl_fusion::CubeFusionHandle;
use burn_fusion::{
    Fusion,
    stream::{Operation, OperationStreams},
};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr};
use cubecl::prelude::*;

use super::{Work, Workload};
use crate::{
    cases::Case,
    check::{Expected, Reference},
};

#[cube(launch)]
fn copy_one(input: &Array<f32>, output: &mut Array<f32>) {
    output[0] = input[0];
}

/// Allocates one value, and launches one unit to copy it.
#[derive(Debug)]
struct Empty(CustomOpIr);

impl<R: CubeRuntime> Operation<FusionCubeRuntime<R>> for Empty {
    fn execute(&self, handles: &mut HandleContainer<CubeFusionHandle<R>>) {
        let ([input], [output]) = self.0.as_fixed();
        let mut held = handles.get_handle(&input.id, &input.status);
        let (from, to) = (held.handle, held.client.empty(4));
        // SAFETY: each buffer has one value.
        let [from, into] =
            [from, to.clone()].map(|handle| unsafe { ArrayArg::from_raw_parts(handle, 1) });
        copy_one::launch::<R>(
            &held.client,
            CubeCount::new_single(),
            CubeDim::new_single(),
            from,
            into,
        );
        held.handle = to;
        handles.register_handle(output.id, held);
    }
}

pub fn custom_op<R: CubeRuntime>(case: &Case) -> Result<Workload> {
    anyhow::ensure!(case.dims()? == [1], "the operation takes one value");
    let x =
        Tensor::<Fusion<CubeBackend<R, f32, i32, u8>>, 1>::from_floats([7.0], &Default::default());
    let call = move || {
        let input = x.clone().into_primitive().tensor();
        let (client, streams) = (
            input.client.clone(),
            OperationStreams::with_inputs([&input]),
        );
        let output = TensorIr::uninit(
            client.create_empty_handle(),
            input.shape.clone(),
            input.dtype,
        );
        let tensors = CustomOpIr::new("empty", &[input.into_ir()], &[output]);
        let mut outputs = client.register(
            streams,
            OperationIr::Custom(tensors.clone()),
            Empty(tensors),
        );
        Tensor::<Fusion<CubeBackend<R, f32, i32, u8>>, 1>::from_primitive(TensorPrimitive::Float(
            outputs.remove(0),
        ))
    };
    let expect = || Expected::scalar("copy", DType::F32, Reference::exact(7.0));
    Ok(Workload::single(Work::Model, call, expect))
}

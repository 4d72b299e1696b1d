//! burn's `gather` and `select`, kept out of its fused kernels where those go wrong.
//!
//! - A fused lookup reads past its indices where the kernel broadcasts its result along the last
//!   axis, or along the axis of a `select`.
//! - burn's fuser enlarges a kernel to the shape of a lookup in an axis of length 1, even if it then
//!   turns the lookup down. The cached kernel panics when it next runs alone.

use burn_backend::{Shape, ops::FloatTensorOps};
use burn_cubecl::{CubeBackend, CubeRuntime, fusion::FusionCubeRuntime};
use burn_cubecl_fusion::CubeFusionHandle;
use burn_fusion::stream::{Operation, OperationStreams};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr};

use crate::{
    backend::{Inner, Ready},
    deferred::{JetTensor, queue},
};

/// The operands of a lookup. One of class weights comes in the middle of a chain, which must keep
/// waiting.
pub(crate) fn operands<B: Inner>(table: JetTensor<B>, indices: JetTensor<B>) -> [Ready<B>; 2] {
    if table.is_recorded() || indices.is_recorded() {
        queue::flush();
    }
    [table, indices].map(JetTensor::into_ready)
}

/// `gather`. `fusable` is burn's, for the table's kind.
pub(crate) fn gather<B: Inner>(
    axis: usize,
    [table, indices]: [Ready<B>; 2],
    fusable: fn(usize, Ready<B>, Ready<B>) -> Ready<B>,
) -> Ready<B> {
    let shape = &indices.shape;
    match table.shape[axis] == 1 || shape.last() == Some(&1) {
        true => unfused::<B>(Kind::Gather, axis, shape.clone(), [table, indices]),
        false => fusable(axis, table, indices),
    }
}

/// `select`. `fusable` is burn's, for the table's kind.
pub(crate) fn select<B: Inner>(
    axis: usize,
    [table, indices]: [Ready<B>; 2],
    fusable: fn(Ready<B>, usize, Ready<B>) -> Ready<B>,
) -> Ready<B> {
    let mut shape = table.shape.clone();
    shape[axis] = indices.shape[0];
    match [table.shape[axis], shape[axis], shape[shape.len() - 1]].contains(&1) {
        true => unfused::<B>(Kind::Select, axis, shape, [table, indices]),
        false => fusable(table, axis, indices),
    }
}

#[derive(Debug)]
enum Kind {
    Gather,
    Select,
}

#[derive(Debug)]
struct Unfused {
    kind: Kind,
    axis: usize,
    tensors: CustomOpIr,
}

fn unfused<B: Inner>(kind: Kind, axis: usize, shape: Shape, operands: [Ready<B>; 2]) -> Ready<B> {
    let client = operands[0].client.clone();
    let streams = OperationStreams::with_inputs(&operands);
    let output = TensorIr::uninit(client.create_empty_handle(), shape, operands[0].dtype);
    let tensors = CustomOpIr::new("lookup", &operands.map(|x| x.into_ir()), &[output]);
    let description = OperationIr::Custom(tensors.clone());
    let lookup = Unfused {
        kind,
        axis,
        tensors,
    };
    client.register(streams, description, lookup).remove(0)
}

impl<R: CubeRuntime> Operation<FusionCubeRuntime<R>> for Unfused {
    fn execute(&self, handles: &mut HandleContainer<CubeFusionHandle<R>>) {
        // Its kernels go by each tensor's own dtype, of whatever kind.
        type Cube<R> = CubeBackend<R, f32, i32, u32>;
        let ([table, indices], [output]) = self.tensors.as_fixed();
        let [table, indices] = [table, indices].map(|x| handles.get_float_tensor::<Cube<R>>(x));
        let result = match self.kind {
            Kind::Gather => Cube::<R>::float_gather(self.axis, table, indices),
            Kind::Select => Cube::<R>::float_select(table, self.axis, indices),
        };
        handles.register_float_tensor::<Cube<R>>(&output.id, result);
    }
}

//! burn's own fusers, for the operations of a run that no kernel of ours takes.

use std::collections::BTreeSet;

use burn_cubecl::{
    CubeDevice,
    fusion::{CubeFusionHandle, CubeOptimization},
};
use burn_cubecl_fusion::optim::{
    elemwise::ElementWiseFuser,
    matmul::MatmulFuser,
    nhwc_relayout::NHWCRelayoutFuser,
    reduce::{ReduceFuser, ReduceSettings},
    reduce_broadcasted::ReduceBroadcastedFuser,
};
use burn_fusion::{FuserStatus, OperationFuser, stream::Context};
use burn_ir::{BaseOperationIr, OperationIr, TensorId};

use super::run::Unfused;
use crate::strides;

/// burn's name for the length 1, in any run.
const ONE: usize = 0;

type Fuser = Box<dyn OperationFuser<CubeOptimization>>;

/// All of them, fed the same operations.
pub(super) struct Fusers(Vec<Fuser>);

impl Clone for Fusers {
    fn clone(&self) -> Self {
        Self(self.0.iter().map(|fuser| fuser.clone_dyn()).collect())
    }
}

impl Fusers {
    pub fn new(device: &CubeDevice) -> Self {
        Self(vec![
            Box::new(ElementWiseFuser::new(device.clone())),
            Box::new(MatmulFuser::new(device.clone())),
            Box::new(ReduceFuser::new(device.clone(), ReduceSettings::Always)),
            Box::new(ReduceBroadcastedFuser::new(device.clone())),
            Box::new(NHWCRelayoutFuser::new(device.clone())),
        ])
    }

    /// Offers `operation`, and tells whether any took it.
    pub fn fuse(&mut self, operation: &OperationIr) -> bool {
        let offer = |took, fuser: &mut Fuser| {
            let before = fuser.len();
            fuser.fuse(operation);
            took || fuser.len() > before
        };
        self.0.iter_mut().fold(false, offer)
    }

    pub fn are_open(&self) -> bool {
        let mut statuses = self.0.iter().map(|fuser| fuser.status());
        statuses.any(|status| status == FuserStatus::Open)
    }

    /// The fusion that burn would choose: the first with the highest score above 0.
    fn best(mut self) -> Option<CubeOptimization> {
        let scored = self.0.iter_mut().map(|fuser| (fuser.properties(), fuser));
        let ready = scored.filter(|(properties, _)| properties.ready && properties.score > 0);
        let (_, best) = ready.rev().max_by_key(|(properties, _)| properties.score)?;
        Some(best.finish())
    }
}

/// Whether burn's elementwise kernels can compute `operation`.
pub(super) fn is_elementwise(device: &CubeDevice, operation: &OperationIr) -> bool {
    let mut fuser = ElementWiseFuser::new(device.clone());
    fuser.fuse(operation);
    !fuser.is_empty()
}

/// Fused with operations on other shapes, a swap gives wrong values. On its own it launches nothing.
pub(super) fn is_swap(operation: &OperationIr) -> bool {
    use OperationIr::{BaseBool, BaseFloat, BaseInt};
    matches!(operation, BaseFloat(base) | BaseInt(base) | BaseBool(base) if matches!(base, BaseOperationIr::SwapDims(_)))
}

/// Operations of a run, as burn would fuse them.
pub(super) struct Stretch(Vec<Piece>);

/// One fusion, or one operation.
struct Piece {
    places: Vec<Option<usize>>,
    fused: Option<CubeOptimization>,
    /// The tensors that it reads and that have an axis of length 1.
    thin: BTreeSet<TensorId>,
}

impl Stretch {
    /// Each operation comes with its place in the run, unless it is a drop that we have added.
    pub fn new(device: &CubeDevice, mut rest: &[(Option<usize>, OperationIr)]) -> Self {
        let (fresh, mut pieces) = (Fusers::new(device), Vec::new());
        while !rest.is_empty() {
            let mut fusers = fresh.clone();
            for (_, operation) in rest.iter().take_while(|(_, operation)| !is_swap(operation)) {
                fusers.fuse(operation);
                if !fusers.are_open() {
                    break;
                }
            }
            let fused = fusers.best();
            let len = fused.as_ref().map_or(1, CubeOptimization::num_ops_fused);
            let (piece, later) = rest.split_at(len);
            let inputs = piece.iter().flat_map(|(_, operation)| operation.inputs());
            let thin = inputs.filter(|input| input.shape.contains(&ONE));
            pieces.push(Piece {
                places: piece.iter().map(|(place, _)| *place).collect(),
                fused,
                thin: thin.map(|input| input.id).collect(),
            });
            rest = later;
        }
        Self(pieces)
    }

    pub fn run(&mut self, context: &mut Context<CubeFusionHandle>, unfused: Unfused) {
        for Piece {
            places,
            fused,
            thin,
        } in &mut self.0
        {
            match (fused, places[0]) {
                (Some(fused), _) => {
                    thin.iter().for_each(|id| strides::make_usual(context, id));
                    fused.run(context, &|at| {
                        unfused(places[at].expect("no fuser runs a drop on its own"))
                    })
                }
                (None, Some(place)) => unfused(place).run(context),
                (None, None) => {}
            }
        }
    }
}

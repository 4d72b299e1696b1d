//! Our place in burn's fusion: which runs of operations we claim, and how one is run.

mod burns;
mod fuser;
mod needs;
mod run;

use burn_cubecl::{
    CubeDevice,
    fusion::{CubeFuser, OptimizationProvider},
};

use crate::pending;

pub(crate) struct Provider;

impl OptimizationProvider for Provider {
    type Operation = run::Run;

    fn fuser(&self, device: &CubeDevice) -> CubeFuser {
        pending::watch(device);
        CubeFuser::new(fuser::Fuser::new(device))
    }
}

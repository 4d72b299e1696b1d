//! Operations that burn would launch although the device cannot run them. Their results would read
//! as garbage, or spoil other tensors, so we claim them and refuse first.

use burn_backend::DType;
use burn_cubecl::{CubeDevice, fusion::CubeFusionHandle};
use burn_fusion::stream::Context;
use burn_ir::{FloatOperationIr as Float, ModuleOperationIr as Module, OperationIr, TensorId};
use burn_jet_kernels::Limits;

/// What an operation needs of its device.
#[derive(Clone, Copy)]
pub(super) enum Need {
    /// This function of f64. Shaders have it for 16 and 32 bits only.
    OfDoubles(&'static str),
    /// A cube for each sequence of these log-probabilities.
    CubePerSequence(TensorId),
}

impl Need {
    pub fn of(operation: &OperationIr, device: &CubeDevice) -> Option<Self> {
        if !matches!(device, CubeDevice::Wgpu(_)) {
            return None;
        }
        let has_doubles = || operation.inputs().any(|input| input.dtype == DType::F64);
        let sequences = match operation {
            OperationIr::Float(DType::F64, float) => return function(float).map(Self::OfDoubles),
            OperationIr::Module(Module::Attention(_)) if has_doubles() => {
                return Some(Self::OfDoubles("attention"));
            }
            OperationIr::Module(Module::CtcLoss(op)) => &op.log_probs,
            OperationIr::Module(Module::CtcLossBackward(op)) => &op.log_probs,
            _ => return None,
        };
        Some(match has_doubles() {
            true => Self::OfDoubles("ctc_loss"),
            false => Self::CubePerSequence(sequences.id),
        })
    }

    /// Panics unless it is met. burn makes that the error of every tensor that the run writes.
    pub fn check(self, context: &Context<CubeFusionHandle>, limits: &Limits) {
        match self {
            Self::OfDoubles(function) => panic!(
                "burn-jet: the device's shaders do not support {function} of f64; cast the tensor to f32"
            ),
            Self::CubePerSequence(id) => {
                let (batch, most) = (context.tensors[&id].shape[1], limits.grid_width);
                assert!(
                    batch <= most,
                    "burn-jet: ctc_loss takes at most {most} sequences on this device, not {batch}"
                );
            }
        }
    }
}

fn function(operation: &Float) -> Option<&'static str> {
    Some(match operation {
        Float::Exp(_) => "exp",
        Float::Log(_) | Float::Log1p(_) => "a logarithm",
        Float::Erf(_) => "erf",
        Float::Powf(_) | Float::PowfScalar(_) => "powf",
        Float::Cos(_)
        | Float::Sin(_)
        | Float::Tan(_)
        | Float::ArcCos(_)
        | Float::ArcSin(_)
        | Float::ArcTan(_)
        | Float::ArcTan2(_) => "a trigonometric function",
        Float::Cosh(_)
        | Float::Sinh(_)
        | Float::Tanh(_)
        | Float::ArcCosh(_)
        | Float::ArcSinh(_)
        | Float::ArcTanh(_) => "a hyperbolic function",
        _ => return None,
    })
}

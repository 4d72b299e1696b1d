//! burn's convolutions in one and two dimensions, plain and transposed, as passes of one problem.

use burn_ir::{Conv1dOptionsIr, Conv2dOptionsIr, ModuleOperationIr as Module};
use burn_jet_kernels::conv2d::{Options, Pass, pair};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Convolution {
    /// In the report.
    pub name: &'static str,
    pub pass: Pass,
    pub options: Options,
    /// Whether an axis is padded by as much at its end as at its start.
    pub is_even: bool,
    /// For a transposed one, the rows and columns that its result has in addition.
    pub extra: Option<[usize; 2]>,
}

impl Convolution {
    pub fn of(operation: &Module) -> Option<Self> {
        use Pass::*;
        let line = |name, pass, of: &Conv1dOptionsIr| {
            Self::plain(name, pass, [of.stride, of.dilation], of.padding, of.groups)
        };
        let image = |name, pass, of: &Conv2dOptionsIr| {
            Self::plain(name, pass, [of.stride, of.dilation], of.padding, of.groups)
        };
        let transposed = |name, options, extra| Self {
            name,
            pass: InputGradient,
            options,
            is_even: true,
            extra: Some(extra),
        };
        Some(match operation {
            Module::Conv1d(op) => line("conv1d", Output, &op.options),
            Module::Conv1dXBackward(op) => line("conv1d_x_backward", InputGradient, &op.options),
            Module::Conv1dWeightBackward(op) => {
                line("conv1d_weight_backward", WeightGradient, &op.options)
            }
            Module::Conv2d(op) => image("conv2d", Output, &op.options),
            Module::Conv2dXBackward(op) => image("conv2d_x_backward", InputGradient, &op.options),
            Module::Conv2dWeightBackward(op) => {
                image("conv2d_weight_backward", WeightGradient, &op.options)
            }
            Module::ConvTranspose1d(op) => {
                let of = &op.options;
                let options = Options::of_rank(of.stride, of.padding, of.dilation, of.groups);
                transposed("conv_transpose1d", options, pair(of.padding_out, 0))
            }
            Module::ConvTranspose2d(op) => {
                let of = &op.options;
                let options = Options::of_rank(of.stride, of.padding, of.dilation, of.groups);
                transposed("conv_transpose2d", options, of.padding_out)
            }
            _ => return None,
        })
    }

    fn plain<const N: usize>(
        name: &'static str,
        pass: Pass,
        [stride, dilation]: [[usize; N]; 2],
        padding: [(usize, usize); N],
        groups: usize,
    ) -> Self {
        Self {
            name,
            pass,
            options: Options::of_rank(stride, padding.map(|(before, _)| before), dilation, groups),
            is_even: padding.iter().all(|(before, after)| before == after),
            extra: None,
        }
    }

    /// Whether it is a layer's own result, and no gradient.
    pub fn is_forward(&self) -> bool {
        self.pass == Pass::Output || self.extra.is_some()
    }
}

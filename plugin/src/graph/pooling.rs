//! burn's pooling and interpolation, and their gradients, in the kernels' terms.

use burn_ir::{InterpolateModeIr as Mode, InterpolateOptionsIr, ModuleOperationIr as Module};
use burn_jet_kernels::{
    Error,
    pool::{Filter, Problem, Window},
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Pooling {
    pub name: &'static str,
    filter: Filter,
    /// One for each axis, unless the images are resized.
    windows: Vec<Window>,
    corners: bool,
}

impl Pooling {
    pub fn of(operation: &Module) -> Option<Self> {
        // An operation's fields, as arrays with a value for each axis.
        let (one, two) = (|value: usize| [value], |values: [usize; 2]| values);
        macro_rules! max {
            ($name:literal, $op:ident, $axes:ident) => {{
                let windows = [$op.kernel_size, $op.stride, $op.padding, $op.dilation];
                let windows = Window::each(windows.map($axes), $op.ceil_mode);
                Self::new($name, Filter::Max, windows.into())
            }};
        }
        macro_rules! average {
            ($name:literal, $op:ident, $axes:ident) => {{
                let [size, stride, padding] = [$op.kernel_size, $op.stride, $op.padding].map($axes);
                let windows = Window::each([size, stride, padding, size.map(|_| 1)], $op.ceil_mode);
                let counts_padding = $op.count_include_pad;
                Self::new($name, Filter::Average { counts_padding }, windows.into())
            }};
        }
        let adaptive = |name| Self::new(name, Filter::Adaptive, Vec::new());
        Some(match operation {
            Module::MaxPool1d(op) => max!("max_pool1d", op, one),
            Module::MaxPool2d(op) => max!("max_pool2d", op, two),
            Module::MaxPool1dWithIndices(op) => max!("max_pool1d", op, one),
            Module::MaxPool2dWithIndices(op) => max!("max_pool2d", op, two),
            Module::MaxPool1dWithIndicesBackward(op) => max!("max_pool1d_backward", op, one),
            Module::MaxPool2dWithIndicesBackward(op) => max!("max_pool2d_backward", op, two),
            Module::AvgPool1d(op) => average!("avg_pool1d", op, one),
            Module::AvgPool2d(op) => average!("avg_pool2d", op, two),
            Module::AvgPool1dBackward(op) => average!("avg_pool1d_backward", op, one),
            Module::AvgPool2dBackward(op) => average!("avg_pool2d_backward", op, two),
            Module::AdaptiveAvgPool1d(_) => adaptive("adaptive_avg_pool1d"),
            Module::AdaptiveAvgPool2d(_) => adaptive("adaptive_avg_pool2d"),
            Module::AdaptiveAvgPool1dBackward(_) => adaptive("adaptive_avg_pool1d_backward"),
            Module::AdaptiveAvgPool2dBackward(_) => adaptive("adaptive_avg_pool2d_backward"),
            Module::Interpolate(op) => Self::interpolation("interpolate", &op.options)?,
            Module::InterpolateBackward(op) => {
                Self::interpolation("interpolate_backward", &op.options)?
            }
            _ => return None,
        })
    }

    fn new(name: &'static str, filter: Filter, windows: Vec<Window>) -> Self {
        Self {
            name,
            filter,
            windows,
            corners: false,
        }
    }

    fn interpolation(name: &'static str, options: &InterpolateOptionsIr) -> Option<Self> {
        let filter = match options.mode {
            Mode::Nearest => Filter::Nearest,
            Mode::NearestExact => return None,
            Mode::Bilinear => Filter::Linear,
            Mode::Bicubic => Filter::Cubic,
            Mode::Lanczos3 => Filter::Lanczos,
        };
        Some(Self {
            corners: options.align_corners,
            ..Self::new(name, filter, Vec::new())
        })
    }

    pub fn is_gradient(&self) -> bool {
        self.name.ends_with("_backward")
    }

    /// For images or sequences with these `lens`, whose result has the lengths of `size`.
    pub fn problem(&self, lens: &[usize], size: &[usize]) -> Result<Problem, Error> {
        match self.windows.is_empty() {
            true => Problem::resized(self.filter, lens, size, self.corners),
            false => Problem::pooled(self.filter, lens, &self.windows),
        }
    }
}

//! Convolutions of channels-last images, in f32.
//!
//! A thread unfolds the windows of some positions into a matrix that stays in its cache, and multiplies
//! that with the weights or with the gradient. Depthwise layers run over their channels directly.

mod depthwise;
mod target;
mod weights;
mod window;

use std::ops::Range;

use burn_jet_kernels::{
    conv2d::{Pass, Problem},
    dtype::F32,
};
use window::Window;

use crate::{
    Result, Tensor,
    map::{arranged, row_major},
    matmul::Matrix,
    memory::Buffer,
    pool::CHANNELS_LAST,
};

/// The elements of an unfolded matrix, which take half of a common L2.
const UNFOLDED: usize = 1 << 17;
/// Its rows, whatever that takes: fewer would not pay for `gemm`'s packing of the other operand.
const ROWS: Range<usize> = 192..1024;

/// One pass of a convolution of these `operands`, and how many of its images had to be reordered. Weight
/// gradients are row-major, and the other results channels-last.
pub fn convolve(
    problem: &Problem,
    operands: [&Tensor; 2],
    bias: Option<&Tensor>,
) -> Result<(Tensor, usize)> {
    assert!(
        (operands.iter().zip(problem.operands())).all(|(tensor, shape)| tensor.shape() == shape)
    );
    let (dtype, source) = (
        operands[0].dtype(),
        arranged(operands[0], F32, &CHANNELS_LAST)?,
    );
    let copies = |images: &[&Tensor]| images.iter().filter(|x| !x.is_channels_last()).count();
    if problem.pass() == Pass::WeightGradient {
        let gradient = arranged(operands[1], F32, &CHANNELS_LAST)?;
        let result = weights::gradient(problem, &source, &gradient)?;
        return Ok((row_major(&result, dtype)?, copies(&operands)));
    }
    let bias = bias.map(|bias| row_major(bias, F32)).transpose()?;
    let result = target::slide(problem, &source, operands[1], bias.as_ref())?;
    Ok((
        arranged(&result, dtype, &CHANNELS_LAST)?,
        copies(&operands[..1]),
    ))
}

/// One thread's unfolded windows.
struct Unfolded<'a> {
    window: &'a Window<'a>,
    /// The channels of a group.
    channels: usize,
    rows: usize,
    buffer: Buffer,
}

impl<'a> Unfolded<'a> {
    /// How many positions a matrix has at most, for so many `channels` in a group. All have nearly as many.
    fn rows(window: &Window, channels: usize) -> usize {
        let most = (UNFOLDED / (window.taps() * channels).max(1)).clamp(ROWS.start, ROWS.end);
        window.len().div_ceil(window.len().div_ceil(most))
    }

    fn new(window: &'a Window, channels: usize) -> Result<Self> {
        let rows = Self::rows(window, channels);
        let len = usize::from(!window.is_pointwise()) * rows * window.taps() * channels;
        Ok(Self {
            buffer: Buffer::new(len * size_of::<f32>())?,
            window,
            channels,
            rows,
        })
    }

    /// A row for each of the `positions`, with the channels of a `group` at each tap.
    fn matrix(&mut self, positions: Range<usize>, group: usize) -> Matrix<f32> {
        let (window, first) = (self.window, group * self.channels);
        if window.is_pointwise() {
            let pitch = window.source.shape()[1];
            return Matrix::of_rows(
                window.source.at((positions.start * pitch + first) as isize),
                pitch,
            );
        }
        assert!(positions.len() <= self.rows);
        // SAFETY: the buffer has room for so many rows.
        unsafe { window.unfold(positions, first..first + self.channels, self.buffer.start()) };
        Matrix::of_rows(self.buffer.start(), window.taps() * self.channels)
    }
}

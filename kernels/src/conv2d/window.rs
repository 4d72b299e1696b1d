use cubecl::prelude::*;

use super::Problem;
use crate::layout::Divisor;

/// The image, and how a filter moves over it.
///
/// Coordinates are unsigned and wrap, so one comparison finds the padding on both sides.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Window {
    /// The number of output positions, over all images.
    pub pixels: usize,
    output_height: Divisor,
    output_width: Divisor,
    height: usize,
    width: usize,
    image_stride: usize,
    row_stride: usize,
    column_stride: usize,
    step_y: usize,
    step_x: usize,
    padding_y: usize,
    padding_x: usize,
    dilation_y: usize,
    dilation_x: usize,
}

/// Where the first tap of a filter lies for one output position.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Corner {
    y: usize,
    x: usize,
    offset: usize,
}

#[cube]
impl Window {
    /// The corner of an output position. One past the end stands for the last.
    pub fn corner(&self, pixel: usize) -> Corner {
        let (rest, column) = self.output_width.div_mod(min(pixel, self.pixels - 1));
        let (image, row) = self.output_height.div_mod(rest);
        let y = row * self.step_y - self.padding_y;
        let x = column * self.step_x - self.padding_x;
        let offset = image * self.image_stride + y * self.row_stride + x * self.column_stride;
        Corner { y, x, offset }
    }

    /// Whether a tap falls on the image rather than its padding.
    pub fn covers(&self, corner: &Corner, tap_y: usize, tap_x: usize) -> bool {
        corner.y + tap_y * self.dilation_y < self.height
            && corner.x + tap_x * self.dilation_x < self.width
    }

    /// The offset of the first channel under a tap that falls on the image.
    pub fn offset(&self, corner: &Corner, tap_y: usize, tap_x: usize) -> usize {
        let down = self.row_stride * self.dilation_y * tap_y;
        let across = self.column_stride * self.dilation_x * tap_x;
        corner.offset + (down + across)
    }
}

/// The launch argument for an input with the given strides of images, rows and columns.
pub(super) fn window<R: Runtime>(problem: &Problem, strides: [usize; 3]) -> WindowLaunch<R> {
    let options = &problem.options;
    WindowLaunch::new(
        problem.pixels(),
        problem.output[2],
        problem.output[3],
        problem.input[2],
        problem.input[3],
        strides[0],
        strides[1],
        strides[2],
        options.stride[0],
        options.stride[1],
        options.padding[0],
        options.padding[1],
        options.dilation[0],
        options.dilation[1],
    )
}

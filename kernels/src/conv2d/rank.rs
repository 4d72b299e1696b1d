//! A convolution in one dimension is one of images with a single row.

use super::Options;
use crate::Layout;

impl Options {
    /// Those of a convolution in `N` dimensions, which is 1 or 2.
    pub fn of_rank<const N: usize>(
        stride: [usize; N],
        padding: [usize; N],
        dilation: [usize; N],
        groups: usize,
    ) -> Self {
        Self {
            stride: pair(stride, 1),
            padding: pair(padding, 0),
            dilation: pair(dilation, 1),
            groups,
        }
    }
}

/// The height and the width, with `height` for one dimension.
pub fn pair<const N: usize>(values: [usize; N], height: usize) -> [usize; 2] {
    [if N == 1 { height } else { values[0] }, values[N - 1]]
}

/// A shape of three or four axes, as one of images.
pub fn four(shape: &[usize]) -> [usize; 4] {
    match *shape {
        [a, b, width] => [a, b, 1, width],
        _ => shape.try_into().expect("three or four axes"),
    }
}

/// Makes a layout of three axes one of images.
pub fn add_height(layout: &mut Layout) {
    if layout.shape.len() == 3 {
        layout.shape.insert(2, 1);
        layout.strides.insert(2, 0);
    }
}

//! The layouts of a batch of images, and the positions of its elements.

pub const ROW_MAJOR: [usize; 4] = [0, 1, 2, 3];
pub const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

pub fn ravel(index: [usize; 4], shape: [usize; 4]) -> usize {
    ((index[0] * shape[1] + index[1]) * shape[2] + index[2]) * shape[3] + index[3]
}

pub fn unravel(mut position: usize, shape: [usize; 4]) -> [usize; 4] {
    let mut index = [0; 4];
    for axis in (0..4).rev() {
        index[axis] = position % shape[axis];
        position /= shape[axis];
    }
    index
}

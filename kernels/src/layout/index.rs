use super::{Axis, Divisor};
use crate::compat::*;

/// Turns a flat position along some axes into an offset in each tensor that shares them.
#[derive(CubeType, CubeLaunch)]
pub(crate) struct Indexer {
    /// The lengths of the axes, from the innermost. The outermost needs no division.
    lens: Sequence<Divisor>,
    /// For each tensor, the stride of each axis.
    strides: Sequence<Sequence<usize>>,
}

#[cube]
impl Indexer {
    /// The offset, in elements, of `position` in a tensor.
    pub fn offset(&self, position: usize, #[comptime] tensor: usize) -> usize {
        let strides = self.strides.index(tensor);
        let outermost = self.lens.len();
        let mut rest = position;
        let mut offset = 0;
        #[unroll]
        for axis in 0..outermost {
            let (outer, coordinate) = self.lens.index(axis).div_mod(rest);
            offset += coordinate * *strides.index(axis);
            rest = outer;
        }
        offset + rest * *strides.index(outermost)
    }
}

/// The launch argument for `axes`, the innermost first.
pub(crate) fn indexer<R: Runtime>(axes: &[Axis]) -> Arg<R, Indexer> {
    let strides = |tensor: usize| axes.iter().map(|axis| axis.strides[tensor]).collect();
    IndexerLaunch::new(
        axes[..axes.len() - 1].iter().map(|axis| axis.len).collect(),
        (0..axes[0].strides.len()).map(strides).collect(),
    )
}

//! Has the accelerator copy the lines of one head. It fills in zeros past each end.

use super::tile::PANEL;
use crate::{
    View,
    attention::{call::stride, plan::Config, stages::Matrix},
    compat::*,
    cuda::hopper::{copy_box, prefetch_map},
    gemm::{
        load::maps::map_of_lines,
        mainloop::wgmma::{LINE, Stage},
    },
    layout::Divisor,
};

#[derive(CubeType, CubeLaunch)]
pub(super) struct Operand {
    map: TensorMap<u32, Tiled>,
    /// The last item of the batch that has lines of its own.
    last: usize,
    /// How many heads in a row share their lines.
    group: Divisor,
    #[cube(comptime)]
    lines: usize,
}

#[cube]
impl Operand {
    pub fn prefetch(&self) {
        prefetch_map::<Tiled>(&self.map);
    }

    /// Asks for a `matrix`'s lines from the `first` on, as the `place`th operand of a `stage`.
    pub fn request(
        &self,
        matrix: &Matrix,
        first: usize,
        stage: &Stage,
        #[comptime] place: usize,
        #[comptime] config: Config,
    ) {
        let (head, _) = self.group.div_mod(matrix.head);
        let mut corner = Array::<u32>::new(4usize);
        corner[1] = first as u32;
        corner[2] = head as u32;
        corner[3] = min(matrix.batch, self.last) as u32;
        #[unroll]
        for panel in 0..comptime!(config.depths[0] / PANEL) {
            corner[0] = comptime!((panel * PANEL) as u32);
            let start = comptime!(place * config.bytes(self.lines) + panel * self.lines * LINE);
            let into = stage.address + comptime!(start as u32);
            copy_box(into, &self.map, stage.full, &corner, 4usize);
        }
    }
}

/// The argument for a `view` that serves so many `heads`, and is copied so many `lines` at a time.
pub(super) fn operand<R: Runtime>(view: &View, heads: usize, lines: usize) -> Arg<R, Operand> {
    let layout = &view.layout;
    let axes = [3, 2, 1, 0].map(|axis| (layout.shape[axis], layout.strides[axis]));
    let distinct = |axis| match stride(layout, axis) {
        0 => 1,
        _ => layout.shape[axis],
    };
    let map = map_of_lines::<R>(view.handle.clone(), &axes, lines, layout.dtype);
    OperandLaunch::new(map, distinct(0) - 1, heads / distinct(1), lines)
}

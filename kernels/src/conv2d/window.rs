//! Which element of the source a tap meets at a position of the target.
//!
//! With a stride, a position of the input gradient meets only some taps. Positions that are a
//! stride apart meet the same ones, and form a *phase*: a convolution with a stride of 1 and a
//! smaller kernel. So no product is made with a tap that meets no output.
//!
//! Coordinates are unsigned and wrap, so one comparison finds the padding on both sides.

use super::{Pass, Problem};
use crate::{compat::*, layout::Divisor};

/// One axis of the image.
#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub(super) struct Axis {
    /// The length of the source, and the distance between its neighbours in memory.
    pub source: usize,
    pub stride: usize,
    /// The length of the target.
    pub target: usize,
    pub phases: Divisor,
    /// The positions of a phase.
    pub positions: Divisor,
    /// How far the source moves for the next position, and for the next tap.
    pub step: usize,
    pub gap: usize,
    /// The length of the kernel.
    pub kernel: usize,
    /// The phase that has the kernel's first tap, and so the most.
    deepest: usize,
    padding: usize,
    dilation: usize,
    /// How far apart the taps of a phase lie in the kernel.
    skip: Divisor,
    /// The greatest divisor of both the phases and the dilation.
    common: Divisor,
    inverse_gap: usize,
    /// 1 if the taps run backwards, so that the source runs forwards. It is no constant, so that
    /// the output and the input gradient share their kernels.
    backwards: usize,
    /// Whether the kernel allows for several phases.
    #[cube(comptime)]
    pub phased: bool,
}

/// The taps of one phase along one axis.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Phase {
    /// Its first position in the target.
    pub first: usize,
    /// The coordinate in the source that its first tap meets there.
    pub origin: usize,
    pub taps: usize,
    first_tap: usize,
}

#[cube]
impl Axis {
    /// The first position of the phase that has this `turn`.
    fn in_turn(&self, turn: usize) -> usize {
        let first = self.deepest + turn;
        select(first < self.phases.len(), first, first - self.phases.len())
    }

    /// The phase that begins at position `first`.
    fn phase(&self, first: usize) -> Phase {
        let mut first_tap = self.backwards * (self.kernel - 1);
        let mut origin = select(
            self.backwards == 0,
            first - self.padding,
            self.padding - first_tap * self.dilation,
        );
        let mut taps = self.kernel;
        #[allow(clippy::collapsible_if, reason = "CubeCL evaluates both sides of &&")]
        if comptime!(self.phased) {
            if self.phases.len() > 1 {
                // The taps that meet an output are those whose dilated place is `padded`, modulo the stride.
                let padded = first + self.padding;
                let (turns, missed) = self.common.div_mod(padded);
                let (_, turn) = self.skip.div_mod(turns);
                let (_, lowest) = self.skip.div_mod(turn * self.inverse_gap);
                taps = 0;
                if missed == 0 && lowest < self.kernel {
                    let (later, _) = self.skip.div_mod(self.kernel - 1 - lowest);
                    taps = later + 1;
                    first_tap = lowest + later * self.skip.len();
                    // `lift` keeps the dividend from wrapping.
                    let lift = self.kernel * self.dilation;
                    let lifted = padded + lift * self.phases.len();
                    let (met, _) = self.phases.div_mod(lifted - first_tap * self.dilation);
                    origin = met - lift;
                }
            }
        }
        Phase {
            first,
            origin,
            taps,
            first_tap,
        }
    }

    /// The place in the kernel of a phase's tap.
    pub fn in_kernel(&self, phase: &Phase, tap: usize) -> usize {
        phase.first_tap + tap * (self.skip.len() - 2 * self.backwards * self.skip.len())
    }
}

/// Both axes.
#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub(super) struct Window {
    pub down: Axis,
    pub across: Axis,
    pub image_stride: usize,
    /// The positions of a phase, over all images.
    pub pixels: usize,
}

/// A place in the source, or a distance between two.
#[derive(CubeType, Clone, Copy)]
pub(super) struct Spot {
    pub y: usize,
    pub x: usize,
    pub offset: usize,
}

copied_in_kernels!(AxisExpand, PhaseExpand, WindowExpand, SpotExpand);

#[cube]
impl Window {
    /// Takes a phase for each axis off `number`, and returns the rest of it too. The deepest comes
    /// first.
    pub fn phases(&self, number: usize) -> (usize, Phase, Phase) {
        let mut rest = number;
        let mut y = usize::cast_from(0u32);
        let mut x = usize::cast_from(0u32);
        if comptime!(self.down.phased) {
            let (rows, column) = self.across.phases.div_mod(number);
            let (outer, row) = self.down.phases.div_mod(rows);
            rest = outer;
            y = self.down.in_turn(row);
            x = self.across.in_turn(column);
        }
        (rest, self.down.phase(y), self.across.phase(x))
    }

    /// The image, row and column of one of a phase's positions.
    pub fn locate(&self, pixel: usize) -> (usize, usize, usize) {
        let (rows, column) = self.across.positions.div_mod(pixel);
        let (image, row) = self.down.positions.div_mod(rows);
        (image, row, column)
    }

    /// What the first tap meets at a position.
    pub fn corner(&self, down: &Phase, across: &Phase, pixel: usize) -> Spot {
        let (image, row, column) = self.locate(pixel);
        self.corner_at(down, across, image, row, column)
    }

    pub fn corner_at(
        &self,
        down: &Phase,
        across: &Phase,
        image: usize,
        row: usize,
        column: usize,
    ) -> Spot {
        let y = row * self.down.step + down.origin;
        let x = column * self.across.step + across.origin;
        let offset = image * self.image_stride + y * self.down.stride + x * self.across.stride;
        Spot { y, x, offset }
    }

    /// How far a tap, and `channel` further in memory, lies from the first.
    pub fn tap(&self, row: usize, column: usize, channel: usize) -> Spot {
        let (y, x) = (row * self.down.gap, column * self.across.gap);
        let offset = channel + y * self.down.stride + x * self.across.stride;
        Spot { y, x, offset }
    }

    /// Whether a tap falls on the image rather than its padding.
    pub fn covers(&self, corner: &Spot, tap: &Spot) -> bool {
        corner.y + tap.y < self.down.source && corner.x + tap.x < self.across.source
    }
}

#[cube]
impl Window {
    /// The phase of each axis, counted in the order of their first positions.
    pub fn nth_phase(&self, number: usize) -> (Phase, Phase) {
        let (y, x) = self.across.phases.div_mod(number);
        (self.down.phase(y), self.across.phase(x))
    }
}

/// The launch argument for a source with the given strides of images, rows and columns. With
/// `general`, problems with one phase and with several share a kernel.
pub(super) fn window<R: Runtime>(
    problem: &Problem,
    strides: [usize; 3],
    general: bool,
) -> Arg<R, Window> {
    let [source, target] = problem.source_and_target();
    let axis = |axis: usize| {
        let ([step, gap, skip], phases) = (problem.distances(axis), problem.phases(axis));
        AxisLaunch::new(
            source[2 + axis],
            strides[1 + axis],
            target[2 + axis],
            phases,
            problem.positions(axis),
            step,
            gap,
            problem.weight[2 + axis],
            (phases - problem.options.padding[axis] % phases) % phases,
            problem.options.padding[axis],
            problem.options.dilation[axis],
            skip,
            (phases / skip).max(1),
            problem.inverse_gap(axis),
            usize::from(problem.pass == Pass::InputGradient),
            general || problem.phases(0) * problem.phases(1) > 1,
        )
    };
    WindowLaunch::new(axis(0), axis(1), strides[0], problem.pixels())
}

//! Writes a run of channels of the target.

use crate::{compat::*, layout::Buffer};

/// A compact, channels-last target, and its bias.
#[derive(CubeType, CubeLaunch)]
pub(super) struct Channels {
    /// The channels of a group, and of all.
    pub group: usize,
    pub all: usize,
    bias: ComptimeOption<Buffer>,
    bias_stride: usize,
    /// Whether runs divide a group, and the target is bound as vectors.
    #[cube(comptime)]
    whole: bool,
}

#[cube]
impl Channels {
    /// The bias of a run that begins at channel `first` of a group.
    pub fn bias<W: Size>(&self, group: usize, first: usize) -> Vector<f32, W> {
        let mut run = Vector::<f32, W>::new(0.0);
        #[comptime]
        if let ComptimeOption::Some(bias) = &self.bias {
            #[unroll]
            for k in 0..W::value() {
                let channel = group * self.group + min(first + k, self.group - 1);
                run.insert(
                    k,
                    bias.read::<f32, Const<1>>(channel * self.bias_stride)
                        .extract(0usize),
                );
            }
        }
        run
    }

    /// Where a group of channels begins at a position.
    pub fn start(&self, pixel: usize, group: usize) -> usize {
        pixel * self.all + group * self.group
    }

    /// Stores as much of a run as lies within the group that begins at `start`.
    pub fn store<W: Size>(
        &self,
        target: &mut Buffer,
        start: usize,
        first: usize,
        run: Vector<f32, W>,
    ) {
        let offset = start + first;
        if comptime!(self.whole) {
            if first < self.group {
                target.write::<f32, W>(offset, run);
            }
        } else {
            #[unroll]
            for k in 0..W::value() {
                if first + k < self.group {
                    target.write::<f32, Const<1>>(offset + k, Vector::new(run.extract(k)));
                }
            }
        }
    }
}

//! A shape seen as lanes: the runs of elements along one axis, each of which reduces to one value.

use burn::tensor::DType;

use crate::check::{Expected, Reference, positions};

pub struct Lanes {
    shape: Vec<usize>,
    axis: usize,
}

/// The row-major positions of one lane's elements.
#[derive(Clone, Copy)]
pub struct Lane {
    start: usize,
    stride: usize,
    pub len: usize,
}

impl Lane {
    pub fn position(self, step: usize) -> usize {
        self.start + step * self.stride
    }
}

impl Lanes {
    pub fn along(shape: &[usize], axis: usize) -> Self {
        let shape = shape.to_vec();
        Self { shape, axis }
    }

    /// The whole tensor as one lane.
    pub fn whole(shape: &[usize]) -> Self {
        Self::along(&[shape.iter().product()], 0)
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product::<usize>() / self.length()
    }

    pub fn length(&self) -> usize {
        self.shape[self.axis]
    }

    pub fn lane(&self, index: usize) -> Lane {
        let len = self.length();
        let stride = self.shape[self.axis + 1..].iter().product::<usize>();
        let start = index / stride * len * stride + index % stride;
        Lane { start, stride, len }
    }

    /// An output with one element for each lane.
    pub fn reduced(
        &self,
        name: &'static str,
        dtype: DType,
        reference: impl Fn(Lane) -> Reference,
    ) -> Expected {
        let mut shape = self.shape.clone();
        shape[self.axis] = 1;
        Expected::sampled(name, dtype, &shape, self.length(), |i| {
            reference(self.lane(i))
        })
    }

    /// Samples of an output that has an element for each input. `prepare` takes a lane's statistics
    /// once, and returns the reference for any position in that lane.
    pub fn mapped<F: Fn(usize) -> Reference>(
        &self,
        prepare: impl Fn(Lane) -> F,
    ) -> Vec<(usize, Reference)> {
        let mut samples = Vec::new();
        for index in positions(self.count(), self.length()) {
            let lane = self.lane(index);
            let reference = prepare(lane);
            let places = positions(lane.len, 1)
                .into_iter()
                .map(|step| lane.position(step));
            samples.extend(places.map(|position| (position, reference(position))));
        }
        samples
    }
}

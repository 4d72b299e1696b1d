use std::iter;

use cubecl::ir::ElemType;

use super::Plan;
use crate::{
    Direction, Error, Layout, Limits, dtype,
    error::ensure,
    layout::{Axis, BACKWARDS, Geometry, Origin, Span, narrow},
    transform::{Source, Value},
};

/// The fewest positions of an image that its units keep to.
const IMAGE: usize = 32;

/// A checked elementwise expression, with the layout of its result.
#[derive(Debug, Clone)]
pub struct Problem {
    pub(super) source: Source,
    pub(super) output: Layout,
    /// Steps that are stored too, each in its type and with the output's strides.
    pub(super) further: Vec<(Value, ElemType)>,
    /// Where each tensor begins, and then the output.
    pub(super) origins: Vec<Origin>,
    /// The normal form of the tensors and then the output, whose innermost axis alone is kept.
    pub(super) geometry: Geometry,
}

impl Problem {
    /// Every element of `source`, stored as `output` says.
    pub fn new(source: Source, output: Layout) -> Result<Self, Error> {
        Self::of_parts(source, &[], output)
    }

    /// The same where each tensor is narrowed to its `spans`, if it has any. Those are of its last axes.
    pub fn of_parts(
        mut source: Source,
        spans: &[Vec<Span>],
        output: Layout,
    ) -> Result<Self, Error> {
        let spans = spans.iter().map(Vec::as_slice).chain(iter::repeat(&[][..]));
        let parts = source.tensors.iter_mut().zip(spans);
        let parts = parts.map(|(tensor, spans)| narrow(tensor, spans));
        let (mut origins, signed): (Vec<_>, Vec<_>) = parts.collect::<Result<_, _>>()?;
        origins.push(Origin::default());
        source.check(&[])?;
        let plain = source.expression.is_elementwise();
        ensure!(plain, Problem, "the expression needs an axis");
        ensure!(
            output.shape == source.shape,
            Problem,
            "shape {:?} cannot be stored as {:?}",
            source.shape,
            output.shape
        );
        Ok(Self {
            geometry: Geometry::following(&signed, &output),
            further: Vec::new(),
            origins,
            source,
            output,
        })
    }

    /// The same, storing these steps too, each in its type.
    pub fn storing(self, further: Vec<(Value, ElemType)>) -> Self {
        Self { further, ..self }
    }

    /// The step and the layout of each output, the expression's own first.
    pub(super) fn outputs(&self) -> impl Iterator<Item = (Value, Layout)> {
        let own = (self.source.expression.result(), self.output.dtype);
        let all = [own].into_iter().chain(self.further.iter().copied());
        all.map(|(value, dtype)| {
            (
                self.source.expression.for_store(value, dtype),
                Layout {
                    dtype,
                    ..self.output.clone()
                },
            )
        })
    }

    /// The same for an output that begins `first` elements into its buffer.
    pub fn stored_from(mut self, first: usize) -> Self {
        let output = &mut self.origins[self.source.tensors.len()];
        (output.first, output.lowest) = (first, first);
        self
    }

    /// The type in which the steps are computed. A copy converts nothing, and so keeps every bit.
    pub(super) fn arithmetic(&self) -> ElemType {
        let Self { source, output, .. } = self;
        let is_copy = source.expression.is_identity() && self.further.is_empty();
        match is_copy && source.tensors[0].dtype == output.dtype {
            true => output.dtype,
            false => dtype::widened(source.dtype),
        }
    }

    /// The element type of a tensor, or of the output after the last.
    pub(super) fn dtype(&self, tensor: usize) -> ElemType {
        let layout = self.source.tensors.get(tensor);
        layout.unwrap_or(&self.output).dtype
    }

    /// The output's innermost axis.
    pub(super) fn across(&self) -> &Axis {
        &self.geometry.kept[0]
    }

    /// The place among the other axes of one that lies innermost in a tensor.
    pub(super) fn down(&self) -> Option<usize> {
        let mut turned = (0..self.source.tensors.len()).filter(|&t| self.across().strides[t] > 1);
        let others = || self.geometry.reduced.iter();
        turned.find_map(|tensor| others().position(|axis| axis.strides[tensor] == 1))
    }

    /// Whether a tensor is read along `down` rather than across.
    pub(super) fn is_staged(&self, tensor: usize, down: usize) -> bool {
        self.across().strides[tensor] > 1 && self.geometry.reduced[down].strides[tensor] == 1
    }

    /// The vector sizes up to 16 bytes in which `tensors` can be read along `axis`, the widest first.
    /// With `gathers`, a part may be off its vectors' boundaries, or flipped.
    pub(super) fn vectors<'a>(
        &'a self,
        axis: &'a Axis,
        tensors: Vec<usize>,
        gathers: bool,
        limits: &Limits,
    ) -> impl Iterator<Item = usize> + 'a {
        let (geometry, output) = (&self.geometry, self.source.tensors.len());
        let moving = Vec::from_iter(tensors.into_iter().filter(|&t| axis.strides[t] != 0));
        // What has one value for each column is loaded once, however wide.
        let walked = self.by_images().filter(|_| gathers);
        let walked = walked.as_ref().unwrap_or(geometry);
        let streamed = |&&tensor: &&usize| !walked.is_fixed(tensor) || geometry.len() == 1;
        let sizes = moving
            .iter()
            .filter(streamed)
            .map(|&t| self.dtype(t).size());
        let further = self.further.iter().filter(|_| moving.contains(&output));
        let sizes = sizes.chain(further.map(|(_, dtype)| dtype.size()));
        let sizes = limits.vectors(16 / sizes.max().unwrap_or(4));
        let fits = move |vector: usize| {
            let aligned = |&tensor: &usize| {
                let mut all = geometry.kept.iter().chain(&geometry.reduced);
                let origin = self.origins[tensor];
                if gathers && origin.is_part {
                    return matches!(axis.strides[tensor], 1 | BACKWARDS);
                }
                axis.strides[tensor] == 1
                    && origin.first.is_multiple_of(vector)
                    && all.all(|other| {
                        std::ptr::eq(other, axis) || other.strides[tensor].is_multiple_of(vector)
                    })
            };
            vector == 1 || axis.len.is_multiple_of(vector) && moving.iter().all(aligned)
        };
        sizes.filter(move |&vector| fits(vector))
    }

    /// The geometry in which a unit keeps to one image, if a tensor has a value for each image and channel.
    fn by_images(&self) -> Option<Geometry> {
        let (geometry, positions) = (&self.geometry, &self.geometry.reduced[0]);
        let is_of_images = |tensor: usize| {
            self.across().strides[tensor] != 0
                && positions.strides[tensor] == 0
                && !geometry.is_fixed(tensor)
        };
        (positions.len >= IMAGE && (0..self.source.tensors.len()).any(is_of_images)).then(|| {
            let mut geometry = geometry.clone();
            geometry.kept.extend(geometry.reduced.drain(1..));
            geometry
        })
    }

    /// The pairs of a tensor and an output that lie alike, so that one buffer can hold both under `plan`. That
    /// holds for a recorded launch on CUDA, and for no shader.
    pub fn overwritable(&self, plan: &Plan) -> Vec<(usize, usize)> {
        let mut pairs = Vec::new();
        for (output, (_, layout)) in self.outputs().enumerate() {
            let lies_alike = |&tensor: &usize| {
                let (mut axes, own) = (
                    self.geometry.kept.iter().chain(&self.geometry.reduced),
                    self.source.tensors.len(),
                );
                self.dtype(tensor).size() == layout.dtype.size()
                    && self.origins[tensor].first == self.origins[own].first
                    && axes.all(|axis| axis.strides[tensor] == axis.strides[own])
            };
            let tensors = (0..self.source.tensors.len()).filter(lies_alike);
            pairs.extend(tensors.map(|tensor| (tensor, output)));
        }
        pairs.retain(|_| matches!(plan, Plan::Straight { .. }));
        pairs
    }

    /// The geometry whose rows a unit walks down. A single run becomes rows of one vector.
    pub(super) fn rows(&self, vector: usize) -> Geometry {
        if self.geometry.len() > 1 {
            return self.by_images().unwrap_or_else(|| self.geometry.clone());
        }
        let run = self.across();
        let axis = |len, step: usize| Axis {
            len,
            strides: run
                .strides
                .iter()
                .map(|stride| stride.wrapping_mul(step))
                .collect(),
        };
        Geometry {
            kept: vec![axis(vector, 1)],
            reduced: vec![axis(run.len / vector, vector)],
            direction: Direction::Columns,
            ..self.geometry
        }
    }
}

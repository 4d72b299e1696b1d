//! What the networks must give for one image, from f64 loops.

use burn::{
    module::Param,
    nn::conv::ConvTranspose2d,
    tensor::{Tensor, backend::Backend},
};

use super::networks::{Images, Layer, Network};
use crate::{
    check::Reference,
    host::{Host, fold},
};

fn read<B: Backend, const D: usize>(param: &Param<Tensor<B, D>>) -> Vec<f64> {
    Host::new(param.val().into_data()).to_vec()
}

fn bias<B: Backend>(bias: &Option<Param<Tensor<B, 1>>>) -> Vec<f64> {
    read(bias.as_ref().expect("the layer has a bias"))
}

/// `plane(0)`, …, `plane(count - 1)`, each of which takes `cost` products.
fn planes(count: usize, cost: usize, plane: impl Fn(usize) -> Vec<f64> + Sync) -> Vec<Vec<f64>> {
    let join = |mut planes: Vec<_>, more| {
        planes.extend(more);
        planes
    };
    fold(count, cost, |at| vec![plane(at)], join)
}

/// The activations of one image: a row-major plane for each channel.
#[derive(Clone)]
struct Image {
    planes: Vec<Vec<f64>>,
    height: usize,
    width: usize,
}

impl Image {
    /// Slides a window over one plane: `visit(output, tap, value)`. An odd one is padded.
    fn slide(
        &self,
        channel: usize,
        kernel: usize,
        stride: usize,
        mut visit: impl FnMut(usize, usize, f64),
    ) {
        let width = self.width.div_ceil(stride);
        // The outputs at which a tap lies inside an axis of `size`, with the input that it meets.
        let inside = |tap: usize, size: usize| -> Vec<(usize, usize)> {
            let source = |output: usize| (output * stride + tap).checked_sub((kernel - 1) / 2);
            (0..size.div_ceil(stride))
                .filter_map(|output| Some((output, source(output).filter(|&i| i < size)?)))
                .collect()
        };
        let plane = &self.planes[channel];
        for tap in 0..kernel * kernel {
            let columns = inside(tap % kernel, self.width);
            for (row, y) in inside(tap / kernel, self.height) {
                for &(column, x) in &columns {
                    visit(row * width + column, tap, plane[y * self.width + x]);
                }
            }
        }
    }

    fn strided(&self, stride: usize, planes: Vec<Vec<f64>>) -> Self {
        Self {
            planes,
            height: self.height.div_ceil(stride),
            width: self.width.div_ceil(stride),
        }
    }

    fn area(&self, stride: usize) -> usize {
        self.height.div_ceil(stride) * self.width.div_ceil(stride)
    }

    fn clamped(mut self, high: f64) -> Self {
        let values = self.planes.iter_mut().flatten();
        values.for_each(|value| *value = value.clamp(0.0, high));
        self
    }
}

impl<B: Backend> Images<B> for Image {
    /// The batch norm is as it is before training: mean 0, variance 1, no gain.
    fn through(self, layer: &Layer<B>) -> Self {
        let [filters, depth, kernel, _] = layer.conv.weight.dims();
        let (stride, weights) = (layer.conv.stride[0], read(&layer.conv.weight));
        let (taps, area) = (kernel * kernel, self.area(stride));
        let (group_filters, scale) = (
            filters / layer.conv.groups,
            (1.0 + layer.norm.epsilon).powf(-0.5),
        );

        // For each channel and tap, the input under each output.
        let patches = planes(self.planes.len(), taps * area, |channel| {
            let mut patches = vec![0.0; taps * area];
            self.slide(channel, kernel, stride, |output, tap, value| {
                patches[tap * area + output] = value
            });
            patches
        });
        let plane = |filter: usize| {
            let mut plane = vec![0.0; area];
            let group = &patches[filter / group_filters * depth..][..depth];
            let rows = group.iter().flat_map(|patches| patches.chunks(area));
            for (row, weight) in rows.zip(&weights[filter * depth * taps..]) {
                plane
                    .iter_mut()
                    .zip(row)
                    .for_each(|(sum, x)| *sum += x * (weight * scale));
            }
            plane
        };
        self.strided(stride, planes(filters, depth * taps * area, plane))
    }

    fn relu(self) -> Self {
        self.clamped(f64::INFINITY)
    }

    fn relu6(self) -> Self {
        self.clamped(6.0)
    }

    fn plus(mut self, other: Self) -> Self {
        let values = self.planes.iter_mut().flatten();
        values
            .zip(other.planes.iter().flatten())
            .for_each(|(value, other)| *value += other);
        self
    }

    fn max_pool(self, kernel: usize) -> Self {
        let pool = |channel| {
            let mut plane = vec![f64::NEG_INFINITY; self.area(2)];
            self.slide(channel, kernel, 2, |output, _, value| {
                plane[output] = value.max(plane[output])
            });
            plane
        };
        self.strided(2, (0..self.planes.len()).map(pool).collect())
    }

    fn enlarged(self, by: &ConvTranspose2d<B>) -> Self {
        let (weights, bias) = (read(&by.weight), bias(&by.bias));
        let (height, width) = (2 * self.height, 2 * self.width);
        let plane = |filter: usize| {
            let element = |at: usize| {
                let (y, x) = (at / width, at % width);
                let (tap, source) = (y % 2 * 2 + x % 2, y / 2 * self.width + x / 2);
                let weights = weights[4 * filter + tap..].iter().step_by(4 * bias.len());
                let terms = self.planes.iter().zip(weights);
                bias[filter] + terms.map(|(plane, w)| plane[source] * w).sum::<f64>()
            };
            (0..height * width).map(element).collect()
        };
        let planes = planes(bias.len(), self.planes.len() * height * width, plane);
        Self {
            planes,
            height,
            width,
        }
    }

    fn beside(mut self, other: Self) -> Self {
        self.planes.extend(other.planes);
        self
    }
}

/// Every logit of the last of `images`.
pub fn logits<B: Backend>(network: &Network<B>, images: &Host) -> Vec<Reference> {
    let &[_, channels, height, width] = images.shape() else {
        unreachable!("images have four axes");
    };
    let plane = |channel: usize| {
        let start = images.elements() - (channels - channel) * height * width;
        (start..start + height * width)
            .map(|i| images.at(i))
            .collect()
    };
    let planes = (0..channels).map(plane).collect();
    let Image { planes, .. } = network.features(Image {
        planes,
        height,
        width,
    });

    let logit = |bias: f64, term: &(dyn Fn(usize) -> f64 + Sync)| {
        let sum = Reference::sum(planes.len(), term);
        Reference {
            value: sum.value + bias,
            scale: sum.scale + bias.abs(),
        }
    };
    if let Some(head) = &network.pixels {
        let (weights, bias) = (read(&head.weight), bias(&head.bias)[0]);
        let pixel = |at: usize| logit(bias, &|i| planes[i][at] * weights[i]);
        return (0..planes[0].len()).map(pixel).collect();
    }
    let head = network.classes.as_ref().expect("a network has a head");
    let (weights, bias) = (read(&head.weight), bias(&head.bias));
    let mean = |plane: &Vec<f64>| plane.iter().sum::<f64>() / plane.len() as f64;
    let means = Vec::from_iter(planes.iter().map(mean));
    let class = |at: usize| logit(bias[at], &|i| means[i] * weights[i * bias.len() + at]);
    (0..bias.len()).map(class).collect()
}

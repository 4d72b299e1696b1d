//! What ResNet-18 must give, from f64 loops.

use burn::{
    module::Param,
    nn::Linear,
    tensor::{DType, Tensor, backend::Backend},
};

use super::{
    loss::{cross_entropy_gradient, mean_cross_entropy},
    resnet::{CLASSES, ConvNorm, FEATURES, LEARNING_RATE, ResNet},
};
use crate::{
    check::{Expected, Reference},
    host::{Host, fold},
};

fn read<B: Backend, const D: usize>(param: &Param<Tensor<B, D>>) -> Host {
    Host::new(param.val().into_data())
}

/// The activations of one image: a row-major plane for each channel.
struct Image {
    planes: Vec<Vec<f64>>,
    height: usize,
    width: usize,
}

impl Image {
    /// Slides a window, padded by half its size, over one plane: `visit(output, tap, value)`.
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
            let source = |output: usize| (output * stride + tap).checked_sub(kernel / 2);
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

    /// A convolution, then a batch norm as it is before training: mean 0, variance 1, no gain.
    fn through<B: Backend>(&self, layer: &ConvNorm<B>) -> Self {
        let (kernel, stride) = (layer.conv.kernel_size[0], layer.conv.stride[0]);
        let weights = read(&layer.conv.weight).to_vec();
        let taps = self.planes.len() * kernel * kernel;
        let deviation = (1.0 + layer.norm.epsilon).sqrt();

        // The inputs under each output, in the order of a filter's weights.
        let mut patches = vec![0.0; self.area(stride) * taps];
        for channel in 0..self.planes.len() {
            self.slide(channel, kernel, stride, |output, tap, value| {
                patches[output * taps + channel * kernel * kernel + tap] = value;
            });
        }
        let plane = |filter: usize| -> Vec<Vec<f64>> {
            let weights = &weights[filter * taps..][..taps];
            let output = |patch: &[f64]| patch.iter().zip(weights).map(|(x, w)| x * w).sum::<f64>();
            vec![
                patches
                    .chunks(taps)
                    .map(|patch| output(patch) / deviation)
                    .collect(),
            ]
        };
        let planes = fold(
            weights.len() / taps,
            patches.len(),
            plane,
            |mut planes, more| {
                planes.extend(more);
                planes
            },
        );
        self.strided(stride, planes)
    }

    fn max_pool(&self) -> Self {
        let pool = |channel| {
            let mut plane = vec![f64::NEG_INFINITY; self.area(2)];
            self.slide(channel, 3, 2, |output, _, value| {
                plane[output] = value.max(plane[output])
            });
            plane
        };
        self.strided(2, (0..self.planes.len()).map(pool).collect())
    }

    fn relu(mut self) -> Self {
        for value in self.planes.iter_mut().flatten() {
            *value = value.max(0.0);
        }
        self
    }

    fn plus(mut self, other: &Self) -> Self {
        let values = self.planes.iter_mut().flatten();
        for (value, other) in values.zip(other.planes.iter().flatten()) {
            *value += other;
        }
        self
    }
}

struct Classifier {
    weight: Host,
    bias: Host,
}

impl Classifier {
    fn read<B: Backend>(linear: &Linear<B>) -> Self {
        Self {
            weight: read(&linear.weight),
            bias: read(linear.bias.as_ref().expect("the classifier has a bias")),
        }
    }

    fn logit(&self, class: usize, feature: impl Fn(usize) -> f64 + Sync) -> Reference {
        let mut logit = Reference::sum(FEATURES, |i| {
            feature(i) * self.weight.at(i * CLASSES + class)
        });
        logit.value += self.bias.at(class);
        logit
    }
}

/// Every logit of the last image.
pub fn expected_logits<B: Backend>(model: &ResNet<B>, images: &Host) -> Expected {
    let &[batch, channels, height, width] = images.shape() else {
        unreachable!("images have four axes");
    };
    let plane = |channel| {
        let start = ((batch - 1) * channels + channel) * height * width;
        (start..start + height * width)
            .map(|i| images.at(i))
            .collect()
    };
    let planes = (0..channels).map(plane).collect();
    let mut x = Image {
        planes,
        height,
        width,
    }
    .through(&model.stem)
    .relu()
    .max_pool();
    for block in &model.blocks {
        let y = x.through(&block.first).relu().through(&block.second);
        let shortcut = block.shortcut.as_ref().map(|layer| x.through(layer));
        x = y.plus(shortcut.as_ref().unwrap_or(&x)).relu();
    }
    let mean = |plane: &Vec<f64>| plane.iter().sum::<f64>() / plane.len() as f64;
    let features: Vec<f64> = x.planes.iter().map(mean).collect();

    let classifier = Classifier::read(&model.classifier);
    let sample = |class| {
        let mut logit = classifier.logit(class, |i| features[i]);
        // Truncation to TF32 shrinks each of 18 layers by up to 0.1%.
        logit.scale *= 5.0;
        ((batch - 1) * CLASSES + class, logit)
    };
    let samples = (0..CLASSES).map(sample).collect();
    Expected::new("logits", DType::F32, &[batch, CLASSES], samples).or_tf32()
}

/// The weights that the check of a training step starts from.
pub struct Before {
    classifier: Classifier,
    stem: Host,
}

impl Before {
    pub fn read<B: Backend>(model: &ResNet<B>) -> Self {
        Self {
            classifier: Classifier::read(&model.classifier),
            stem: read(&model.stem.conv.weight),
        }
    }
}

/// The outputs of the first training step. Batch norm ties the images together, and a whole batch
/// takes minutes in f64 loops. So the logits, the loss and the classifier's update are checked from
/// the features that the device gave, and the features and the stem's update only for their size,
/// which finds NaN and overflow. The `conv_train` cases check the gradients of a convolution.
pub fn expected_step(before: &Before, targets: &Host, outputs: &[Host]) -> Vec<Expected> {
    let (features, logits) = (&outputs[0], &outputs[1]);
    let batch = targets.elements();
    let feature = |image: usize, i: usize| features.at(image * FEATURES + i);
    let logit = |position: usize| {
        let image = position / CLASSES;
        before
            .classifier
            .logit(position % CLASSES, |i| feature(image, i))
    };
    let slopes: Vec<_> = (0..batch)
        .map(|row| cross_entropy_gradient(logits, targets, row))
        .collect();
    let updated = |position: usize| {
        let (i, class) = (position / CLASSES, position % CLASSES);
        let gradient = Reference::sum(batch, |image| {
            feature(image, i) * slopes[image](class).value
        });
        let step = gradient.times(LEARNING_RATE);
        let weight = before.classifier.weight.at(position);
        Reference {
            value: weight - step.value,
            // The weight itself is rounded to f32, not to TF32.
            scale: step.scale + 1e-4 * weight.abs(),
        }
    };
    let f32 = DType::F32;
    vec![
        Expected::near("features", &[batch, FEATURES], 100.0, |_| 0.0),
        Expected::sampled("logits", f32, &[batch, CLASSES], FEATURES, logit).or_tf32(),
        Expected::scalar("loss", f32, mean_cross_entropy(logits, targets)),
        Expected::sampled("classifier", f32, &[FEATURES, CLASSES], batch, updated).or_tf32(),
        Expected::near("stem", before.stem.shape(), 10.0, |i| before.stem.at(i)),
    ]
}

//! Pooling and interpolation, which are burn's but for the cases that are reductions.

use burn_backend::{
    Shape, TensorMetadata,
    ops::{
        FloatTensorOps, InterpolateMode, InterpolateOptions, MaxPool2dBackward,
        MaxPool2dWithIndices,
    },
};

use super::{is_ours, layout::views};
use crate::{
    Family,
    backend::{Inner, Jet, Ready},
    deferred::{Elementwise, JetTensor, Order, queue},
};

/// A result that holds images.
pub(crate) trait Images {
    /// The same, known to be channels-last.
    fn channels_last(self) -> Self;
}

impl<B: Inner> Images for JetTensor<B> {
    fn channels_last(self) -> Self {
        let order = Order::channels_last(self.dims());
        self.computed_in(order)
    }
}

impl<B: Inner> Images for MaxPool2dWithIndices<Jet<B>> {
    fn channels_last(self) -> Self {
        Self::new(self.output.channels_last(), self.indices)
    }
}

impl<B: Inner> Images for MaxPool2dBackward<Jet<B>> {
    fn channels_last(self) -> Self {
        Self::new(self.x_grad.channels_last())
    }
}

/// The gradient in the `images` of their average pooling, which `by_burn` computes.
pub(crate) fn average_gradient<B: Inner>(
    images: JetTensor<B>,
    gradient: JetTensor<B>,
    by_burn: impl FnOnce(Ready<B>, Ready<B>) -> Ready<B>,
) -> JetTensor<B> {
    const WIDEST_VECTOR: usize = 16;
    queue::flush();
    let shape = images.shape();
    // burn's kernel loads a channels-last gradient in vectors that divide the images' width, even if
    // they do not divide the channels. It reads no image, and takes no vectors for a broadcast one.
    let images = match shape[1].is_multiple_of(WIDEST_VECTOR) || shape.contains(&0) {
        true => images.into_ready(),
        false => {
            let one = B::float_empty(Shape::new([1; 4]), images.device(), images.dtype().into());
            B::float_expand(one, shape)
        }
    };
    JetTensor::ready(by_burn(images, gradient.into_ready())).channels_last()
}

/// The average of each cell of a grid of this `size`.
pub(crate) fn adaptive<B: Inner>(images: JetTensor<B>, size: [usize; 2]) -> JetTensor<B> {
    if size == [1, 1] && is_ours::<B>(Family::Reduce, "adaptive_avg_pool2d", &images) {
        return Jet::<B>::float_mean_dim(Jet::<B>::float_mean_dim(images, 3), 2);
    }
    queue::flush();
    JetTensor::ready(B::adaptive_avg_pool2d(images.into_ready(), size)).channels_last()
}

/// The gradient of that in the `images`.
pub(crate) fn adaptive_gradient<B: Inner>(
    images: JetTensor<B>,
    gradient: JetTensor<B>,
) -> JetTensor<B> {
    if gradient.dims()[2..] == [1, 1]
        && is_ours::<B>(Family::Reduce, "adaptive_avg_pool2d_backward", &images)
    {
        let shape = images.shape();
        return Elementwise::spread(gradient, ((shape[2] * shape[3]) as f64).recip(), shape);
    }
    queue::flush();
    let gradient = B::adaptive_avg_pool2d_backward(images.into_ready(), gradient.into_ready());
    JetTensor::ready(gradient).channels_last()
}

/// The gradient in the `images` of their interpolation.
pub(crate) fn interpolation_gradient<B: Inner>(
    images: JetTensor<B>,
    gradient: JetTensor<B>,
    options: InterpolateOptions,
) -> JetTensor<B> {
    let (shape, [.., high, wide]) = (images.shape(), gradient.dims().dims::<4>());
    let [batch, channels, height, width] = shape.dims();
    let repeats = high.is_multiple_of(height) && wide.is_multiple_of(width);
    if matches!(options.mode, InterpolateMode::Nearest)
        && repeats
        && is_ours::<B>(Family::Reduce, "interpolate_backward", &gradient)
    {
        let cells = [batch, channels, height, high / height, width, wide / width];
        let cells = Jet::<B>::float_reshape(gradient, cells.into());
        let order = cells.order();
        let sums = Jet::<B>::float_sum_dim(Jet::<B>::float_sum_dim(cells, 5), 3);
        return Jet::<B>::float_reshape(sums.computed_in(order), shape);
    }

    // burn's kernel reads the wrong elements wherever it can load channels as vectors: in a
    // channels-last gradient, and in one of a single pixel.
    queue::flush();
    let planes = |[height, width]: [usize; 2]| match high * wide {
        1 => Shape::new([batch * channels, 1, height, width]),
        _ => Shape::new([batch, channels, height, width]),
    };
    let images = B::float_reshape(images.into_ready(), planes([height, width]));
    let gradient = match gradient.dims().contains(&0) {
        true => gradient.into_ready(),
        false => views::row_major("interpolate_backward", gradient, planes([high, wide])),
    };
    let result = B::interpolate_backward(images, gradient, [high, wide], options);
    JetTensor::ready(B::float_reshape(result, shape)).channels_last()
}

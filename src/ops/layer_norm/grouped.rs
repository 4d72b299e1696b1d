//! `GroupNorm` of channels-last images. burn makes a row of each group, normalises that, and reshapes it
//! back. No strides give such rows, so that copy waits, and the norm is taken of the images themselves.

use burn_backend::{DType, FloatDType, Shape, TensorMetadata, ops::FloatTensorOps};
use burn_jet_kernels::{
    layer_norm::LayerNorm,
    transform::{Expression, Value},
    variance::Variance,
};

#[cfg(feature = "autodiff")]
use {
    crate::ops::{channel_sums, reduce},
    burn_jet_kernels::{batch_norm::Terms, transform::Binary},
};

use super::pattern;
use crate::{
    Family,
    graph::{
        Anchor, Inner, Jet, JetTensor, Load, Node, check, queue,
        rows::{Extent, Rows},
    },
};

const NAME: &str = "group_norm";

/// Images, with a row for each group of their channels.
struct InRows;

impl<B: Inner> Anchor<B> for InRows {
    fn compute(
        &self,
        mut operands: Vec<JetTensor<B>>,
        _: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        operands.remove(0).reshaped(result.dims().clone())
    }
}

/// The images of this `shape` that `rows` is waiting to copy.
pub(super) fn images<B: Inner>(rows: &Node<Jet<B>>, shape: &Shape) -> Option<JetTensor<B>> {
    let (_, operands) = rows.anchor::<InRows>()?;
    (operands[0].dims() == shape).then(|| operands[0].held())
}

/// `tensor` under another `shape`, if that begins or ends such a norm. Otherwise it gives `tensor` back.
pub(crate) fn reshape<B: Inner>(
    tensor: JetTensor<B>,
    shape: &Shape,
) -> Result<JetTensor<B>, JetTensor<B>> {
    if let Some(images) = images(&tensor, shape) {
        return Ok(images);
    }
    if let Some((formula, rows)) = pattern::plain(&tensor)
        && let Some(images) = images(&rows, shape)
    {
        let groups = rows.dims()[1];
        drop((tensor, rows));
        return Ok(GroupNorm::new(images, groups, formula).output(&[]));
    }
    let tensor = match pattern::reshape(tensor, shape) {
        Ok(waiting) => return Ok(waiting),
        Err(tensor) => tensor,
    };
    let dims = tensor.dims();
    let makes_rows = tensor.is_channels_last()
        && check::is_kernel_float(tensor.dtype())
        && !tensor.is_empty()
        && matches!(shape[..], [batch, groups, _] if batch == dims[0] && groups < dims[1] && dims[1].is_multiple_of(groups))
        && shape.num_elements() == dims.num_elements();
    if !makes_rows {
        return Err(tensor);
    }
    let kind = (shape.clone(), tensor.dtype());
    let rows = JetTensor::anchored(InRows, vec![tensor], kind);
    rows.prefer(2);
    Ok(rows)
}

/// A norm whose statistics are known. Its result and its gradient are elementwise work, in f32.
pub(super) struct GroupNorm<B: Inner> {
    images: JetTensor<B>,
    #[cfg(feature = "autodiff")]
    groups: usize,
    /// For each image and channel: the mean of its group, and one over its standard deviation.
    mean: JetTensor<B>,
    scale: JetTensor<B>,
}

impl<B: Inner> GroupNorm<B> {
    /// One reading gives each channel's moments, from which those of the groups follow.
    pub fn new(images: JetTensor<B>, groups: usize, formula: LayerNorm) -> Self {
        queue::flush();
        images.value();
        let (dims, members) = (images.dims(), images.dims()[1] / groups);
        let len = formula.len / members;
        let channels = images.clone().reshaped(Shape::new([dims[0], dims[1], len]));
        let mut rows = Rows::like(Family::Reduce, NAME, &channels, Extent::First(2));
        (rows.dtype, rows.totals) = (DType::F32, Some(DType::F32));
        let mut load = Load::new(DType::F32);
        let x = load.read_stored(channels);
        Variance { len, is_mean: true }.forward(&mut load.expression, x);
        let (variances, mut totals) = rows.launch(load);

        let mut shape = vec![1; dims.len()];
        shape[..2].copy_from_slice(&dims[..2]);
        let [variances, sums] =
            [variances, totals.remove(0)].map(|it| it.reshaped(shape.clone().into()));
        let mean = sums_over(sums.clone(), groups, formula.len);
        let scale = over_groups(
            [sums, variances, mean.clone()],
            groups,
            |e, [sum, variance, mean]| {
                formula.scale_of_parts(e, [sum, variance], mean, members);
            },
        );
        Self {
            images,
            #[cfg(feature = "autodiff")]
            groups,
            mean,
            scale,
        }
    }

    /// The result, with any gain and then any shift of each channel.
    pub fn output(&self, parameters: &[JetTensor<B>]) -> JetTensor<B> {
        let steps = [Jet::<B>::float_mul, Jet::<B>::float_add].into_iter();
        let steps = steps.zip(parameters);
        let value = steps.fold(self.normalised(), |x, (step, own)| step(x, wide(own)));
        Jet::<B>::float_cast(value, self.images.dtype().into())
    }

    /// The gradients in the images, the gain and the shift, of those that are `wanted`. One reading gives all their sums.
    #[cfg(feature = "autodiff")]
    pub fn gradients(
        self,
        gradient: JetTensor<B>,
        gain: Option<JetTensor<B>>,
        wanted: [bool; 3],
    ) -> [Option<JetTensor<B>>; 3] {
        gradient.prefer(1);
        gradient.claim();
        let again = wanted[0].then(|| gradient.clone());
        let mut load = Load::for_map(DType::F32);
        let [x, mean, scale] =
            [&self.images, &self.mean, &self.scale].map(|it| load.read_stored(it.clone()));
        let g = load.read_unless_shared(gradient, 0);
        let centred = load.expression.binary(Binary::Sub, x, mean);
        let terms = Terms::Products(g, load.expression.binary(Binary::Mul, centred, scale));
        let channels = (&self.images, vec![0, 1]);
        let sums = channel_sums::of(
            "group_norm_backward",
            channels,
            (load, terms),
            vec![DType::F32],
        );
        let sums = [0, 1].map(|at| sums[at].clone().reshaped(self.mean.shape()));

        let dtype = self.images.dtype();
        let of_images = again.map(|gradient| {
            let gained = |x: JetTensor<B>| gain.iter().map(wide).fold(x, Jet::<B>::float_mul);
            let count = self.images.dims()[1..].iter().product::<usize>() / self.groups;
            let [mean, slope] = sums.clone().map(|sums| match &gain {
                None => sums_over(sums, self.groups, count),
                Some(gain) => over_groups([sums, gain.clone()], self.groups, |e, [sums, gain]| {
                    let terms = e.binary(Binary::Mul, sums, gain);
                    share(e, terms, count);
                }),
            });
            let along = Jet::<B>::float_add(Jet::<B>::float_mul(self.normalised(), slope), mean);
            let across = Jet::<B>::float_sub(gained(wide(&gradient)), along);
            Jet::<B>::float_cast(self.scaled(across), dtype.into())
        });
        let [shift, gain] = sums.map(|sums| {
            move || {
                let (shape, mut load) = (sums.shape(), Load::new(DType::F32));
                let channels = Shape::new([shape[1]]);
                load.read_stored(sums);
                reduce::sum_of(load, (shape, dtype), vec![0], channels)
            }
        });
        [of_images, wanted[1].then(gain), wanted[2].then(shift)]
    }

    fn normalised(&self) -> JetTensor<B> {
        self.scaled(Jet::<B>::float_sub(wide(&self.images), self.mean.clone()))
    }

    fn scaled(&self, x: JetTensor<B>) -> JetTensor<B> {
        Jet::<B>::float_mul(x, self.scale.clone())
    }
}

fn wide<B: Inner>(x: &JetTensor<B>) -> JetTensor<B> {
    Jet::<B>::float_cast(x.clone(), FloatDType::F32)
}

/// For each image and channel, the sum of its group's values in `of_channels`, over `count`.
fn sums_over<B: Inner>(of_channels: JetTensor<B>, groups: usize, count: usize) -> JetTensor<B> {
    over_groups([of_channels], groups, |e, [own]| share(e, own, count))
}

fn share(e: &mut Expression, terms: Value, count: usize) {
    let sum = e.row_sum(terms);
    e.scaled(sum, (count as f32).recip());
}

/// A `formula` over rows, of `tensors` with a value for each image and channel. Its rows are the groups.
fn over_groups<B: Inner, const N: usize>(
    tensors: [JetTensor<B>; N],
    groups: usize,
    formula: impl FnOnce(&mut Expression, [Value; N]),
) -> JetTensor<B> {
    let shape = tensors[0].shape();
    let in_rows = tensors.map(|it| {
        let images = it.dims()[0];
        it.reshaped(Shape::new([images, groups, shape[1] / groups]))
    });
    let rows = Rows::like(Family::Reduce, NAME, &in_rows[0], Extent::Along(2));
    let mut load = Load::new(DType::F32);
    let values = in_rows.map(|it| load.read_stored(it));
    formula(&mut load.expression, values);
    rows.launch(load).0.reshaped(shape)
}

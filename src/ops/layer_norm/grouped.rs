//! `GroupNorm` of channels-last images. burn makes a row of each group, normalises that, and reshapes it
//! back. No strides give such rows, so that copy waits, and the norm is taken of the images themselves.

use burn_backend::{DType, FloatDType, Shape, TensorMetadata, ops::FloatTensorOps};
use burn_jet_kernels::{layer_norm::LayerNorm, transform::Expression};

use super::pattern::Norms;
use crate::{
    Family,
    graph::{
        Anchor, Inner, Jet, JetTensor, Load, Node, check, queue,
        rows::{Extent, Rows},
    },
};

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

/// The formula and the input of `tensor`, if it is a waiting norm of rows that nothing else needs.
pub(super) fn plain_norm<L: Norms>(tensor: &Node<L>) -> Option<(LayerNorm, L::Tensor)> {
    let (formula, operands) = L::waiting(tensor).filter(|_| !tensor.is_shared())?;
    let [rows] = operands.into_vec().try_into().ok()?;
    formula.is_centred.then_some((formula, rows))
}

/// `tensor` under another `shape`, if that begins or ends such a norm. Otherwise it gives `tensor` back.
pub(crate) fn reshape<B: Inner>(
    tensor: JetTensor<B>,
    shape: &Shape,
) -> Result<JetTensor<B>, JetTensor<B>> {
    if let Some(images) = images(&tensor, shape) {
        return Ok(images);
    }
    if let Some((formula, rows)) = plain_norm(&tensor)
        && let Some(images) = images(&rows, shape)
    {
        let groups = rows.dims()[1];
        drop((tensor, rows));
        return Ok(GroupNorm::new(images, groups, formula).output());
    }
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
    epsilon: f32,
    /// For each image and channel, those of its group.
    mean: JetTensor<B>,
    variance: JetTensor<B>,
}

impl<B: Inner> GroupNorm<B> {
    pub fn new(images: JetTensor<B>, groups: usize, formula: LayerNorm) -> Self {
        queue::flush();
        images.value();
        let mean = means(wide(&images), groups);
        let centred = Jet::<B>::float_sub(wide(&images), mean.clone());
        let variance = means(Jet::<B>::float_mul(centred.clone(), centred), groups);
        Self {
            images,
            epsilon: formula.epsilon,
            mean,
            variance,
        }
    }

    pub fn output(&self) -> JetTensor<B> {
        Jet::<B>::float_cast(self.normalised(), self.images.dtype().into())
    }

    /// The gradient in the images, given that in the output.
    #[cfg(feature = "autodiff")]
    pub fn gradient(self, gradient: JetTensor<B>, groups: usize) -> JetTensor<B> {
        gradient.compute_channels_last();
        let mean = means(wide(&gradient), groups);
        let slope = means(
            Jet::<B>::float_mul(wide(&gradient), self.normalised()),
            groups,
        );
        let along = Jet::<B>::float_add(Jet::<B>::float_mul(self.normalised(), slope), mean);
        let across = Jet::<B>::float_sub(wide(&gradient), along);
        Jet::<B>::float_cast(self.scaled(across), self.images.dtype().into())
    }

    fn normalised(&self) -> JetTensor<B> {
        self.scaled(Jet::<B>::float_sub(wide(&self.images), self.mean.clone()))
    }

    fn scaled(&self, x: JetTensor<B>) -> JetTensor<B> {
        let variance = Jet::<B>::float_add_scalar(self.variance.clone(), self.epsilon.into());
        Jet::<B>::float_mul(x, Jet::<B>::float_recip(Jet::<B>::float_sqrt(variance)))
    }
}

fn wide<B: Inner>(x: &JetTensor<B>) -> JetTensor<B> {
    Jet::<B>::float_cast(x.clone(), FloatDType::F32)
}

/// For each image and channel, the mean of its group. Each channel's comes first, since those are
/// neighbours in memory.
fn means<B: Inner>(images: JetTensor<B>, groups: usize) -> JetTensor<B> {
    let of_channels = (2..images.rank()).fold(images, Jet::<B>::float_mean_dim);
    let (shape, members) = (of_channels.shape(), of_channels.dims()[1] / groups);
    let in_rows = of_channels.reshaped(Shape::new([shape[0], groups, members]));
    let rows = Rows::like(Family::Reduce, "group_norm", &in_rows, Extent::Along(2));
    let mut load = Load::new(DType::F32);
    let own = load.read_stored(in_rows);
    let sum = load.expression.row_sum(own);
    load.expression.scaled(sum, (members as f32).recip());
    rows.launch(load).0.reshaped(shape)
}

//! Permutations, reshapes and expansions. Each is a view wherever the strides allow one.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use burn_backend::{Scalar, Shape, TensorMetadata};
use burn_jet_kernels::{Layout, Limits, View, map, transform::Binary};
use cubecl::{Runtime, client::ComputeClient};

use super::{
    Elementwise, Fallback, Inner, Jet, JetNode, JetTensor, Node, Op, Stored, burn::Scope, check,
    launch, rounded,
};
#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Config, Family,
    runtime::{Job, Launch, Launched, Primitive, element},
};

impl<B: Inner> JetTensor<B> {
    /// The view whose axis `i` is axis `axes[i]` of this tensor.
    pub(crate) fn permuted(self, axes: &[usize]) -> Self {
        let shape = self.shape().permuted(axes).unwrap_or_else(|_| {
            panic!(
                "burn-jet: {axes:?} is no permutation of shape {:?}",
                &self.dims()[..]
            )
        });
        if self.is_empty() {
            return self.zeros_as(shape);
        }
        let is_whole = |x: &JetNode<B>| x.dims().len() == axes.len();
        match self.repeated() {
            Some(Repeated::Value(value)) => {
                Self::filled(self.device(), (shape, self.dtype()), value)
            }
            Some(Repeated::Tensor(x, factor)) if is_whole(&x) => {
                x.held().permuted(axes).spread(factor, shape)
            }
            Some(Repeated::Tensor(x, factor)) => x.held().spread(factor, shape),
            None => {
                let layout = self.value().layout().permuted(axes);
                self.viewed(layout)
            }
        }
    }

    /// This tensor, repeated along its axes of length 1 and along new leading ones.
    pub(crate) fn expanded(self, shape: Shape) -> Self {
        let dims = self.dims();
        let new = shape.len().checked_sub(dims.len());
        let fits = |new: &usize| (dims.iter().zip(&shape[*new..])).all(|(a, b)| a == b || *a == 1);
        let new = new.filter(fits).unwrap_or_else(|| {
            panic!(
                "burn-jet: shape {:?} does not expand to {:?}",
                &dims[..],
                &shape[..]
            )
        });
        if shape.contains(&0) {
            return self.zeros_as(shape);
        }
        let mut layout = self.value().layout();
        let kept =
            (dims.iter().zip(&layout.strides)).map(|(&len, &stride)| stride * usize::from(len > 1));
        layout.strides = vec![0; new].into_iter().chain(kept).collect();
        layout.shape = shape.to_vec();
        self.viewed(layout)
    }

    /// This tensor, so many `times` along `axis`, if that is of length 1 and so needs no copy.
    pub(crate) fn repeated_in_place(&self, axis: usize, times: usize) -> Option<Self> {
        let shape = self.shape().repeat(axis, times).ok()?;
        (self.dims()[axis] == 1).then(|| self.clone().expanded(shape))
    }

    /// The same elements under another `shape`.
    pub(crate) fn reshaped(self, shape: Shape) -> Self {
        let dims = self.dims();
        if shape == *dims {
            return self;
        }
        assert!(
            shape.num_elements() == dims.num_elements(),
            "burn-jet: shape {:?} cannot be reshaped to {:?}",
            &dims[..],
            &shape[..]
        );
        if self.is_empty() {
            return self.zeros_as(shape);
        }
        if let Some(waiting) = self.reshaped_unwritten(&shape) {
            return waiting;
        }
        let planned = self.turned().filter(|_| self.is_recorded());
        let planned = planned.map(|axis| Layout::with_innermost(element(self.dtype()), dims, axis));
        let tensor = match planned.is_some_and(|layout| layout.reshaped(&shape).is_none()) {
            true => self.row_major("reshape"),
            false => self,
        };
        match tensor.value().layout().reshaped(&shape) {
            Some(layout) => tensor.viewed(layout),
            None => tensor.row_major("reshape").reshaped(shape),
        }
    }

    /// This tensor, compact and row-major. If that takes a copy, the report names `operator` for it.
    pub(crate) fn row_major(self, operator: &'static str) -> Self {
        if !self.is_shared() {
            self.prefer(self.rank() - 1);
        }
        let layout = self.value().layout();
        if layout.is_row_major() || self.is_empty() {
            return self.viewed(layout);
        }
        if Fallback::of_sizes(Family::Layout, operator, &self, self.dims()) {
            let mut scope = Scope::on(None);
            let tensor = scope.take(self);
            let copy = scope.run(operator, || tensor.into_contiguous());
            return scope.give(copy);
        }
        let outputs = vec![(self.shape(), self.dtype())];
        launch(Family::Layout, operator, vec![self], outputs, Straightening).remove(0)
    }

    /// Computes these images channels-last if they are waiting elementwise work, whatever their
    /// operands are.
    pub(crate) fn compute_channels_last(&self) {
        let is_waiting = matches!(self.recorded(), Some((Op::Elementwise(_), _)));
        if is_waiting && !Config::current().is_disabled(Family::Layout) {
            self.prefer(1);
            self.value();
        }
    }

    /// The buffer of this tensor, read as `layout` says.
    fn viewed(self, layout: Layout) -> Self {
        let (device, is_statistic) = (self.device(), self.notes.is_statistic.load(Relaxed));
        let Stored { tensor, outcome } = self.into_value();
        let tensor = tensor.viewed(layout);
        let view = Self::ready(device, Stored { tensor, outcome });
        view.notes.is_statistic.store(is_statistic, Relaxed);
        view
    }

    /// This tensor under another `shape`, if it is waiting work that can go on waiting.
    fn reshaped_unwritten(&self, shape: &Shape) -> Option<Self> {
        let kind = (shape.clone(), self.dtype());
        let (x, factor) = match self.repeated() {
            Some(Repeated::Value(value)) => return Some(Self::filled(self.device(), kind, value)),
            Some(Repeated::Tensor(x, factor)) => (x, factor),
            // A function of one stored tensor is that function of its view.
            None => {
                let (Op::Elementwise(op), operands) = self.recorded()? else {
                    return None;
                };
                let [x] = &operands[..] else { return None };
                let is_view =
                    x.dims() == self.dims() && x.stored()?.layout().reshaped(shape).is_some();
                let view = || vec![x.held().reshaped(shape.clone())];
                return (is_view && !self.is_shared()).then(|| op.record(view(), kind));
            }
        };
        // The leading axes along which the value differs must stay as they are.
        let own = x.dims().iter().rposition(|&len| len > 1);
        let mut small = x.dims()[..own.map_or(0, |axis| axis + 1)].to_vec();
        if !self.dims().starts_with(&small) || !shape.starts_with(&small) {
            return None;
        }
        small.resize(shape.num_dims(), 1);
        Some(x.held().reshaped(small.into()).spread(factor, kind.0))
    }

    /// What this tensor repeats, if it is waiting to. burn's `Autodiff` spreads the gradient of a sum
    /// by a product with ones.
    fn repeated(&self) -> Option<Repeated<B>> {
        let (Op::Elementwise(op), operands) = self.recorded()? else {
            return None;
        };
        match (op, &operands[..]) {
            (Elementwise::Fill(value), _) => Some(Repeated::Value(value)),
            (Elementwise::Spread(factor), [x]) => Some(Repeated::Tensor(x.clone(), factor)),
            (Elementwise::Binary(Binary::Mul), [ones, x])
                if x.dims() != self.dims() && check::is_kernel_float(self.dtype()) =>
            {
                let is_one =
                    |ones: &JetNode<B>| ones.fill().is_some_and(|value| value.elem::<f64>() == 1.0);
                let factor = match ones.recorded()? {
                    _ if is_one(ones) => 1.0,
                    (Op::Elementwise(Elementwise::Scalar(Binary::Mul, factor)), ones)
                        if is_one(&ones[0]) =>
                    {
                        rounded(factor, self.dtype()).into()
                    }
                    _ => return None,
                };
                Some(Repeated::Tensor(x.clone(), factor))
            }
            _ => None,
        }
    }
}

impl<B: Inner> Node<Jet<B>> {
    /// The one value that this tensor is waiting to be filled with.
    pub(crate) fn fill(&self) -> Option<Scalar> {
        match self.recorded()? {
            (Op::Elementwise(Elementwise::Fill(value)), _) => Some(value),
            _ => None,
        }
    }

    /// This tensor with length 1 along `axis`, if it has that already or is a view that repeats there.
    pub(crate) fn unexpanded(self: &Arc<Self>, axis: usize) -> Option<JetTensor<B>> {
        if self.dims()[axis] == 1 {
            return Some(self.held());
        }
        let mut layout = self.stored()?.layout();
        layout.shape[axis] = 1;
        (layout.strides[axis] == 0 && !self.is_empty()).then(|| self.held().viewed(layout))
    }
}

enum Repeated<B: Inner> {
    Value(Scalar),
    /// A smaller tensor, times a factor.
    Tensor(JetNode<B>, f64),
}

/// The permutation of `rank` axes that swaps two.
pub(crate) fn swap(rank: usize, a: usize, b: usize) -> Vec<usize> {
    let mut axes = Vec::from_iter(0..rank);
    axes.swap(a, b);
    axes
}

#[derive(PartialEq, Eq, Hash)]
struct Straightening;

impl Job for Straightening {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        let view = inputs.remove(0);
        let output = Layout::row_major(view.layout.dtype, &view.layout.shape);
        let (output, plan) = map::copy(client, limits, view, output)?;
        Ok(Launch::new(vec![output], plan).with_copies(1))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let (Layout { dtype, shape, .. }, input) = (inputs[0].layout(), &inputs[0]);
        let output = cpu::copy(input, *dtype, &Vec::from_iter(0..shape.len()))?;
        Ok(Launch::new(vec![output], cpu::TILES).with_copies(1))
    }
}

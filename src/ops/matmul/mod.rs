//! Products of float matrices, and linear layers. A product waits for the elementwise work after it.

#[cfg(feature = "autodiff")]
pub(crate) mod gradient;

use burn_backend::{DType, FloatDType, Shape, ops::FloatTensorOps};
use burn_jet_kernels::{
    Limits, View,
    gemm::Fused,
    map::Span,
    matmul::{self as kernel, Operand, Problem},
    transform::Expression,
};
use cubecl::{Runtime, client::ComputeClient};

use super::repeated_heads;
#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Config, Family,
    graph::{
        Anchor, Fallback, Host, Inner, Jet, JetNode, JetTensor, Node, OnStore, Op, check, launch,
        queue, views::swap,
    },
    runtime::{Engine, Job, Launch, Launched, element},
    workarounds::empty,
};

const NAME: &str = "matmul";

/// The product of the matrices in the last two axes, whose other axes broadcast.
pub(crate) fn call<B: Inner>(a: JetTensor<B>, b: JetTensor<B>) -> JetTensor<B> {
    under(Config::current(), a, b)
}

/// The same under other settings than those in force.
pub(crate) fn under<B: Inner>(config: Config, a: JetTensor<B>, b: JetTensor<B>) -> JetTensor<B> {
    if let Some(zeros) = empty::matmul(&a, &b) {
        return zeros;
    }
    check::same_device(NAME, &a, &b);
    if a.dtype() != b.dtype() {
        return of_two_dtypes(a, b);
    }
    let shape = check::multiplied(&a, &b);
    if let Some(fallback) = fallback([&a, &b], &shape, &config) {
        fallback.record(Family::Matmul, NAME, &config);
        queue::flush();
        return by_burn!(float_matmul(a, b));
    }
    let [(a, left), (b, right)] = [a, b].map(whole_and_part);
    queue::flush();
    a.value();
    // Attention may yet read it without a copy.
    if !repeated_heads::is_waiting(&b) {
        b.value();
    }
    let kind = (shape, a.dtype());
    let product = Product {
        spans: [left, right],
        tf32: config.tf32,
    };
    JetTensor::anchored(product, vec![a, b], kind)
}

/// Such a product has the type of `a`, as burn's fusion gives it. A linear layer of halves has one if its
/// weights are quantized. burn's own kernel would read the bits of `b` as that type.
fn of_two_dtypes<B: Inner>(a: JetTensor<B>, b: JetTensor<B>) -> JetTensor<B> {
    let dtype = a.dtype();
    let wide = match [dtype, b.dtype()].contains(&DType::F64) {
        true => FloatDType::F64,
        false => FloatDType::F32,
    };
    let [a, b] = [a, b].map(|x| Jet::<B>::float_cast(x, wide));
    Jet::<B>::float_cast(call(a, b), dtype.into())
}

/// The gradient of a linear layer's weights: one product, whose depth is all of the batch.
pub(crate) fn weight_gradient<B: Inner>(x: JetTensor<B>, gradient: JetTensor<B>) -> JetTensor<B> {
    let [x, gradient] = [x, gradient].map(|tensor| {
        let (&width, batch) = tensor.dims().split_last().expect("it has features");
        let rows = Shape::new([batch.iter().product(), width]);
        tensor.reshaped(rows)
    });
    call(x.permuted(&swap(2, 0, 1)), gradient)
}

/// The operands of `tensor`, if it is a product of two whole tensors that has yet to run.
pub(crate) fn waiting<B: Inner>(tensor: &JetNode<B>) -> Option<[JetNode<B>; 2]> {
    let (product, operands) = tensor.anchor::<Product>()?;
    let is_whole = product.spans.iter().all(Vec::is_empty);
    operands.into_vec().try_into().ok().filter(|_| is_whole)
}

fn fallback<B: Inner>(
    operands: [&JetTensor<B>; 2],
    shape: &Shape,
    config: &Config,
) -> Option<Fallback> {
    let (limits, dtype) = (operands[0].device().limits(), operands[0].dtype());
    let sizes = [operands[0].dims(), operands[1].dims(), shape].map(Shape::num_elements);
    let largest = sizes.into_iter().max().unwrap_or(0);
    let is_foreign = B::Engine::IS_GPU && !check::is_kernel_float(dtype);
    let theirs = limits.any_tensor_cores
        && dtype != DType::F32
        && !is_foreign
        && !limits.multiplies_on_tensor_cores(element(dtype));
    let is_wide = shape[shape.len() - 2..]
        .iter()
        .all(|&len| len > kernel::STREAMED_ROWS);
    let slower = Fallback::Slower("half precision on tensor cores that only burn can use");
    Fallback::common(Family::Matmul, NAME, limits, largest, config)
        .or(is_foreign.then_some(Fallback::Dtype(dtype)))
        .or((theirs && is_wide && !config.strict).then_some(slower))
}

/// The tensor that a waiting slice or flip is of, and its spans. Any other tensor has none.
fn whole_and_part<B: Inner>(tensor: JetTensor<B>) -> (JetTensor<B>, Vec<Span>) {
    if let Some((Op::Anchor(anchor), whole)) = tensor.recorded()
        && let Some(spans) = anchor.spans()
    {
        return (whole[0].held(), spans.to_vec());
    }
    (tensor, Vec::new())
}

/// A checked call, less its tensors.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Product {
    /// What is read of each operand.
    spans: [Vec<Span>; 2],
    tf32: bool,
}

impl Product {
    fn launch<B: Inner>(
        &self,
        tensors: Vec<JetTensor<B>>,
        outputs: Vec<(Shape, DType)>,
        on_store: Option<OnStore>,
    ) -> Vec<JetTensor<B>> {
        let product = self.clone();
        launch(
            Family::Matmul,
            NAME,
            tensors,
            outputs,
            Multiplying { product, on_store },
        )
    }
}

impl<B: Inner> Anchor<B> for Product {
    fn compute(
        &self,
        operands: Vec<JetTensor<B>>,
        _: Expression,
        result: &Node<Jet<B>>,
    ) -> JetTensor<B> {
        let outputs = vec![(result.dims().clone(), result.dtype())];
        self.launch(operands, outputs, None).remove(0)
    }

    fn host(&self) -> Option<&dyn Host<B>> {
        B::Engine::IS_GPU.then_some(self)
    }
}

impl<B: Inner> Host<B> for Product {
    fn compute_with(&self, tensors: Vec<JetTensor<B>>, on_store: OnStore) -> Vec<JetTensor<B>> {
        self.launch(tensors, on_store.kinds(), Some(on_store))
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Multiplying {
    product: Product,
    on_store: Option<OnStore>,
}

impl Job for Multiplying {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        mut inputs: Vec<View>,
    ) -> Launched {
        let [a, b] = [0, 1].map(|at| Operand::new(&inputs[at], &self.product.spans[at]));
        let handles = Vec::from_iter(inputs.iter().map(|view| view.handle.clone()));
        let fused = match &self.on_store {
            None => Fused::nothing(inputs[0].layout.dtype),
            Some(on_store) => on_store.fused(inputs.split_off(2)).0,
        };
        let problem = Problem::new([a?, b?], fused)?;
        let plan = kernel::plan(&problem, limits, self.product.tf32);
        let output = kernel::launch(client, limits, &problem, &plan, &handles)?;
        let name = match &self.on_store {
            None => plan.to_string(),
            Some(on_store) => on_store.describe(plan),
        };
        Ok(Launch::new(output.values, name).with_copies(output.copies))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        Ok(Launch::new(
            vec![cpu::matmul(&inputs[0], &inputs[1])?],
            "gemm",
        ))
    }
}

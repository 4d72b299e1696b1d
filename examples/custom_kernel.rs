//! A project's own kernel and its gradient, on burn-jet: the snake activation, `x + sin²(x)`.
//!
//! The module `project` is what a project on stock burn has already. The swap adds `forwarding`.

use burn::tensor::{Tensor, TensorPrimitive, Tolerance, backend::AutodiffBackend};

use crate::project::Snake;

mod forwarding {
    use burn::{
        backend::autodiff::checkpoint::strategy::CheckpointStrategy,
        tensor::ops::{FloatTensor, FloatTensorOps},
    };
    use burn_jet::{Autodiff, Jet, OnGpu};

    use crate::project::Snake;

    impl<B: OnGpu + Snake> Snake for Jet<B> {
        fn snake(x: FloatTensor<Self>) -> FloatTensor<Self> {
            let device = Self::float_device(&x);
            Self::with_cube("snake", &device, |cube| cube.wrap(B::snake(cube.unwrap(x))))
        }
    }

    impl<B: OnGpu + Snake, C: CheckpointStrategy> Snake for Autodiff<Jet<B>, C> {
        fn snake(x: FloatTensor<Self>) -> FloatTensor<Self> {
            Self::from_burn(burn::backend::Autodiff::<Jet<B>, C>::snake(
                Self::into_burn(x),
            ))
        }
    }
}

mod project {
    use burn::{
        backend::{
            Autodiff,
            autodiff::{
                checkpoint::{base::Checkpointer, strategy::CheckpointStrategy},
                grads::Gradients,
                ops::{Backward, Ops, OpsKind},
            },
        },
        tensor::{TensorMetadata, backend::Backend, ops::FloatTensor},
    };
    use burn_cubecl::{
        BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement, kernel::into_contiguous,
        tensor::CubeTensor,
    };
    use cubecl::{calculate_cube_count_elemwise, prelude::*};

    pub trait Snake: Backend {
        fn snake(x: FloatTensor<Self>) -> FloatTensor<Self>;
    }

    #[cube(launch)]
    fn snake_kernel<F: Float>(input: &Array<F>, output: &mut Array<F>) {
        if ABSOLUTE_POS < output.len() {
            let x = input[ABSOLUTE_POS];
            output[ABSOLUTE_POS] = x + x.sin() * x.sin();
        }
    }

    impl<R: CubeRuntime, F: FloatElement, I: IntElement, T: BoolElement> Snake
        for CubeBackend<R, F, I, T>
    {
        fn snake(x: FloatTensor<Self>) -> FloatTensor<Self> {
            let x = into_contiguous(x);
            let (client, len) = (x.client.clone(), x.shape().num_elements());
            let buffer = client.empty(len * x.dtype.size());
            let y = CubeTensor::new_contiguous(
                client.clone(),
                x.device.clone(),
                x.shape(),
                buffer,
                x.dtype,
            );
            let units = CubeDim::new(&client, len);
            let cubes = calculate_cube_count_elemwise(&client, len, units);
            let (input, output) = (x.into_array_arg(), y.clone().into_array_arg());
            snake_kernel::launch::<F, R>(&client, cubes, units, input, output);
            y
        }
    }

    /// The slope is `1 + sin(2x)`.
    #[derive(Debug)]
    struct SnakeBackward;

    impl<B: Backend> Backward<B, 1> for SnakeBackward {
        type State = FloatTensor<B>;

        fn backward(self, ops: Ops<Self::State, 1>, grads: &mut Gradients, _: &mut Checkpointer) {
            let gradient = grads.consume::<B>(&ops.node);
            let sine = B::float_sin(B::float_mul_scalar(ops.state, 2.into()));
            let slope = B::float_add_scalar(sine, 1.into());
            if let [Some(parent)] = ops.parents {
                grads.register::<B>(parent.id, B::float_mul(gradient, slope));
            }
        }
    }

    impl<B: Snake, C: CheckpointStrategy> Snake for Autodiff<B, C> {
        fn snake(x: FloatTensor<Self>) -> FloatTensor<Self> {
            let y = B::snake(x.primitive.clone());
            let step = SnakeBackward.prepare::<C>([x.node.clone()]);
            match step.compute_bound().stateful() {
                OpsKind::Tracked(step) => step.finish(x.primitive, y),
                OpsKind::UnTracked(step) => step.finish(y),
            }
        }
    }
}

fn snake<B: Snake, const D: usize>(x: Tensor<B, D>) -> Tensor<B, D> {
    let y = B::snake(x.into_primitive().tensor());
    Tensor::from_primitive(TensorPrimitive::Float(y))
}

/// A loss of `activation` between other operators, and its gradient.
fn loss_and_gradient<B: AutodiffBackend>(
    activation: fn(Tensor<B, 2>) -> Tensor<B, 2>,
) -> Tensor<B::InnerBackend, 1> {
    let rows = [[0.5, -1.0, 2.0], [0.0, 3.0, -0.25]];
    let x = Tensor::<B, 2>::from_floats(rows, &Default::default()).require_grad();
    let loss = activation(x.clone().transpose() * 2).square().mean();
    let gradient = x.grad(&loss.backward()).expect("the input is tracked");
    Tensor::cat(vec![loss.inner(), gradient.flatten(0, 1)], 0)
}

fn main() {
    type B = burn_jet::Autodiff<burn_jet::Wgpu>; // or over burn_jet::Cuda

    let by_kernel = loss_and_gradient::<B>(snake).into_data();
    let composed = loss_and_gradient::<B>(|x| x.clone() + x.sin().square()).into_data();
    println!("loss and gradient by the kernel: {by_kernel}");
    println!("from burn's operators:           {composed}");
    by_kernel.assert_approx_eq::<f32>(&composed, Tolerance::rel_abs(1e-4, 1e-4));
    println!("{}", burn_jet::report());
}

#[test]
fn the_kernel_and_its_gradient_match_their_formula() {
    main();
    let report = burn_jet::report();
    assert!(report.rows().iter().any(|row| row.operator == "snake"));
}

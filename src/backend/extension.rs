//! Lets a program run kernels of its own, written for burn's `CubeBackend`, on our tensors.

use std::{
    cell::RefCell,
    collections::HashSet,
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use burn_backend::{Shape, TensorMetadata};
use burn_cubecl::tensor::CubeTensor;
use cubecl::{Runtime, client::ComputeClient, server::Binding, stream_id::StreamId};
use parking_lot::Mutex;

use crate::{
    graph::{Jet, JetTensor, OnGpu, Stored, burn::count, queue},
    runtime::{Device, Engine, GpuTensor, Outcome, Primitive},
};

/// Converts between our tensors and burn's `CubeTensor`, within [`Jet::with_cube`].
pub struct CubeScope<B: OnGpu> {
    device: &'static Device<B::Engine>,
    client: ComputeClient<B::Runtime>,
    caller: StreamId,
    outcome: Outcome,
    operands: RefCell<Vec<Outcome>>,
    guards: RefCell<Vec<GpuTensor<B::Runtime>>>,
    results: RefCell<Vec<(Binding, Shape)>>,
}

impl<B: OnGpu> Jet<B> {
    /// Runs `work` on the `CubeBackend` that this backend wraps, as one operation with this `name`.
    ///
    /// What `work` launches on `device` runs in order with the rest of the program. Its results fail
    /// if one of its operands or launches has. It must not call burn-jet itself, nor keep a
    /// `CubeTensor` past its end.
    ///
    /// ```
    /// use burn::tensor::{Tensor, TensorPrimitive, backend::Backend, ops::FloatTensor};
    /// use burn_jet::{Jet, OnGpu};
    ///
    /// trait Doubling: Backend {
    ///     fn double(x: FloatTensor<Self>) -> FloatTensor<Self>;
    /// }
    ///
    /// # use burn_cubecl::{BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement};
    /// # impl<R: CubeRuntime, F: FloatElement, I: IntElement, T: BoolElement> Doubling
    /// #     for CubeBackend<R, F, I, T>
    /// # {
    /// #     fn double(x: FloatTensor<Self>) -> FloatTensor<Self> {
    /// #         burn_cubecl::ops::numeric::add(x.clone(), x)
    /// #     }
    /// # }
    /// // The project implements it for `CubeBackend` already.
    /// impl<B: OnGpu + Doubling> Doubling for Jet<B> {
    ///     fn double(x: FloatTensor<Self>) -> FloatTensor<Self> {
    ///         let device = Self::float_device(&x);
    ///         Self::with_cube("double", &device, |cube| cube.wrap(B::double(cube.unwrap(x))))
    ///     }
    /// }
    /// # use burn::tensor::ops::FloatTensorOps;
    ///
    /// let x = Tensor::<burn_jet::Wgpu, 1>::from_floats([1.0, 2.0], &Default::default());
    /// let doubled = <burn_jet::Wgpu>::double(x.into_primitive().tensor());
    /// let doubled = Tensor::<burn_jet::Wgpu, 1>::from_primitive(TensorPrimitive::Float(doubled));
    /// assert_eq!(doubled.sum().into_scalar(), 6.0);
    /// ```
    pub fn with_cube<T>(
        name: &'static str,
        device: &B::Device,
        work: impl FnOnce(&CubeScope<B>) -> T,
    ) -> T {
        let device = Device::<B::Engine>::of(device);
        queue::flush();
        count(name);
        let scope = CubeScope {
            device,
            client: B::Runtime::client(&device.name),
            caller: StreamId::current(),
            outcome: Outcome::default(),
            operands: RefCell::default(),
            guards: RefCell::default(),
            results: RefCell::default(),
        };
        let result = device.stream.executes(|| work(&scope));
        let (buffers, shapes): (_, Vec<_>) = scope.results.take().into_iter().unzip();
        let verify = || device.verify(buffers, is_first(name, &shapes));
        device.operate(name, scope.operands.take(), &scope.outcome, verify);
        result
    }
}

/// Whether an operation has yet to give results of these shapes, so that its launches are unproven.
fn is_first(name: &str, shapes: &[Shape]) -> bool {
    const MOST: usize = 4096;
    static SEEN: LazyLock<(RandomState, Mutex<HashSet<u64>>)> = LazyLock::new(Default::default);
    let mut seen = SEEN.1.lock();
    if seen.len() == MOST {
        seen.clear();
    }
    seen.insert(SEEN.0.hash_one((name, shapes)))
}

impl<B: OnGpu> CubeScope<B> {
    /// A tensor of any kind as burn's, computed now if need be. Nothing is copied, so it can have any
    /// strides; `burn_cubecl::kernel::into_contiguous` makes it row-major.
    pub fn unwrap(&self, tensor: JetTensor<B>) -> CubeTensor<B::Runtime> {
        let (own, expected) = (&tensor.device().name, &self.device.name);
        assert!(
            own == expected,
            "burn-jet: a tensor on {own:?} cannot be used on {expected:?}"
        );
        let Stored { tensor, outcome } = self.caller.executes(|| tensor.into_value());
        self.operands.borrow_mut().push(outcome);
        self.guards.borrow_mut().extend(tensor.guard());
        self.device.hand_over();
        tensor.into_cube(&self.client)
    }

    /// One of burn's tensors as ours. Nothing is copied.
    pub fn wrap(&self, tensor: CubeTensor<B::Runtime>) -> JetTensor<B> {
        assert!(
            tensor.device == self.device.name && tensor.handle.stream == self.device.stream,
            "burn-jet: only a tensor that was made within `with_cube`, on its device, can be wrapped"
        );
        let result = (tensor.handle.clone().binding(), tensor.shape());
        self.results.borrow_mut().push(result);
        let (tensor, outcome) = (GpuTensor::of_cube(tensor), self.outcome.clone());
        JetTensor::ready(self.device, Stored { tensor, outcome })
    }
}

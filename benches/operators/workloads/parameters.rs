//! Visits of a module's parameters.

use std::{array, collections::VecDeque};

use burn::{
    module::{Module, ModuleMapper, ModuleVisitor, Param, ParamId},
    tensor::{DType, Tensor, backend::Backend},
};

use crate::host::Host;

/// Gives each parameter a dtype. burn's modules take the device's, which the first use fixes.
pub struct Cast(pub DType);

impl<B: Backend> ModuleMapper<B> for Cast {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        param.map(|tensor| {
            let tracked = tensor.is_require_grad();
            tensor.cast(self.0).detach().set_require_grad(tracked)
        })
    }
}

struct Last<B: Backend>(Option<(ParamId, Tensor<B, 1>)>);

impl<B: Backend> ModuleVisitor<B> for Last<B> {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        self.0 = (D == 1).then(|| {
            (
                param.id,
                Tensor::from_primitive(param.val().into_primitive()),
            )
        });
    }
}

/// The identity and the value of a module's last parameter.
pub fn last_bias<B: Backend>(module: &impl Module<B>) -> (ParamId, Tensor<B, 1>) {
    let mut last = Last(None);
    module.visit(&mut last);
    last.0.expect("the module ends with a bias")
}

/// A module's parameters, in the order of its fields. Each is read when it is used, so that the host
/// holds one layer at a time.
pub struct Parameters(VecDeque<Host>);

impl<B: Backend> ModuleVisitor<B> for Parameters {
    fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<B, D>>) {
        self.0.push_back(unread(param.val()));
    }
}

impl Parameters {
    pub fn of<B: Backend>(module: &impl Module<B>) -> Self {
        let mut parameters = Self(VecDeque::new());
        module.visit(&mut parameters);
        parameters
    }

    /// Removes the next `N`.
    pub fn take<const N: usize>(&mut self) -> [Host; N] {
        array::from_fn(|_| self.0.pop_front().expect("the module has more parameters"))
    }
}

pub fn unread<B: Backend, const D: usize>(x: Tensor<B, D>) -> Host {
    Host::unread(x.dims().into(), x.dtype(), || x.into_data())
}

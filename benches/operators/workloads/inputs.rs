//! Random inputs, made on the device and read back at most once for the reference.

use std::array;

use anyhow::{Result, bail};
use burn::tensor::{BasicOps, Bool, DType, Distribution, Int, Numeric, Tensor, backend::Backend};

use super::Work;
use crate::host::Host;

/// Zero-mean, so that sums stay within f16 and a dropped term shows.
pub const CENTRED: Distribution = Distribution::Uniform(-1.0, 1.0);
pub const LOGITS: Distribution = Distribution::Uniform(-2.0, 2.0);

/// A tensor on the device, with its copy on the host.
pub type Input<B, const D: usize, K = burn::tensor::Float> = (Tensor<B, D, K>, Host);

/// Makes the inputs of one case, and counts their bytes.
pub struct Inputs<B: Backend> {
    pub device: B::Device,
    /// The case's dtype. A bool is whatever the backend's comparisons give.
    pub dtype: DType,
    bytes: usize,
}

pub fn dtype_named<B: Backend>(dtype: &str, device: &B::Device) -> Result<DType> {
    Ok(match dtype {
        "f32" => DType::F32,
        "f16" => DType::F16,
        "bf16" => DType::BF16,
        "i32" => DType::I32,
        "bool" => burn_backend::get_device_settings::<B>(device)
            .bool_dtype
            .into(),
        other => bail!("unknown dtype `{other}`: use f32, f16, bf16, i32 or bool"),
    })
}

impl<B: Backend> Inputs<B> {
    pub fn new(dtype: &str, device: &B::Device) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            dtype: dtype_named::<B>(dtype, device)?,
            bytes: 0,
        })
    }

    pub fn traffic(&self) -> Work {
        Work::Traffic {
            input_bytes: self.bytes,
        }
    }

    /// A tensor of the case's dtype.
    pub fn random<const D: usize, K: Numeric<B> + 'static>(
        &mut self,
        shape: [usize; D],
        values: Distribution,
    ) -> Input<B, D, K>
    where
        K::Elem: burn::tensor::Element,
    {
        let tensor = Tensor::random(shape, values, (&self.device, self.dtype));
        // Where the dtype is not asked for, burn silently uses the device's default.
        assert_eq!(tensor.dtype(), self.dtype, "the dtype of an input");
        self.read_back(tensor)
    }

    pub fn float<const D: usize>(
        &mut self,
        shape: [usize; D],
        values: Distribution,
    ) -> Input<B, D> {
        self.random(shape, values)
    }

    /// A view of `shape`, whose axes lie in memory in `order`, outermost first.
    pub fn stored<const D: usize, K: Numeric<B> + 'static>(
        &mut self,
        shape: [usize; D],
        order: [usize; D],
        values: Distribution,
    ) -> Input<B, D, K>
    where
        K::Elem: burn::tensor::Element,
    {
        let (tensor, host) = self.random(order.map(|axis| shape[axis]), values);
        if order.is_sorted() {
            return (tensor, host);
        }
        let mut axes: [usize; D] = array::from_fn(|axis| axis);
        axes.sort_by_key(|&place| order[place]);
        (tensor.permute(axes), host.permute(&axes))
    }

    /// Class indices below `classes`.
    pub fn targets<const D: usize>(
        &mut self,
        shape: [usize; D],
        classes: usize,
    ) -> Input<B, D, Int> {
        let values = Distribution::Uniform(0.0, classes as f64);
        self.read_back(Tensor::random(shape, values, (&self.device, DType::I32)))
    }

    /// Booleans, of which about `share` are true.
    pub fn mask<const D: usize>(&mut self, shape: [usize; D], share: f64) -> Input<B, D, Bool> {
        let unit = Distribution::Uniform(0.0, 1.0);
        let draws = Tensor::<B, D>::random(shape, unit, (&self.device, DType::F32));
        self.read_back(draws.lower_elem(share))
    }

    fn read_back<const D: usize, K: BasicOps<B> + 'static>(
        &mut self,
        x: Tensor<B, D, K>,
    ) -> Input<B, D, K> {
        let copy = x.clone();
        let host = Host::unread(x.dims().into(), x.dtype(), || copy.into_data());
        self.bytes += host.bytes();
        (x, host)
    }
}

//! What plans need to know about a device.

use cubecl::ir::{
    DeviceProperties, ElemType,
    features::{MmaConfig, Plane, Tma},
};

use crate::{Error, compat::*, dtype, error::ensure};

/// The limits and abilities of a device.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limits {
    /// How many neighbouring units can exchange values by a shuffle; 1 without plane operations.
    pub plane: usize,
    /// Whether a shuffle takes values of 64 bits.
    pub wide_shuffles: bool,
    /// The most units in a cube, as a power of two.
    pub units: usize,
    /// How many multiprocessors there are to fill.
    pub multiprocessors: usize,
    /// The peak of its memory in GB/s, or 0. cubecl does not tell, so only a caller can.
    pub bandwidth: usize,
    /// The most elements in a vector.
    pub vector: usize,
    /// The shared memory of a cube, in bytes.
    pub shared_bytes: usize,
    /// The most buffers that a kernel can bind.
    pub buffers: usize,
    /// The most cubes along the first axis of a launch.
    pub grid_width: usize,
    /// Whether a kernel can index with 64 bits.
    pub wide_addresses: bool,
    /// From how many elements it does: [`Self::NARROW_ELEMENTS`], unless a test wants it sooner.
    pub wide_from: usize,
    /// Whether `ldmatrix` and the 16×8 `mma` instructions exist for f16, bf16 and TF32.
    pub tensor_cores: bool,
    /// Whether planes of 32 units multiply whole 16×16 matrices of f16 into f32, as Vulkan offers tensor cores.
    pub cooperative_matrices: bool,
    /// Whether it has tensor cores of any kind, which burn's kernels may use where ours cannot.
    pub any_tensor_cores: bool,
    /// Whether those take TF32.
    pub any_tf32_cores: bool,
    /// Whether memory can be copied to shared memory while the units go on.
    pub asynchronous_copies: bool,
    /// Whether it has Hopper's tensor memory accelerator, which copies whole tiles there.
    pub tma: bool,
    /// Whether a vector can be taken as one with elements of another size.
    pub reinterprets: bool,
}

impl Limits {
    /// Tensors with fewer elements take 32-bit indices. The top bit stays free for cubecl's fast
    /// division and for our loop counters.
    pub const NARROW_ELEMENTS: usize = 1 << 31;

    /// The units that WebGPU promises for a cube, whatever its kernel.
    pub(crate) const PORTABLE_UNITS: usize = 256;

    /// The CPU's. Its kernels take no plan, so only the sizes and the number of tensors count.
    pub const CPU: Self = Self {
        plane: 1,
        wide_shuffles: false,
        units: 1,
        multiprocessors: 1,
        bandwidth: 0,
        vector: 1,
        shared_bytes: 0,
        buffers: 1024,
        grid_width: 1,
        wide_addresses: true,
        wide_from: Self::NARROW_ELEMENTS,
        tensor_cores: false,
        cooperative_matrices: false,
        any_tensor_cores: false,
        any_tf32_cores: false,
        asynchronous_copies: false,
        tma: false,
        reinterprets: false,
    };

    /// An H100's limits, with which plans can be examined where there is no GPU.
    #[cfg(test)]
    pub(crate) const H100: Self = Self {
        plane: 32,
        wide_shuffles: true,
        units: 1024,
        multiprocessors: 132,
        bandwidth: 3352,
        vector: 16,
        shared_bytes: 227 << 10,
        buffers: 1024,
        grid_width: i32::MAX as usize,
        wide_addresses: true,
        wide_from: Self::NARROW_ELEMENTS,
        tensor_cores: true,
        cooperative_matrices: true,
        any_tensor_cores: true,
        any_tf32_cores: true,
        asynchronous_copies: true,
        tma: true,
        reinterprets: true,
    };

    /// The limits of devices with every size of cube, down to a CPU with one core.
    #[cfg(test)]
    pub(crate) fn with_any_units() -> impl Iterator<Item = Self> {
        (0..=10).flat_map(|power| {
            [1, 32].map(|plane| Self {
                plane,
                units: 1 << power,
                ..Self::H100
            })
        })
    }

    /// The limits of the client's device.
    pub fn of<R: Runtime>(client: &ComputeClient<R>) -> Self {
        // cubecl does not tell which API lies under WGSL, but Apple's systems have only Metal.
        Self::from_properties(client.properties(), cfg!(target_vendor = "apple"))
    }

    fn from_properties(properties: &DeviceProperties, metal: bool) -> Self {
        let (hardware, features) = (&properties.hardware, &properties.features);
        let product = |operand: ElemType, n, k| MmaConfig {
            a_type: operand.into(),
            b_type: operand.into(),
            cd_type: dtype::F32.into(),
            m: 16,
            n,
            k,
        };
        let multiplies = |operand, k| features.matmul.mma.contains(&product(operand, 8, k));
        // Metal has a lower limit for a kernel with many registers, and silently skips a launch
        // that exceeds it.
        let units = if metal { Self::PORTABLE_UNITS } else { 1024 };
        Self {
            plane: match features.plane.contains(Plane::Ops) {
                true => hardware.plane_size_min.max(1) as usize,
                false => 1,
            },
            wide_shuffles: !metal,
            units: 1 << units.min(hardware.max_units_per_cube as usize).ilog2(),
            // wgpu does not tell. Too many cost a few partial results; too few leave a GPU idle.
            multiprocessors: hardware.num_streaming_multiprocessors.unwrap_or(128) as usize,
            bandwidth: 0,
            vector: hardware.max_vector_size.min(16),
            shared_bytes: hardware.max_shared_memory_size - IDLE_SHARED_BYTES,
            // cubecl binds one buffer of its own, for the scalars.
            buffers: (hardware.max_bindings as usize).saturating_sub(1),
            grid_width: hardware.max_cube_count.0 as usize,
            wide_addresses: properties.supports_address(AddressType::U64),
            wide_from: Self::NARROW_ELEMENTS,
            tensor_cores: HAS_NVRTC
                && hardware.plane_size_max == 32
                && features.matmul.ldmatrix.contains(&dtype::F16.into())
                && multiplies(dtype::F16, 16)
                && multiplies(dtype::BF16, 16)
                && multiplies(dtype::TF32, 8),
            cooperative_matrices: cfg!(not(cubecl_0_11))
                && [hardware.plane_size_min, hardware.plane_size_max] == [32; 2]
                && features.matmul.cmma.contains(&product(dtype::F16, 16, 16)),
            any_tensor_cores: !features.matmul.cmma.is_empty() || !features.matmul.mma.is_empty(),
            any_tf32_cores: (features.matmul.cmma.iter())
                .any(|mma| mma.a_type == dtype::TF32.into()),
            asynchronous_copies: HAS_NVRTC && features.copy_async,
            // cubecl reports the first from sm_90 on, and the second from sm_100. Our copies never
            // ran there, and on sm_120 their `shared::cluster` makes the driver reserve gigabytes.
            tma: HAS_NVRTC
                && features.tma.contains(Tma::Base)
                && !features.tma.contains(Tma::Im2colWide),
            reinterprets: features.memory_reinterpret,
        }
    }

    /// Whether our products have tensor cores for `dtype`.
    pub fn multiplies_on_tensor_cores(&self, dtype: ElemType) -> bool {
        self.tensor_cores || self.cooperative_matrices && dtype == dtype::F16
    }

    /// The index type for tensors of up to `elements` elements.
    pub fn address_type(&self, elements: usize) -> Result<AddressType, Error> {
        match elements < self.wide_from {
            true => Ok(AddressType::U32),
            false if self.wide_addresses => Ok(AddressType::U64),
            false => Err(Error::Addressing { elements }),
        }
    }

    /// Checks that a cube can have the `units` for which a kernel is written.
    pub(crate) fn check_units(&self, units: usize) -> Result<(), Error> {
        ensure!(
            units <= self.units,
            Plan,
            "it needs {units} units in a cube, and the device has {}",
            self.units
        );
        Ok(())
    }

    /// The limits for a kernel whose units exchange values of up to `bytes` bytes. Those that no
    /// shuffle takes pass through shared memory.
    pub(crate) fn exchanging(&self, bytes: usize) -> Self {
        match bytes <= 4 || self.wide_shuffles {
            true => *self,
            false => Self { plane: 1, ..*self },
        }
    }

    /// The most elements of `dtype` that one load fetches.
    pub(crate) fn widest_vector(&self, dtype: ElemType) -> usize {
        (16 / dtype.size()).min(self.vector)
    }

    /// The vector sizes up to `widest` that the device has, the widest first.
    pub(crate) fn vectors(&self, widest: usize) -> impl Iterator<Item = usize> + use<> {
        (0..=widest.min(self.vector).ilog2())
            .rev()
            .map(|power| 1 << power)
    }

    /// A grid of at least `cubes` cubes. Kernels end the surplus ones by their `CUBE_POS`.
    pub(crate) fn grid(&self, cubes: usize) -> CubeCount {
        let height = cubes.div_ceil(self.grid_width);
        CubeCount::Static(cubes.div_ceil(height) as u32, height as u32, 1)
    }
}

/// Whether the kernel's compiler may reorder floats and assume that none is NaN, as Metal's does
/// under wgpu. CUDA's and HIP's do not, and only their devices count their multiprocessors.
#[cube]
pub(crate) fn may_use_fast_math() -> comptime_type!(bool) {
    let hardware = comptime::hardware_properties().comptime();
    comptime!(hardware.num_streaming_multiprocessors.is_none())
}

/// Which elements are NaN; none of integers. WGSL's own test is right for f32 alone.
#[cube]
pub(crate) fn is_nan<A: Numeric, N: Size>(x: Vector<A, N>) -> Vector<bool, N> {
    let dtype = elem_type_of::<A>();
    if comptime!(!dtype.is_float()) {
        Vector::new(false)
    } else if may_use_fast_math().comptime() {
        // Fast math cannot answer a comparison of integers in advance.
        let bits = Vector::<u32, N>::reinterpret(Vector::<f32, N>::cast_from(x));
        let magnitude = bits & Vector::new(comptime!(u32::MAX >> 1));
        greater_than::<u32, N>(magnitude, Vector::new(comptime!(f32::INFINITY.to_bits())))
    } else {
        Vector::<f32, N>::cast_from(x).is_nan()
    }
}

// They build cubecl 0.10's properties by hand.
#[cfg(all(test, not(cubecl_0_11)))]
mod tests {
    use cubecl::{
        ir::{HardwareProperties, MemoryDeviceProperties},
        profile::TimingMethod,
    };

    use super::*;

    fn properties() -> DeviceProperties {
        let memory = MemoryDeviceProperties {
            max_page_size: 1 << 30,
            alignment: 256,
        };
        let hardware = HardwareProperties {
            load_width: 128,
            plane_size_min: 32,
            plane_size_max: 32,
            max_bindings: 31,
            max_shared_memory_size: 32 << 10,
            max_cube_count: (65535, 65535, 65535),
            max_units_per_cube: 1024,
            max_cube_dim: (1024, 1024, 64),
            num_streaming_multiprocessors: None,
            num_cpu_cores: None,
            num_tensor_cores: None,
            min_tensor_cores_dim: None,
            max_vector_size: 4,
        };
        let mut properties =
            DeviceProperties::new(Default::default(), memory, hardware, TimingMethod::System);
        properties.features.plane.insert(Plane::Ops);
        properties
    }

    #[test]
    fn only_hopper_copies_by_tma() {
        let copies = |tma: &[Tma]| {
            let mut properties = properties();
            properties.features.tma.extend(tma.iter().copied());
            Limits::from_properties(&properties, false).tma
        };
        assert!(!copies(&[]));
        assert!(copies(&[Tma::Base]));
        assert!(!copies(&[Tma::Base, Tma::Im2colWide]));
    }

    #[test]
    fn metal_has_small_cubes_and_shuffles_32_bits() {
        let [other, metal] =
            [false, true].map(|metal| Limits::from_properties(&properties(), metal));
        assert_eq!([other.units, metal.units], [1024, 256]);
        let planes = |limits: Limits| [4, 8].map(|bytes| limits.exchanging(bytes).plane);
        assert_eq!(planes(other), [32, 32]);
        assert_eq!(planes(metal), [32, 1]);
    }
}

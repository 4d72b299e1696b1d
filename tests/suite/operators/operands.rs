//! Makes the operands of a case, in the form that a check asks for, and takes its results.

use burn_backend::{
    Backend, BoolDType, DType, IntDType, Slice, TensorData, TensorMetadata, get_device_settings,
    tensor::{BoolTensor, FloatTensor, IntTensor},
};
use cubecl::future::block_on;
use rand::{SeedableRng, rngs::StdRng, seq::SliceRandom};

use crate::{reference::Array, suite::compare::stored};

/// How an operand lies in memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum View {
    Contiguous,
    /// Its axes are reversed.
    Permuted,
    ChannelsLast,
    /// Each row is followed by a gap.
    Pitched,
    /// It is the middle of its second axis.
    Sliced,
    /// It repeats along its first or its last axis.
    Expanded {
        last: bool,
    },
}

/// What a run varies.
#[derive(Clone)]
pub struct Setup {
    /// The length of the axis that a case calls `n`.
    pub n: usize,
    pub dtype: DType,
    /// The views of the operands, in turn.
    pub views: Vec<View>,
    /// The values of the operands, in place of random ones.
    pub given: Option<Vec<Array>>,
    /// Which of the float operands need a gradient, by their number among all.
    pub tracks: fn(usize) -> bool,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            n: 2,
            dtype: DType::F32,
            views: vec![View::Contiguous],
            given: None,
            tracks: |_| false,
        }
    }
}

/// A result.
pub enum Output<B: Backend> {
    Float(FloatTensor<B>),
    Int(IntTensor<B>),
    Bool(BoolTensor<B>),
}

impl<B: Backend> Output<B> {
    pub fn read(&self) -> Array {
        let (shape, dtype, data) = match self {
            Self::Float(x) => (
                x.shape(),
                x.dtype(),
                block_on(B::float_into_data(x.clone())),
            ),
            Self::Int(x) => (x.shape(), x.dtype(), block_on(B::int_into_data(x.clone()))),
            Self::Bool(x) => (x.shape(), x.dtype(), block_on(B::bool_into_data(x.clone()))),
        };
        let data = data.unwrap();
        assert_eq!((&data.shape, data.dtype), (&shape, dtype));
        Array::new(&shape, data.iter::<f64>())
    }
}

/// One run of a case.
pub struct Operands<B: Backend> {
    setup: Setup,
    pub device: B::Device,
    pub truth: BoolDType,
    pub index: IntDType,
    pub dtype: DType,
    /// The values of the operands so far.
    pub arrays: Vec<Array>,
    /// The float operands that may take any value, with their numbers among all.
    pub floats: Vec<(usize, FloatTensor<B>)>,
}

/// Uploads `$array` as `$view`, through the methods of one kind.
macro_rules! viewed {
    ($array:expr, $view:expr, $upload:expr, $permute:path, $slice:path, $expand:path) => {{
        let (array, upload): (&Array, _) = ($array, $upload);
        let rank = array.shape.len();
        match $view {
            View::Contiguous => upload(array),
            view @ (View::Permuted | View::ChannelsLast) => {
                let order = match view {
                    View::Permuted => Vec::from_iter((0..rank).rev()),
                    _ => Vec::from_iter((0..rank).filter(|&axis| axis != 1).chain(1..rank.min(2))),
                };
                let back = (0..rank).map(|axis| order.iter().position(|&a| a == axis).unwrap());
                $permute(upload(&array.permute(&order)), &Vec::from_iter(back))
            }
            view @ (View::Pitched | View::Sliced) => {
                let (axis, before) = match view {
                    View::Pitched => (rank - 1, 0),
                    _ => (1.min(rank - 1), GAP),
                };
                let len = array.shape[axis];
                let padded = array.along(axis, before + len + GAP, |row| {
                    [&vec![1.0; before], row, &[1.0; GAP]].concat()
                });
                let mut slices = Vec::from_iter(array.shape.iter().map(|&len| Slice::from(0..len)));
                slices[axis] = Slice::from(before..before + len);
                $slice(upload(&padded), &slices)
            }
            View::Expanded { last } => {
                let one = array.along(if last { rank - 1 } else { 0 }, 1, <[f64]>::to_vec);
                $expand(upload(&one), array.shape.clone().into())
            }
        }
    }};
}

/// burn makes a view of a slice that leaves out multiples of 512 bytes.
const GAP: usize = 512;

impl<B: Backend> Operands<B> {
    pub fn new(setup: &Setup) -> Self {
        let device = B::Device::default();
        let settings = get_device_settings::<B>(&device);
        Self {
            setup: setup.clone(),
            device,
            truth: settings.bool_dtype,
            index: settings.int_dtype,
            dtype: setup.dtype,
            arrays: Vec::new(),
            floats: Vec::new(),
        }
    }

    /// The values and the view of the next operand, for which `random` takes a seed.
    fn next(&mut self, random: impl FnOnce(u64) -> Array) -> (Array, View) {
        let number = self.arrays.len();
        let view = self.setup.views[number % self.setup.views.len()];
        let mut array = match &self.setup.given {
            Some(given) => given[number].clone(),
            None => random(number as u64),
        };
        if let View::Expanded { last } = view {
            let axis = if last { array.shape.len() - 1 } else { 0 };
            array = array.along(axis, array.shape[axis], |row| vec![row[0]; row.len()]);
        }
        self.arrays.push(array.clone());
        (array, view)
    }

    fn data(array: &Array, dtype: DType) -> TensorData {
        TensorData::new(array.values.clone(), array.shape.clone()).convert_dtype(dtype)
    }

    /// Floats from -2 to 2.
    pub fn float(&mut self, shape: &[usize]) -> FloatTensor<B> {
        self.within(shape, -2.0, 2.0)
    }

    /// Floats that TF32 holds, none whole, and no two of a small tensor equal.
    pub fn within(&mut self, shape: &[usize], low: f64, high: f64) -> FloatTensor<B> {
        let dtype = self.dtype;
        let (array, view) = self.next(|seed| {
            let steps = (256.0 * low) as i32..(256.0 * high) as i32;
            let mut steps = Vec::from_iter(steps.filter(|step| step % 2 != 0));
            steps.shuffle(&mut StdRng::seed_from_u64(seed));
            let values = steps
                .iter()
                .cycle()
                .map(|&k| stored(f64::from(k) / 256.0, dtype));
            Array::new(shape, values.take(shape.iter().product()))
        });
        let upload = |array: &Array| B::float_from_data(Self::data(array, dtype), &self.device);
        let tensor = viewed!(
            &array,
            view,
            upload,
            B::float_permute,
            B::float_slice,
            B::float_expand
        );
        let number = self.arrays.len() - 1;
        let tensor = match (self.setup.tracks)(number) {
            true => B::float_set_require_grad(B::float_detach(tensor), true),
            false => tensor,
        };
        self.floats.push((number, tensor.clone()));
        tensor
    }

    /// Ints from `low` to below `high`.
    pub fn ints(&mut self, shape: &[usize], low: i32, high: i32) -> IntTensor<B> {
        let (array, view) =
            self.next(|seed| Array::random(shape, low.into(), high.into(), seed).map(f64::floor));
        let upload = |x: &Array| B::int_from_data(Self::data(x, self.index.into()), &self.device);
        viewed!(
            &array,
            view,
            upload,
            B::int_permute,
            B::int_slice,
            B::int_expand
        )
    }

    pub fn int(&mut self, shape: &[usize]) -> IntTensor<B> {
        self.ints(shape, -5, 6)
    }

    pub fn mask(&mut self, shape: &[usize]) -> BoolTensor<B> {
        let (array, view) = self.next(|seed| Array::random(shape, 0.0, 2.0, seed).map(f64::floor));
        let upload = |x: &Array| B::bool_from_data(Self::data(x, self.truth.into()), &self.device);
        viewed!(
            &array,
            view,
            upload,
            B::bool_permute,
            B::bool_slice,
            B::bool_expand
        )
    }
}

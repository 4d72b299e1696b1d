//! Pooling in one and two dimensions, and interpolation, with their gradients.
//!
//! burn's own drop a NaN from a maximum, sum halves in halves, start windows in the padding, and have
//! no gradient for any interpolation but the nearest.

use burn_backend::{
    DType, Shape, TensorMetadata, get_device_settings,
    ops::{FloatTensorOps, InterpolateMode, InterpolateOptions},
};
use burn_jet_kernels::{
    Error, Limits, View,
    pool::{self as kernel, Filter, Problem, Side, Window},
};
use cubecl::{Runtime, client::ComputeClient, ir::ElemType};

#[cfg(feature = "cpu")]
use crate::runtime::cpu;
use crate::{
    Family,
    graph::{Fallback, Inner, Jet, JetTensor, check, is_ours, launch, queue},
    runtime::{Job, Launch, Launched, element},
};

/// A checked call on images or sequences.
pub(crate) struct Pooling {
    name: &'static str,
    problem: Problem,
    input: Shape,
    output: Shape,
}

impl Pooling {
    /// Windows with these sizes, strides, paddings and dilations.
    pub fn windows<const N: usize>(
        name: &'static str,
        filter: Filter,
        input: &Shape,
        windows: [[usize; N]; 4],
        ceil: bool,
    ) -> Self {
        let problem = Problem::pooled(filter, &input[2..], &Window::each(windows, ceil));
        Self::new(name, input, problem)
    }

    /// The means of windows with these sizes, strides and paddings.
    pub fn average<const N: usize>(
        name: &'static str,
        input: &Shape,
        [size, stride, padding]: [[usize; N]; 3],
        counts_padding: bool,
        ceil: bool,
    ) -> Self {
        let filter = Filter::Average { counts_padding };
        Self::windows(name, filter, input, [size, stride, padding, [1; N]], ceil)
    }

    /// The means of a grid of this `size`.
    pub fn adaptive(name: &'static str, input: &Shape, size: &[usize]) -> Self {
        let problem = Problem::resized(Filter::Adaptive, &input[2..], size, false);
        Self::new(name, input, problem)
    }

    pub fn interpolation(
        name: &'static str,
        input: &Shape,
        size: [usize; 2],
        options: &InterpolateOptions,
    ) -> Self {
        let filter = match options.mode {
            InterpolateMode::Nearest => Filter::Nearest,
            InterpolateMode::Bilinear => Filter::Linear,
            InterpolateMode::Bicubic => Filter::Cubic,
            InterpolateMode::Lanczos3 => Filter::Lanczos,
        };
        let problem = Problem::resized(filter, &input[2..], &size, options.align_corners);
        Self::new(name, input, problem)
    }

    fn new(name: &'static str, input: &Shape, problem: Result<Problem, Error>) -> Self {
        let problem =
            problem.unwrap_or_else(|error| panic!("burn-jet: {name} of {:?}: {error}", &input[..]));
        let lens = problem.sides[4 - input.len()..]
            .iter()
            .map(|side| side.output);
        Self {
            name,
            problem,
            output: Vec::from_iter(input[..2].iter().copied().chain(lens)).into(),
            input: input.clone(),
        }
    }

    /// Whether the call is a mean of each whole image, which a reduction computes.
    fn is_global<B: Inner>(&self, tensor: &JetTensor<B>) -> bool {
        self.problem.sides.iter().all(Side::is_whole_mean)
            && is_ours(Family::Reduce, self.name, tensor)
    }

    /// The result for `images`.
    pub fn output<B: Inner>(
        self,
        images: JetTensor<B>,
        by_burn: impl FnOnce(JetTensor<B>) -> JetTensor<B>,
    ) -> JetTensor<B> {
        if self.is_global(&images) {
            return (2..images.rank()).rfold(images, Jet::<B>::float_mean_dim);
        }
        let by_burn = |mut operands: Vec<_>| vec![by_burn(operands.remove(0))];
        self.run(Direction::Output(None), vec![images], None, by_burn)
            .remove(0)
    }

    /// The maxima of `images`, and their places.
    pub fn with_places<B: Inner>(
        self,
        images: JetTensor<B>,
        by_burn: impl FnOnce(JetTensor<B>) -> [JetTensor<B>; 2],
    ) -> [JetTensor<B>; 2] {
        let places: DType = get_device_settings::<B>(&images.device().name)
            .int_dtype
            .into();
        let by_burn = |mut operands: Vec<_>| by_burn(operands.remove(0)).into();
        let direction = Direction::Output(Some(element(places)));
        let both = self.run(direction, vec![images], Some(places), by_burn);
        both.try_into().expect("there are two results")
    }

    /// The gradient in the images, given that in the result, and for maxima their places.
    pub fn gradient<B: Inner>(
        self,
        gradient: JetTensor<B>,
        places: Option<JetTensor<B>>,
        by_burn: impl FnOnce(JetTensor<B>, Option<JetTensor<B>>) -> JetTensor<B>,
    ) -> JetTensor<B> {
        if self.is_global(&gradient) {
            let share = (self.input[2..].iter().product::<usize>() as f64).recip();
            return gradient.spread(share, self.input);
        }
        if self.problem.sides.iter().all(Side::repeats)
            && is_ours(Family::Reduce, self.name, &gradient)
        {
            return self.sums_of_copies(gradient);
        }
        gradient.compute_channels_last();
        let operands = [gradient].into_iter().chain(places).collect();
        let by_burn = |mut operands: Vec<_>| vec![by_burn(operands.remove(0), operands.pop())];
        self.run(Direction::Gradient, operands, None, by_burn)
            .remove(0)
    }

    /// The gradient of images whose pixels were each repeated. As a reduction it takes a fifth less
    /// time than by bands on an H200, and applies what leads to `gradient` on load.
    fn sums_of_copies<B: Inner>(self, gradient: JetTensor<B>) -> JetTensor<B> {
        let [down, across] = self
            .problem
            .sides
            .map(|side| [side.input, side.output / side.input]);
        let cells =
            Jet::<B>::float_reshape(gradient, [&self.input[..2], &down, &across].concat().into());
        let sums = Jet::<B>::float_sum_dim(Jet::<B>::float_sum_dim(cells, 5), 3);
        Jet::<B>::float_reshape(sums, self.input)
    }

    fn run<B: Inner>(
        self,
        direction: Direction,
        operands: Vec<JetTensor<B>>,
        places: Option<DType>,
        by_burn: impl FnOnce(Vec<JetTensor<B>>) -> Vec<JetTensor<B>>,
    ) -> Vec<JetTensor<B>> {
        let (from, to) = match direction {
            Direction::Output(_) => (&self.input, &self.output),
            Direction::Gradient => (&self.output, &self.input),
        };
        let (name, first) = (self.name, &operands[0]);
        let dtypes = [first.dtype()].into_iter().chain(places);
        if to.contains(&0) {
            return Vec::from_iter(dtypes.map(|dtype| first.zeros(to.clone(), dtype)));
        }
        // burn lacks most such gradients, and misreads a channels-last one for the rest.
        let is_ours_alone = direction == Direction::Gradient && self.problem.interpolates();
        let falls_back = !is_ours_alone && Fallback::of_sizes(Family::Pool, name, first, to);
        for operand in operands.iter().filter(|_| !falls_back) {
            check::same_device(name, first, operand);
            assert!(
                operand.dims() == from,
                "burn-jet: {name} needs a tensor of shape {:?}, but got {:?}",
                &from[..],
                &operand.dims()[..]
            );
        }
        queue::flush();
        if falls_back {
            return by_burn(operands);
        }
        let outputs = dtypes.map(|dtype| (to.clone(), dtype)).collect();
        let job = Resampling {
            problem: self.problem,
            direction,
        };
        launch(Family::Pool, name, operands, outputs, job)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Direction {
    /// With the type of the places of maxima, if they are wanted.
    Output(Option<ElemType>),
    Gradient,
}

#[derive(PartialEq, Eq, Hash)]
struct Resampling {
    problem: Problem,
    direction: Direction,
}

impl Job for Resampling {
    fn launch<R: Runtime>(
        &self,
        client: &ComputeClient<R>,
        limits: &Limits,
        inputs: Vec<View>,
    ) -> Launched {
        let mut images = inputs.into_iter();
        let (problem, first) = (&self.problem, images.next().expect("there is an operand"));
        let launched = match self.direction {
            Direction::Output(places) => kernel::output(client, limits, problem, first, places)?,
            Direction::Gradient => kernel::gradient(client, limits, problem, first, images.next())?,
        };
        Ok(Launch::new(launched.results, "channels-last").with_copies(launched.copies))
    }

    #[cfg(feature = "cpu")]
    fn run(&self, inputs: Vec<cpu::Tensor>) -> cpu::Ran {
        let is_sequence = inputs[0].layout().shape.len() == 3;
        let relaid = |tensor: cpu::Tensor| match tensor.layout().shape[..] {
            [images, channels, len] => tensor.reshaped(&[images, channels, 1, len]),
            [images, channels, _, len] if is_sequence => tensor.reshaped(&[images, channels, len]),
            _ => tensor,
        };
        let images = Vec::from_iter(inputs.into_iter().map(relaid));
        let results = match self.direction {
            Direction::Output(places) => cpu::pool(&self.problem, &images[0], places)?,
            Direction::Gradient => vec![cpu::pool_gradient(
                &self.problem,
                &images[0],
                images.get(1),
            )?],
        };
        let copies = images.iter().filter(|x| !x.is_channels_last()).count();
        Ok(
            Launch::new(results.into_iter().map(relaid).collect(), "channels-last")
                .with_copies(copies),
        )
    }
}

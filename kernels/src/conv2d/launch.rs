use cubecl::prelude::*;

use super::{
    Plan, Problem, Tile,
    direct::{self, FiltersLaunch, direct_kernel},
    gemm::{ProductLaunch, gemm_kernel},
    window::window,
};
use crate::{
    Error, Layout, Limits, View, dtype,
    error::ensure,
    layout::{BufferArg, pack},
};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// Runs `problem` as `plan` says. The tensors may have any layout; the result is channels-last.
pub fn launch<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    plan: &Plan,
    [input, weight]: [&View; 2],
    bias: Option<&View>,
) -> Result<View, Error> {
    let dtype = problem.dtype;
    ensure!(
        dtype::widened(dtype) == dtype::F32,
        Problem,
        "conv2d takes f32, f16 or bf16, not {dtype}"
    );
    plan.check(problem, limits)?;
    let output = Layout::ordered(dtype, &problem.output, &CHANNELS_LAST);
    let mut extent = output.extent();
    let expected = [
        &problem.input[..],
        &problem.weight[..],
        &problem.weight[..1],
    ];
    for (view, shape) in [input, weight].into_iter().chain(bias).zip(expected) {
        let layout = &view.layout;
        ensure!(
            layout.shape == shape && layout.dtype == dtype && layout.elements() > 0,
            Problem,
            "expected a tensor of {dtype} {shape:?} that is not empty, but got {} {:?}",
            layout.dtype,
            layout.shape
        );
        layout.check(&view.handle)?;
        extent = extent.max(layout.extent());
    }

    let call = Call {
        client,
        limits,
        problem,
        bias,
        extent,
        output: View::empty(client, output),
    };
    match *plan {
        Plan::Direct { filters, pixels } => call.direct(input, weight, filters, pixels)?,
        Plan::Gemm(tile) => call.gemm(input, weight, tile)?,
    }
    Ok(call.output)
}

/// What both kernels are launched with.
struct Call<'a, R: Runtime> {
    client: &'a ComputeClient<R>,
    limits: &'a Limits,
    problem: &'a Problem,
    bias: Option<&'a View>,
    /// The largest extent of the tensors as given.
    extent: usize,
    output: View,
}

impl<R: Runtime> Call<'_, R> {
    fn direct(
        &self,
        input: &View,
        weight: &View,
        vector: usize,
        pixels: usize,
    ) -> Result<(), Error> {
        let problem = self.problem;
        let [filters, channels, height, width] = problem.weight;
        let input_vector = if problem.is_depthwise() { vector } else { 1 };
        let input = match input_vector {
            1 => input.permuted(&CHANNELS_LAST),
            _ => self.channels_last(input, vector)?,
        };
        let weight = pack(
            self.client,
            self.limits,
            &weight.permuted(&[2, 3, 1, 0]),
            vector,
        )?;
        let strides = &input.layout.strides;
        let units = problem.pixels().div_ceil(pixels) * (filters / vector);
        let address = self.address(&input, &weight)?;
        // SAFETY: a unit past the last position ends at once; taps off the image read offset 0;
        // the checked plan's vectors divide the filters, and a vectorised input is aligned.
        unsafe {
            direct_kernel::launch_unchecked::<R>(
                self.client,
                self.limits.grid(units.div_ceil(direct::UNITS)),
                CubeDim::new_1d(direct::UNITS as u32),
                address,
                vector,
                self.buffer(&input, input_vector),
                self.buffer(&weight, vector),
                self.bias.map(|bias| self.buffer(bias, 1)).into(),
                self.buffer(&self.output, vector),
                window(problem, [strides[0], strides[1], strides[2]]),
                FiltersLaunch::new(
                    filters,
                    filters / vector,
                    filters / problem.options.groups,
                    channels,
                    height,
                    width,
                ),
                strides[3],
                self.bias_stride(),
                pixels,
            );
        }
        Ok(())
    }

    fn gemm(&self, input: &View, weight: &View, tile: Tile) -> Result<(), Error> {
        let problem = self.problem;
        let [filters, channels, height, width] = problem.weight;
        let chunk = 16 / problem.dtype.size();
        let input = self.channels_last(input, chunk)?;
        let mut weight = weight.permuted(&CHANNELS_LAST);
        if !(channels.is_multiple_of(chunk) && weight.layout.is_row_major()) {
            weight = pack(self.client, self.limits, &weight, chunk)?;
        }
        let strides = &input.layout.strides;
        let tap_chunks = channels.div_ceil(chunk);
        let filter_tiles = filters.div_ceil(tile.filters);
        let store_pairs = filters.is_multiple_of(2);
        let multiply = match problem.dtype {
            dtype::F32 => dtype::TF32,
            half => half,
        };
        let address = self.address(&input, &weight)?;
        // SAFETY: positions and filters are clamped for loads and guarded for stores; chunks off
        // the image or past the depth are not read; both operands hold whole, aligned chunks.
        unsafe {
            gemm_kernel::launch_unchecked::<R>(
                self.client,
                self.limits
                    .grid(problem.pixels().div_ceil(tile.pixels) * filter_tiles),
                CubeDim::new_1d(tile.units() as u32),
                address,
                chunk,
                self.buffer(&input, chunk),
                self.buffer(&weight, chunk),
                self.bias.map(|bias| self.buffer(bias, 1)).into(),
                self.buffer(&self.output, if store_pairs { 2 } else { 1 }),
                window(problem, [strides[0], strides[1], strides[2]]),
                ProductLaunch::new(
                    filters,
                    filter_tiles,
                    height * width * tap_chunks,
                    tap_chunks,
                    width,
                ),
                self.bias_stride(),
                tile,
                store_pairs,
                problem.dtype.into(),
                multiply.into(),
            );
        }
        Ok(())
    }

    /// The input as `[images, height, width, channels]` with its channels in whole, aligned
    /// vectors: in place if they are already, and else a copy.
    fn channels_last(&self, input: &View, vector: usize) -> Result<View, Error> {
        let view = input.permuted(&CHANNELS_LAST);
        let Layout { shape, strides, .. } = &view.layout;
        let aligned = |axis: usize| shape[axis] == 1 || strides[axis].is_multiple_of(vector);
        match strides[3] == 1 && shape[3].is_multiple_of(vector) && (0..3).all(aligned) {
            true => Ok(view),
            false => pack(self.client, self.limits, &view, vector),
        }
    }

    fn address(&self, input: &View, weight: &View) -> Result<AddressType, Error> {
        let packed = input.layout.extent().max(weight.layout.extent());
        self.limits.address_type(self.extent.max(packed))
    }

    fn buffer(&self, view: &View, vector: usize) -> BufferArg {
        BufferArg::new(&view.handle, self.problem.dtype, vector)
    }

    fn bias_stride(&self) -> usize {
        self.bias.map_or(0, |bias| bias.layout.strides[0])
    }
}

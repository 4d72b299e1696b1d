//! Pooling and interpolation of channels-last images, and their gradients. The inner loops run over
//! channels. An operand that is not channels-last is copied first.

mod band;

use std::{
    ops::Range,
    slice::{from_raw_parts, from_raw_parts_mut},
};

use band::Bands;
use burn_jet_kernels::{
    Layout,
    dtype::{self, I32, I64},
    pool::{Filter, Problem},
};
use cubecl::ir::ElemType;

use crate::{
    Result, Tensor,
    map::arranged,
    number::{Cast, Number, pick},
    threads,
};

/// The axes of channels-last images, the outermost first.
pub(crate) const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// The most channels of one image that a thread takes the gradient of.
const CHANNELS: usize = 64;

/// Some `channels` of a `pixel` of compact, channels-last images, counted over all of them.
///
/// # Safety
/// They lie within the images, which are of `T`. If they are written, nothing else uses them.
#[inline(always)]
#[allow(
    clippy::mut_from_ref,
    reason = "threads write to different pixels of one tensor"
)]
unsafe fn target<'a, T>(images: &'a Tensor, pixel: usize, channels: &Range<usize>) -> &'a mut [T] {
    // SAFETY: the caller's.
    unsafe {
        from_raw_parts_mut(
            images
                .at::<T>(0)
                .add(pixel * images.shape()[1] + channels.start),
            channels.len(),
        )
    }
}

/// The same for reading.
///
/// # Safety
/// As for [`target`].
#[inline(always)]
unsafe fn source<'a, T>(images: &'a Tensor, pixel: usize, channels: &Range<usize>) -> &'a [T] {
    // SAFETY: the caller's.
    unsafe {
        from_raw_parts(
            images
                .at::<T>(0)
                .add(pixel * images.shape()[1] + channels.start),
            channels.len(),
        )
    }
}

struct Pooling {
    bands: [Bands; 2],
    /// The height and the width of the input, and of the output.
    input: [usize; 2],
    output: [usize; 2],
    channels: usize,
    images: usize,
}

impl Pooling {
    fn new(problem: &Problem, tensor: &Tensor) -> Self {
        Self {
            bands: problem.sides.map(Bands::new),
            input: problem.sides.map(|side| side.input),
            output: problem.sides.map(|side| side.output),
            channels: tensor.shape()[1],
            images: tensor.shape()[0],
        }
    }

    fn layout(&self, dtype: ElemType, [height, width]: [usize; 2]) -> Layout {
        Layout::ordered(
            dtype,
            &[self.images, self.channels, height, width],
            &CHANNELS_LAST,
        )
    }

    /// The type that holds every place in an image.
    fn place_dtype(&self) -> ElemType {
        match i32::try_from(self.input[0] * self.input[1]) {
            Ok(_) => I32,
            Err(_) => I64,
        }
    }

    /// The cost of one row of the output.
    fn cost(&self) -> usize {
        self.output[1] * self.channels.max(16) * self.bands[0].width() * self.bands[1].width()
    }

    fn weighted<A: Number>(&self, images: &Tensor, output: &Tensor) -> Result<()> {
        let ([height, width], all) = (self.input, 0..self.channels);
        threads::share(self.images * self.output[0], self.cost(), |claims| {
            // SAFETY: bands lie within the images, and each row of the output has one thread.
            vectorised!(unsafe {
                for row in claims {
                    let (image, down) = (
                        row / self.output[0],
                        self.bands[0].get(row % self.output[0]),
                    );
                    for column in 0..self.output[1] {
                        let (sums, across) = (
                            target::<A>(output, row * self.output[1] + column, &all),
                            self.bands[1].get(column),
                        );
                        sums.fill(Cast::of(-0.0f32));
                        for (y, outer) in down.taps() {
                            for (x, inner) in across.taps() {
                                let values = source(images, (image * height + y) * width + x, &all);
                                add_scaled(sums, values, Cast::of(outer * inner));
                            }
                        }
                        let divisor: A = Cast::of(down.divisor * across.divisor);
                        if divisor != A::ONE {
                            for sum in sums {
                                *sum = sum.over(divisor);
                            }
                        }
                    }
                }
            });
            Ok(())
        })
    }

    /// `places` takes where each maximum was: the first of equals, or the last NaN.
    fn maxima<A: Number, P: Number>(
        &self,
        images: &Tensor,
        output: &Tensor,
        places: Option<&Tensor>,
    ) -> Result<()> {
        let ([height, width], all) = (self.input, 0..self.channels);
        threads::share(self.images * self.output[0], self.cost(), |claims| {
            let mut unwanted = vec![P::ZERO; self.channels];
            // SAFETY: bands lie within the images, and each row of the outputs has one thread.
            vectorised!(unsafe {
                for row in claims {
                    let (image, down) = (
                        row / self.output[0],
                        self.bands[0].get(row % self.output[0]),
                    );
                    for column in 0..self.output[1] {
                        let (pixel, across) =
                            (row * self.output[1] + column, self.bands[1].get(column));
                        let largest = target::<A>(output, pixel, &all);
                        let found =
                            places.map_or(&mut unwanted[..], |places| target(places, pixel, &all));
                        let mut is_first = true;
                        for (y, _) in down.taps() {
                            for (x, _) in across.taps() {
                                let values = source(images, (image * height + y) * width + x, &all);
                                raise(
                                    largest,
                                    found,
                                    values,
                                    Cast::of((y * width + x) as u64),
                                    is_first,
                                );
                                is_first = false;
                            }
                        }
                        if is_first {
                            largest.fill(A::LOWEST);
                            found.fill(P::ZERO);
                        }
                    }
                }
            });
            Ok(())
        })
    }

    /// Adds each element of `gradient` to those of `result` that it came from.
    fn spread<A: Number, P: Number>(
        &self,
        gradient: &Tensor,
        places: Option<&Tensor>,
        result: &Tensor,
    ) -> Result<()> {
        let ([height, width], [rows, columns]) = (self.input, self.output);
        let parts = self.channels.div_ceil(CHANNELS);
        threads::share(self.images * parts, self.cost() * rows / parts, |claims| {
            // SAFETY: bands lie within the images, and these channels of an image have one thread.
            vectorised!(unsafe {
                for item in claims {
                    let (image, first) = (item / parts, item % parts * CHANNELS);
                    let own = first..self.channels.min(first + CHANNELS);
                    let pixels = image * height * width..(image + 1) * height * width;
                    match parts {
                        1 => target(result, pixels.start, &(0..pixels.len() * own.len()))
                            .fill(A::ZERO),
                        _ => pixels.for_each(|pixel| target(result, pixel, &own).fill(A::ZERO)),
                    }
                    for row in 0..rows {
                        let down = self.bands[0].get(row);
                        for column in 0..columns {
                            let (pixel, across) = (
                                (image * rows + row) * columns + column,
                                self.bands[1].get(column),
                            );
                            let terms = source::<A>(gradient, pixel, &own);
                            let share = (down.divisor * across.divisor).recip();
                            for (y, outer) in down.taps() {
                                for (x, inner) in across.taps() {
                                    let sums =
                                        target(result, (image * height + y) * width + x, &own);
                                    match places {
                                        Some(places) => {
                                            let here: P = Cast::of((y * width + x) as u64);
                                            add_where(
                                                sums,
                                                terms,
                                                source(places, pixel, &own),
                                                here,
                                            )
                                        }
                                        None => {
                                            add_scaled(sums, terms, Cast::of(outer * inner * share))
                                        }
                                    }
                                }
                            }
                        }
                    }
                }
            });
            Ok(())
        })
    }
}

#[inline(always)]
fn add_scaled<A: Number>(sums: &mut [A], values: &[A], weight: A) {
    for (sum, &value) in sums.iter_mut().zip(values) {
        *sum = sum.plus(value.times(weight));
    }
}

#[inline(always)]
fn add_where<A: Number, P: Number>(sums: &mut [A], terms: &[A], places: &[P], here: P) {
    for ((sum, &term), &place) in sums.iter_mut().zip(terms).zip(places) {
        *sum = sum.plus(pick(place == here, term, A::ZERO));
    }
}

#[inline(always)]
fn raise<A: Number, P: Number>(
    largest: &mut [A],
    found: &mut [P],
    values: &[A],
    place: P,
    is_first: bool,
) {
    for ((largest, found), &value) in largest.iter_mut().zip(found).zip(values) {
        let wins = is_first | (value > *largest) | value.is_nan();
        (*largest, *found) = (pick(wins, value, *largest), pick(wins, place, *found));
    }
}

/// Runs `$body` with `$value` as the number for floats of `$dtype`, and `$place` as that for `$places`.
macro_rules! with_places {
    ($dtype:expr, $places:expr, $value:ident, $place:ident => $body:expr) => {
        with_float!($dtype, $value => with_type!($places, $place => $body; Int(I32) => i32, _ => i64))
    };
}

/// The result for `images` and, for maxima, their places in the type of `places`.
pub fn pool(problem: &Problem, images: &Tensor, places: Option<ElemType>) -> Result<Vec<Tensor>> {
    let (pooling, dtype) = (Pooling::new(problem, images), images.dtype());
    assert_eq!(images.shape()[2..], pooling.input);
    let (wide, place_dtype) = (dtype::widened(dtype), pooling.place_dtype());
    let images = arranged(images, wide, &CHANNELS_LAST)?;
    let empty = |dtype| Tensor::empty(pooling.layout(dtype, pooling.output));
    let (output, found) = (
        empty(wide)?,
        places.map(|_| empty(place_dtype)).transpose()?,
    );
    match problem.sides[0].filter() {
        Filter::Max => {
            with_places!(wide, place_dtype, A, P => pooling.maxima::<A, P>(&images, &output, found.as_ref()))
        }
        _ => with_float!(wide, A => pooling.weighted::<A>(&images, &output)),
    }?;
    let results = [(output, dtype)].into_iter().chain(found.zip(places));
    (results.map(|(result, dtype)| arranged(&result, dtype, &CHANNELS_LAST))).collect()
}

/// The gradient in the images, given that in the result, and for maxima their places.
pub fn pool_gradient(
    problem: &Problem,
    gradient: &Tensor,
    places: Option<&Tensor>,
) -> Result<Tensor> {
    let (pooling, dtype) = (Pooling::new(problem, gradient), gradient.dtype());
    assert_eq!(gradient.shape()[2..], pooling.output);
    assert!(places.is_none_or(|places| places.shape() == gradient.shape()));
    let (wide, place_dtype) = (dtype::widened(dtype), pooling.place_dtype());
    let gradient = arranged(gradient, wide, &CHANNELS_LAST)?;
    let places = places
        .map(|places| arranged(places, place_dtype, &CHANNELS_LAST))
        .transpose()?;
    let result = Tensor::empty(pooling.layout(wide, pooling.input))?;
    with_places!(wide, place_dtype, A, P => pooling.spread::<A, P>(&gradient, places.as_ref(), &result))?;
    arranged(&result, dtype, &CHANNELS_LAST)
}

use cubecl::ir::ElemType;

use super::{
    Filter, Problem, Side,
    band::work,
    maximum::{maximum_gradient_kernel, maximum_kernel},
    weighted::{average_kernel, gradient_kernel, interpolation_kernel},
};
use crate::{
    Error, Layout, Limits, View,
    compat::*,
    dtype,
    error::ensure,
    layout::{BufferArg, flat_grid},
    map,
};

/// The most outputs that a unit of an interpolation's gradient sums in one launch. With more, one
/// launch sums the rows and another the columns, which writes more and reads less. It is not tuned.
const MOST_TERMS: usize = 100;

/// What a launch has made.
#[derive(Debug)]
pub struct Launched {
    pub results: Vec<View>,
    /// How many operands were copied to channels-last.
    pub copies: usize,
}

impl Launched {
    /// With results of `rank` axes, as the operands had.
    fn new(mut results: Vec<View>, copies: usize, rank: usize) -> Self {
        for View { layout, .. } in results.iter_mut().filter(|_| rank == 3) {
            layout.shape.remove(2);
            layout.strides.remove(2);
        }
        Self { results, copies }
    }
}

/// The pooled or interpolated `images`, and then the places of the maxima, if their type is given.
pub fn output<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    images: View,
    places: Option<ElemType>,
) -> Result<Launched, Error> {
    let (sides, rank, mut copies) = (problem.sides, images.layout.shape.len(), 0);
    let images = checked(images, sides.map(|side| side.input))?;
    let images = channels_last(client, limits, images, false, &mut copies)?;
    let (source, filters) = (&images.layout, sides.map(|side| side.filter));
    let size = sides.map(|side| side.output);
    let output = result(client, source, size, source.dtype);
    let places = places.map(|dtype| result(client, source, size, dtype));
    let (vector, address, (grid, cube)) = geometry(limits, source, &output.layout)?;
    let work = work::<R>(sides, source, &output.layout, vector);
    let [from, to] = [&images, &output].map(|view| BufferArg::of(view, vector));
    let arithmetic = dtype::widened(source.dtype).into();
    // SAFETY: places are clamped to the checked images, and each unit has a vector of the result.
    unsafe {
        match filters[0] {
            Filter::Max => maximum_kernel::launch_unchecked(
                client,
                grid,
                cube,
                address,
                vector,
                from,
                to,
                (places.iter().map(|view| BufferArg::of(view, vector))).collect(),
                work,
                f32::NEG_INFINITY,
                sides[0].size(),
                sides[1].size(),
                arithmetic,
            ),
            filter @ (Filter::Average { .. } | Filter::Adaptive) => {
                average_kernel::launch_unchecked(
                    client, grid, cube, address, vector, from, to, work, filter, arithmetic,
                )
            }
            _ => interpolation_kernel::launch_unchecked(
                client, grid, cube, address, vector, from, to, work, filters, arithmetic,
            ),
        }
    }
    let results = [output].into_iter().chain(places).collect();
    Ok(Launched::new(results, copies, rank))
}

/// The gradient in the images, given that in the output. A maximum needs its `places`.
pub fn gradient<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    problem: &Problem,
    gradient: View,
    places: Option<View>,
) -> Result<Launched, Error> {
    let (sides @ [down, across], mut copies) = (problem.sides, 0);
    ensure!(
        places.is_some() == (down.filter == Filter::Max),
        Problem,
        "only a maximum's gradient takes places, and it needs them"
    );
    // A gradient and its places share their offsets.
    let (compact, rank) = (places.is_some(), gradient.layout.shape.len());
    let mut prepare = |view: View| {
        let view = checked(view, sides.map(|side| side.output))?;
        channels_last(client, limits, view, compact, &mut copies)
    };
    let (gradient, places) = (prepare(gradient)?, places.map(prepare).transpose()?);
    let dtype = gradient.layout.dtype;
    let pass = |sides: [Side; 2], gradient: &View, dtype| {
        let source = &gradient.layout;
        let output = result(client, source, sides.map(|side| side.input), dtype);
        let (vector, address, (grid, cube)) = geometry(limits, source, &output.layout)?;
        let work = work::<R>(sides, source, &output.layout, vector);
        let [from, to] = [gradient, &output].map(|view| BufferArg::of(view, vector));
        let (filters, arithmetic) = (sides.map(|side| side.filter), dtype::widened(dtype).into());
        // SAFETY: outputs are clamped to the checked gradient, whose layout the places have.
        unsafe {
            match &places {
                Some(places) => {
                    let places = BufferArg::of(places, vector);
                    maximum_gradient_kernel::launch_unchecked(
                        client, grid, cube, address, vector, from, places, to, work, arithmetic,
                    )
                }
                None => gradient_kernel::launch_unchecked(
                    client, grid, cube, address, vector, from, to, work, filters, arithmetic,
                ),
            }
        }
        Ok::<_, Error>(output)
    };
    if let Some(places) = &places {
        let shapes = [&gradient, places].map(|view| &view.layout.shape);
        ensure!(
            shapes[0] == shapes[1],
            Problem,
            "a gradient and its places have the shapes {shapes:?}"
        );
    }

    let terms = sides.map(|side| side.fan_out());
    let is_long = terms[0] * terms[1] > MOST_TERMS && !terms.contains(&1);
    let result = match problem.interpolates() && is_long {
        true => {
            let rows = [down, Side::unchanged(across.output)?];
            let rows = pass(rows, &gradient, dtype::widened(dtype))?;
            pass([Side::unchanged(down.input)?, across], &rows, dtype)?
        }
        false => pass(sides, &gradient, dtype)?,
    };
    Ok(Launched::new(vec![result], copies, rank))
}

/// `images`, which must be of this `size`. Sequences become images of one row.
fn checked(mut images: View, size: [usize; 2]) -> Result<View, Error> {
    if images.layout.shape.len() == 3 {
        images.layout.shape.insert(2, 1);
        images.layout.strides.insert(2, 0);
    }
    let shape = &images.layout.shape;
    ensure!(
        shape.len() == 4 && shape[2..] == size && !shape.contains(&0),
        Problem,
        "shape {shape:?} is not one of images of {size:?}"
    );
    View::check_all(&[&images])?;
    Ok(images)
}

/// `images` with their channels innermost, and without gaps if they are to be `compact`.
fn channels_last<R: Runtime>(
    client: &ComputeClient<R>,
    limits: &Limits,
    images: View,
    compact: bool,
    copies: &mut usize,
) -> Result<View, Error> {
    let layout = &images.layout;
    let is_ready = match compact {
        true => layout.permuted(&[0, 2, 3, 1]).is_row_major(),
        false => layout.shape[1] == 1 || layout.strides[1] == 1,
    };
    if is_ready {
        return Ok(images);
    }
    *copies += 1;
    let target = Layout::with_innermost(layout.dtype, &layout.shape, 1);
    Ok(map::copy(client, limits, images, target)?.0)
}

/// Images like `source`, of another size and type.
fn result<R: Runtime>(
    client: &ComputeClient<R>,
    source: &Layout,
    [height, width]: [usize; 2],
    dtype: ElemType,
) -> View {
    let shape = [source.shape[0], source.shape[1], height, width];
    View::empty(client, Layout::with_innermost(dtype, &shape, 1))
}

/// The vector size, the index type and the grid with which `source` is read for `result`.
fn geometry(
    limits: &Limits,
    source: &Layout,
    result: &Layout,
) -> Result<(usize, AddressType, (CubeCount, CubeDim)), Error> {
    let pixels = source.permuted(&[0, 2, 3, 1]);
    let mut vectors = limits.vectors(limits.widest_vector(source.dtype));
    let vector = vectors.find(|&vector| pixels.has_vectors(vector));
    let vector = vector.expect("single elements always fit");
    let address = limits.address_type(source.extent().max(result.elements()))?;
    Ok((
        vector,
        address,
        flat_grid(limits, result.elements() / vector),
    ))
}

//! Stores every element of an expression in a layout of the caller's choice, and copies tensors.

use burn_jet_kernels::{Layout, map::Span, transform::Value};
use cubecl::ir::ElemType;

use crate::{
    Result, Source, Tensor,
    evaluate::{Arithmetic, Machine, Program, Totals},
    memory::Buffer,
    narrow_to,
    space::{Space, Tile},
    stream::Stream,
    threads,
    transfer::{self, Strided},
};

/// A source, and what its totals and picks are read from.
pub(crate) struct Reading {
    pub source: Source,
    pub totals: Totals,
    /// The tensor of picks in i64, and the axis along which they count.
    pub picks: Option<(usize, usize)>,
}

impl From<Source> for Reading {
    fn from(source: Source) -> Self {
        Self {
            source,
            totals: Totals::InTile,
            picks: None,
        }
    }
}

impl Reading {
    /// The space of the source's tensors, then of `outputs`, and last of the positions along `axis` or
    /// along that of the picks.
    pub fn space<'a>(
        &self,
        outputs: impl IntoIterator<Item = &'a Layout>,
        order: &[usize],
        reduced: &[usize],
        axis: Option<usize>,
    ) -> Space {
        let Source { shape, dtype, .. } = &self.source;
        let positions = axis.or(self.picks.map(|picks| picks.1)).map(|axis| Layout {
            dtype: *dtype,
            shape: shape.clone(),
            strides: (0..shape.len()).map(|own| (own == axis).into()).collect(),
        });
        let mut layouts = Vec::from_iter(self.source.tensors.iter().map(Tensor::layout));
        outputs.into_iter().for_each(|output| layouts.push(output));
        layouts.extend(&positions);
        Space::new(
            shape,
            &layouts,
            order,
            reduced,
            self.source.expression.steps().len(),
        )
    }

    /// The program for the `wanted` values over such a space.
    pub fn program<'a>(
        &self,
        space: &'a Space,
        wanted: impl IntoIterator<Item = (Value, Option<usize>)>,
    ) -> Program<'a> {
        let positions = space.across().strides.len() - 1;
        let picks = self.picks.map(|(picks, _)| [picks, positions]);
        Program::new(space, &self.source.expression, (self.totals, picks), wanted)
    }

    /// Stores each of the `wanted` values in its layout. With `rows`, tiles have all of that innermost axis.
    pub fn store(
        &self,
        wanted: Vec<(Value, Layout)>,
        order: &[usize],
        rows: Option<usize>,
    ) -> Result<Vec<Tensor>> {
        let (mut tensors, mut values) = (self.source.tensors.clone(), Vec::new());
        for (value, layout) in wanted {
            values.push((value, Some(tensors.len())));
            tensors.push(Tensor::empty(layout)?);
        }
        let first = self.source.tensors.len();
        let outputs = tensors[first..].iter().map(Tensor::layout);
        let mut space = self.space(outputs, order, rows.as_slice(), None);
        if rows.is_some() {
            space = space.of_whole_rows();
        }
        let program = self.program(&space, values);
        with_number!(self.source.dtype, A => store::<A>(&space, &program, &tensors, first))?;
        Ok(tensors.split_off(first))
    }
}

fn store<A: Arithmetic>(
    space: &Space,
    program: &Program,
    tensors: &[Tensor],
    first: usize,
) -> Result<()> {
    threads::share(space.tiles()[0], program.cost(), |claims| {
        let mut machine = Machine::<A>::new(program, tensors)?;
        let mut stream = Stream::of(&tensors[first], space, first);
        machine.is_streamed = stream.is_some();
        let (mut claims, mut next) = (claims.peekable(), Tile::default());
        while let Some(place) = claims.next() {
            machine.run([place, 0])?;
            if let Some(stream) = &mut stream
                && let Some(&place) = claims.peek()
            {
                space.locate([place, 0], &mut next);
                stream.expect(&tensors[..first], space, &next);
            }
            for tensor in first..tensors.len() {
                machine.store(tensor - first, tensor, stream.as_mut());
            }
        }
        Ok(())
    })
}

/// The value of an elementwise `source` and any further of its steps, each in its type. Their axes lie
/// in `order`, the outermost first.
pub fn map(source: Source, wanted: &[(Value, ElemType)], order: &[usize]) -> Result<Vec<Tensor>> {
    let output = |&(value, dtype): &(_, _)| (value, Layout::ordered(dtype, &source.shape, order));
    let wanted = wanted.iter().map(output).collect();
    Reading::from(source).store(wanted, order, None)
}

/// The elements of `tensor` in `dtype`, compact and with their axes in `order`. Within one type, every
/// bit stays.
pub fn copy(tensor: &Tensor, dtype: ElemType, order: &[usize]) -> Result<Tensor> {
    if dtype != tensor.dtype() {
        let mut source = Source::plain(tensor.clone());
        source.dtype = dtype;
        let wanted = [(source.expression.result(), dtype)];
        return Ok(map(source, &wanted, order)?.remove(0));
    }
    let output = Tensor::empty(Layout::ordered(dtype, tensor.shape(), order))?;
    copy_into(tensor, &output, order)?;
    Ok(output)
}

/// As [`copy`], unless the tensor lies so already.
pub(crate) fn arranged(tensor: &Tensor, dtype: ElemType, order: &[usize]) -> Result<Tensor> {
    let layout = Layout::ordered(dtype, tensor.shape(), order);
    match dtype == tensor.dtype() && tensor.lies_in(order) {
        true => Ok(tensor.view(0, &layout.shape, &layout.strides)),
        false => copy(tensor, dtype, order),
    }
}

/// As [`arranged`], in row-major order.
pub(crate) fn row_major(tensor: &Tensor, dtype: ElemType) -> Result<Tensor> {
    arranged(tensor, dtype, &Vec::from_iter(0..tensor.shape().len()))
}

/// `tensor`, compact in `dtype` and with a buffer of its own, which a kernel may write to.
pub(crate) fn owned(mut tensor: Tensor, dtype: ElemType) -> Result<Tensor> {
    let order = tensor.order();
    match dtype == tensor.dtype() && tensor.lies_in(&order) && tensor.claim() {
        true => Ok(tensor),
        false => copy(&tensor, dtype, &order),
    }
}

/// `whole` with `values` in the place of its `spans`. It is updated in place if no other tensor has its
/// buffer.
pub fn assign(whole: Tensor, spans: &[Span], values: &Tensor) -> Result<Tensor> {
    assert_eq!(whole.dtype(), values.dtype());
    let whole = owned(whole, values.dtype())?;
    let mut layout = whole.layout().clone();
    let first = narrow_to(&mut layout, spans);
    let part = whole.view(first, &layout.shape, &layout.strides);
    copy_into(values, &part, &part.order())?;
    Ok(whole)
}

/// `to` is a part of a tensor that this kernel alone has.
fn copy_into(from: &Tensor, to: &Tensor, order: &[usize]) -> Result<()> {
    let space = Space::new(to.shape(), &[from.layout(), to.layout()], order, &[], 1);
    // A transposition writes a line of each of many rows, which may all fall in one set of the cache.
    // Through a compact block it takes half as long.
    let is_staged = matches!(space.strides(0), [1, across] if across > 1)
        && space.strides(1)[0] > space.across().tile as isize;
    let dtype = to.dtype();
    threads::share(space.tiles()[0], space.block(), |claims| {
        let mut tile = Tile::default();
        let mut stream = Stream::of(to, &space, 1);
        let staging = is_staged
            .then(|| Buffer::new(space.block() * dtype.size()))
            .transpose()?;
        for place in claims {
            space.locate([place, 0], &mut tile);
            let [mut source, target] = [(from, 0), (to, 1)].map(|(tensor, own)| Strided {
                first: tensor.at(tile.offsets[own]),
                strides: space.strides(own),
            });
            let size = [tile.rows, tile.columns];
            // SAFETY: the tile lies within both tensors and fits the block, and no other thread has it.
            unsafe {
                if let Some(staging) = &staging {
                    let block = Strided::compact(staging.start::<u8>(), tile.columns);
                    transfer::copy(dtype, source, block, size);
                    source = block;
                }
                match stream.as_mut().filter(|_| source.is_compact(size)) {
                    Some(stream) => stream.write(source.first, target, dtype.size(), size),
                    None => transfer::copy(dtype, source, target, size),
                }
            }
        }
        Ok(())
    })
}

/// `parts` of one type, one after another along `axis`, with the axes in `order`.
pub fn concatenate(parts: &[Tensor], axis: usize, order: &[usize]) -> Result<Tensor> {
    let mut shape = parts[0].shape().to_vec();
    shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
    let output = Tensor::empty(Layout::ordered(parts[0].dtype(), &shape, order))?;
    let (strides, mut first) = (&output.layout().strides, 0);
    for part in parts {
        assert_eq!(part.dtype(), output.dtype());
        let place = output.view((first * strides[axis]) as isize, part.shape(), strides);
        copy_into(part, &place, order)?;
        first += part.shape()[axis];
    }
    Ok(output)
}

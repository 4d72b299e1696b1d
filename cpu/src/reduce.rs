//! Reductions over any axes of an expression.
//!
//! A thread folds a *split*: some tiles that lie behind the same outputs. Where an output has several
//! splits, their results are reduced in turn.

use std::slice::from_raw_parts_mut;

use burn_jet_kernels::{
    Layout,
    batch_norm::Terms,
    dtype::{self, I64},
    index::Form,
    reduce::Reduction,
    transform::{Binary, Expression, Unary, Value},
};
use cubecl::ir::ElemType;

use crate::{
    Result, Source, Tensor,
    evaluate::{Arithmetic, Machine, Program},
    fold::Fold,
    gather, map,
    map::{Reading, arranged},
    number::Cast,
    space::{Axis, Space},
    tensor::stride,
    threads,
    transfer::{self, Strided},
};

/// The most tiles in a split, which bounds the rounding errors that follow one another.
const LONGEST_SPLIT: usize = 256;
/// With fewer tiles of outputs, splits are short, so that every thread has some.
const ENOUGH_OUTPUT_TILES: usize = 64;
/// The fewest terms of a split's result, which is written and read once more.
const LEAST_TERMS: usize = 128;
/// The fewest terms that pay for a copy of their total.
const FLIPPED_TERMS: usize = 8;

/// The reduction of `axes`, then `epilogue` of that, in `dtype`. The result keeps those axes with length 1.
pub fn reduce(
    mut source: Source,
    axes: &[usize],
    reduction: Reduction,
    epilogue: &Expression,
    dtype: ElemType,
) -> Result<Tensor> {
    if axes.is_empty() {
        source.shape.insert(0, 1);
        return reduce(source, &[0], reduction, epilogue, dtype);
    }
    let mut value = source.expression.result();
    if matches!(reduction, Reduction::Any | Reduction::All) {
        value = source.expression.unary(Unary::NonZero, value);
    }
    let fold = match reduction {
        Reduction::Sum | Reduction::Mean => Fold::Sum,
        Reduction::Prod => Fold::Prod,
        Reduction::Max | Reduction::Any => Fold::Max,
        Reduction::Min | Reduction::All => Fold::Min,
    };
    let (order, elements) = (source.order(), source.shape.iter().product());
    let inner = order[order.len() - 1];
    let is_turned = is_read_backwards(&source, inner, axes);
    if is_turned {
        for tensor in &mut source.tensors {
            *tensor = tensor.flipped(&source.shape, inner);
        }
    }
    let mut totals = Reading::from(source)
        .totals(&[value], fold, axes)?
        .remove(0);
    if reduction == Reduction::Mean {
        with_number!(totals.dtype(), A => divide::<A>(&totals, elements));
    }
    if is_turned {
        totals = totals.flipped(totals.shape(), inner);
    }
    if epilogue.is_identity() {
        return arranged(&totals, dtype, &order);
    }
    let source = Source {
        expression: epilogue.clone(),
        ..Source::plain(totals)
    };
    Ok(map(source, &[(epilogue.result(), dtype)], &order)?.remove(0))
}

/// Whether the `inner` axis is kept, and flipped in every tensor that has it. Then it is quicker to read that
/// forwards, which the processor foresees, and to flip the result.
fn is_read_backwards(source: &Source, inner: usize, reduced: &[usize]) -> bool {
    let steps = || (source.tensors.iter()).map(|own| stride(own.layout(), &source.shape, inner));
    let terms: usize = reduced.iter().map(|&axis| source.shape[axis]).product();
    !reduced.contains(&inner)
        && terms >= FLIPPED_TERMS
        && steps().all(|step| step <= 0)
        && steps().any(|step| step < 0)
}

/// Makes means of the `sums` of so many `elements` in all, which this kernel has allocated.
fn divide<A: Arithmetic>(sums: &Tensor, elements: usize) {
    let len = sums.layout().elements();
    let count: A = Cast::of((elements / len) as u64);
    // SAFETY: the tensor is compact, and nothing else has it.
    let sums = unsafe { from_raw_parts_mut(sums.at::<A>(0), len) };
    sums.iter_mut().for_each(|sum| *sum = sum.over(count));
}

/// The maxima or the minima along `axis`, and the lowest index at which each lies, in `index_dtype`.
pub fn extremes(
    source: Source,
    axis: usize,
    reduction: Reduction,
    index_dtype: ElemType,
) -> Result<[Tensor; 2]> {
    let fold = match reduction {
        Reduction::Max => Fold::Max,
        _ => Fold::Min,
    };
    let (order, dtype, value) = (source.order(), source.dtype, source.expression.result());
    let mut both = Reading::from(source).folded(&[value], fold, &[axis], true)?;
    let (mut places, mut values) = (both.remove(1), both.remove(0));
    if values.shape()[axis] > 1 {
        let [best, split] = extremes(Source::plain(values), axis, reduction, I64)?;
        (values, places) = (best, gather(Form::Elements(axis), &places, &split, 0.0)?);
    }
    Ok([
        arranged(&values, dtype, &order)?,
        arranged(&places, index_dtype, &order)?,
    ])
}

/// Two results for each channel along `axes`, in each of `dtypes`.
pub fn channel_sums(
    mut source: Source,
    axes: &[usize],
    terms: Terms,
    dtypes: &[ElemType],
) -> Result<Vec<Tensor>> {
    let others = Vec::from_iter((0..source.shape.len()).filter(|other| !axes.contains(other)));
    let channels = axes.iter().map(|&axis| source.shape[axis]).product();
    let identity = Expression::identity();
    let mean = |source| reduce(source, &others, Reduction::Mean, &identity, dtype::F32);
    let both = match terms {
        Terms::Moments => {
            let centre = mean(source.clone())?;
            let e = &mut source.expression;
            let (x, middle) = (e.result(), e.input(source.tensors.len()));
            let distance = e.binary(Binary::Sub, x, middle);
            e.binary(Binary::Mul, distance, distance);
            source.tensors.push(centre.clone());
            vec![centre, mean(source)?]
        }
        Terms::Products(a, b) => {
            let product = source.expression.binary(Binary::Mul, a, b);
            Reading::from(source).totals(&[a, product], Fold::Sum, &others)?
        }
    };
    let each =
        |&dtype| (both.iter()).map(move |sums| arranged(&sums.reshaped(&[channels]), dtype, &[0]));
    dtypes.iter().flat_map(each).collect()
}

impl Reading {
    /// The totals of each of `values` over `axes`, in the type of the steps.
    pub(crate) fn totals(
        &self,
        values: &[Value],
        fold: Fold,
        axes: &[usize],
    ) -> Result<Vec<Tensor>> {
        let finish = |splits: Tensor| match splits.shape()[axes[0]] {
            1 => Ok(splits),
            _ => {
                let source = Source::plain(splits);
                let value = source.expression.result();
                Ok(Self::from(source)
                    .totals(&[value], fold, &axes[..1])?
                    .remove(0))
            }
        };
        let splits = self.folded(values, fold, axes, false)?;
        splits.into_iter().map(finish).collect()
    }

    /// The result of each split, along the first of `axes`. If `is_indexed`, the places come last.
    fn folded(
        &self,
        values: &[Value],
        fold: Fold,
        axes: &[usize],
        is_indexed: bool,
    ) -> Result<Vec<Tensor>> {
        let (source, mut order) = (&self.source, self.source.order());
        let mut shape = source.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let one_split = Layout::ordered(dtype::widened(source.dtype), &shape, &order);
        let space = self.space(
            Some(&one_split),
            &order,
            axes,
            is_indexed.then_some(axes[0]),
        );
        let [kept, reduced] = space.tiles();
        let per_split = match kept < ENOUGH_OUTPUT_TILES {
            true => {
                let sides = [space.down(), space.across()].into_iter();
                let terms: usize = sides
                    .filter(|side| side.is_reduced)
                    .map(|side| side.tile)
                    .product();
                (threads::PIECE / space.block())
                    .max(LEAST_TERMS.div_ceil(terms))
                    .min(LONGEST_SPLIT)
            }
            false => LONGEST_SPLIT,
        };

        shape[axes[0]] = reduced.div_ceil(per_split);
        if shape[axes[0]] > 1 {
            order.sort_by_key(|&axis| axis != axes[0]);
        }
        let dtypes = values.iter().map(|_| one_split.dtype);
        let outputs = dtypes.chain(is_indexed.then_some(I64));
        let outputs = outputs.map(|dtype| Tensor::empty(Layout::ordered(dtype, &shape, &order)));
        let folding = Folding {
            program: &self.program(&space, values.iter().map(|&value| (value, None))),
            space: &space,
            tensors: &source.tensors,
            outputs: outputs.collect::<Result<_>>()?,
            per_output: one_split.elements(),
            per_split,
            fold,
            is_indexed,
        };
        with_number!(source.dtype, A => folding.run::<A>())?;
        Ok(folding.outputs)
    }
}

struct Folding<'a> {
    /// Of the tensors, one split of an output, and the positions if there are any.
    space: &'a Space,
    program: &'a Program<'a>,
    tensors: &'a [Tensor],
    outputs: Vec<Tensor>,
    /// The elements in one split of an output.
    per_output: usize,
    per_split: usize,
    fold: Fold,
    is_indexed: bool,
}

impl Folding<'_> {
    fn run<A: Arithmetic>(&self) -> Result<()> {
        let (space, [kept, reduced]) = (self.space, self.space.tiles());
        let (items, wanted) = (
            kept * reduced.div_ceil(self.per_split),
            self.outputs.len() - usize::from(self.is_indexed),
        );
        let cost = self.program.cost() * self.per_split.min(reduced);
        threads::share(items, cost, |claims| {
            let mut machine = Machine::<A>::new(self.program, self.tensors)?;
            let (mut totals, mut places, mut spare) = (Vec::new(), Vec::new(), Vec::new());
            for item in claims {
                let (split, mut size) = (item / kept, [0; 2]);
                let first = split * self.per_split;
                for place in first..reduced.min(first + self.per_split) {
                    machine.run([item % kept, place])?;
                    let tile = &machine.tile;
                    let position = tile.offsets[tile.offsets.len() - 1] as i64;
                    if place == first {
                        let side = |axis: &Axis, len| if axis.is_reduced { 1 } else { len };
                        size = [
                            side(space.down(), tile.rows),
                            side(space.across(), tile.columns),
                        ];
                        totals.clear();
                        totals.resize(wanted * size[0] * size[1], self.fold.identity());
                        places.clear();
                        places.resize(usize::from(self.is_indexed) * totals.len(), position);
                    }
                    for (value, totals) in totals.chunks_mut(size[0] * size[1]).enumerate() {
                        let block = machine.result(value);
                        match (self.is_indexed, space.across().is_reduced) {
                            (true, true) => {
                                self.fold.find_across(block, position, totals, &mut places)
                            }
                            (true, false) => {
                                self.fold.find_down(block, position, totals, &mut places)
                            }
                            (false, true) => self.fold.across(block, totals),
                            (false, false) => self.fold.down(block, totals, &mut spare),
                        }
                    }
                }
                let own = self.tensors.len();
                let offset = machine.tile.offsets[own] + (split * self.per_output) as isize;
                let blocks = totals
                    .chunks(size[0] * size[1])
                    .map(|block| block.as_ptr().cast::<u8>());
                for (output, block) in self
                    .outputs
                    .iter()
                    .zip(blocks.chain([places.as_ptr().cast()]))
                {
                    let to = Strided {
                        first: output.at(offset),
                        strides: space.strides(own),
                    };
                    // SAFETY: this split of these outputs is this thread's, and the block has their type.
                    unsafe {
                        transfer::copy(output.dtype(), Strided::compact(block, size[1]), to, size)
                    };
                }
            }
            Ok(())
        })
    }
}

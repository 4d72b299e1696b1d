//! Runs a program on one tile after another.

use std::{
    ptr,
    slice::{from_raw_parts, from_raw_parts_mut},
};

use burn_jet_kernels::transform::Literal;

use super::{
    Arithmetic, Program,
    program::{Follows, Instruction, Op, Varies},
    steps,
};
use crate::{
    Result, Tensor,
    memory::Buffer,
    number::Cast,
    space::Tile,
    stream::Stream,
    transfer::{self, Strided},
};

/// One thread's blocks for a program, in numbers of type `A`.
pub(crate) struct Machine<'a, A> {
    program: &'a Program<'a>,
    /// Those of the program's space, in its order.
    tensors: &'a [Tensor],
    /// A block for each slot, and two in which elements of any type wait for their conversion.
    blocks: Buffer,
    /// The elements from one block to the next.
    pitch: usize,
    /// Where each instruction's value lies: in its block, or in a tensor.
    values: Vec<*const A>,
    pub tile: Tile,
    /// Whether a [`Stream`] will store the results, which then stay in their blocks.
    pub is_streamed: bool,
}

impl<'a, A: Arithmetic> Machine<'a, A> {
    pub fn new(program: &'a Program<'a>, tensors: &'a [Tensor]) -> Result<Self> {
        // A line more keeps the blocks from lying a multiple of 4 KiB apart, which delays loads.
        let pitch = program.space.block().next_multiple_of(16) + 16;
        Ok(Self {
            blocks: Buffer::new((program.slots + 2) * pitch * size_of::<A>())?,
            values: vec![ptr::null(); program.instructions.len()],
            tile: Tile::default(),
            is_streamed: false,
            pitch,
            program,
            tensors,
        })
    }

    /// Computes the tile at these places among the kept and the reduced tiles.
    pub fn run(&mut self, places: [usize; 2]) -> Result<()> {
        let state = |tile: &Tile| ([tile.rows, tile.columns], tile.first_column);
        let before = state(&self.tile);
        self.program.space.locate(places, &mut self.tile);
        let changed = match state(&self.tile) {
            (size, _) if size != before.0 => Follows::Size,
            (_, first) if first != before.1 => Follows::Columns,
            _ => Follows::Tile,
        };
        for (at, instruction) in self.program.instructions.iter().enumerate() {
            if instruction.follows >= changed {
                self.values[at] = self.execute(instruction)?;
            }
        }
        Ok(())
    }

    /// The block of one of the wanted values.
    pub fn result(&self, wanted: usize) -> &[A] {
        self.value(self.program.results[wanted])
    }

    /// Stores one of the wanted values to its tensor, which this kernel has allocated.
    pub fn store(&self, wanted: usize, tensor: usize, stream: Option<&mut Stream>) {
        let result = self.program.results[wanted];
        let size = self.size(self.program.instructions[result].varies);
        let (block, to) = (self.value(result), self.place(tensor));
        let (dtype, mut from) = (self.tensors[tensor].dtype(), block.as_ptr().cast());
        // SAFETY: the tile lies within the tensor, no other thread has it, and staging has room for it.
        unsafe {
            if dtype != A::DTYPE {
                from = if to.is_compact(size) && stream.is_none() {
                    to.first
                } else {
                    self.staging()
                };
                transfer::narrow(dtype, block, from.cast_mut());
            }
            match stream {
                Some(stream) if to.strides[1] == 1 => stream.write(from, to, dtype.size(), size),
                _ if from == to.first => {}
                _ => transfer::copy(dtype, Strided::compact(from, size[1]), to, size),
            }
        }
    }

    fn size(&self, varies: Varies) -> [usize; 2] {
        let side = |varies, len| if varies { len } else { 1 };
        [
            side(varies.down, self.tile.rows),
            side(varies.across, self.tile.columns),
        ]
    }

    fn place(&self, tensor: usize) -> Strided {
        Strided {
            first: self.tensors[tensor].at(self.tile.offsets[tensor]),
            strides: self.program.space.strides(tensor),
        }
    }

    fn block(&self, slot: usize) -> *mut A {
        self.blocks.start::<A>().wrapping_add(slot * self.pitch)
    }

    fn staging(&self) -> *mut u8 {
        self.block(self.program.slots).cast()
    }

    fn value(&self, instruction: usize) -> &[A] {
        let [rows, columns] = self.size(self.program.instructions[instruction].varies);
        // SAFETY: it has run on a tile of this size, and its block is kept until its last use.
        unsafe { from_raw_parts(self.values[instruction], rows * columns) }
    }

    fn execute(&self, instruction: &Instruction) -> Result<*const A> {
        let (op, size) = (instruction.op, self.size(instruction.varies));
        let is_plain = |tensor: &usize| {
            self.tensors[*tensor].dtype() == A::DTYPE && self.place(*tensor).is_compact(size)
        };
        if let Op::Load(tensor) = op
            && is_plain(&tensor)
        {
            return Ok(self.place(tensor).first.cast());
        }
        let first = match (instruction.target).filter(|own| !self.is_streamed && is_plain(own)) {
            Some(tensor) => self.place(tensor).first.cast(),
            None => self.block(instruction.slot),
        };
        // SAFETY: it is a block that no operand has, or this thread's tile of a new tensor.
        let block = unsafe { from_raw_parts_mut(first, size[0] * size[1]) };
        let operand = |place: usize| self.value(instruction.operands[place]);
        match op {
            Op::Load(tensor) => self.load(tensor, block, size),
            Op::Literal(Literal::Float(bits)) => block.fill(Cast::of(f64::from_bits(bits))),
            Op::Literal(Literal::Integer(bits)) => block.fill(Cast::of(bits)),
            Op::Hit(tensors) => self.hits(tensors, block, size),
            Op::Spread => {
                let own = self.program.instructions[instruction.operands[0]].varies;
                let from = Strided {
                    first: operand(0).as_ptr().cast_mut().cast(),
                    strides: [
                        isize::from(own.down) * self.size(own)[1] as isize,
                        isize::from(own.across),
                    ],
                };
                // SAFETY: those strides stay within the operand.
                unsafe { transfer::copy(A::DTYPE, from, Strided::compact(first, size[1]), size) }
            }
            Op::Unary(op) => A::unary(op, operand(0), block),
            Op::Binary(op) => steps::binary(op, operand(0), operand(1), block)?,
            Op::Select => steps::select([0, 1, 2].map(operand), block),
            // SAFETY: staging has room for the block in any type.
            Op::Round(dtype) => unsafe {
                transfer::narrow(dtype, operand(0), self.staging());
                transfer::widen(dtype, self.staging(), block);
            },
            Op::Fold(fold) => {
                block.fill(fold.identity());
                fold.across(operand(0), block);
            }
        }
        Ok(first)
    }

    fn load(&self, tensor: usize, block: &mut [A], size: [usize; 2]) {
        let (dtype, mut from) = (self.tensors[tensor].dtype(), self.place(tensor));
        // SAFETY: the tile lies within the tensor, and the block and staging have room for it.
        unsafe {
            if dtype == A::DTYPE {
                let to = Strided::compact(block.as_mut_ptr(), size[1]);
                return transfer::copy(dtype, from, to, size);
            }
            if !from.is_compact(size) {
                let staged = Strided::compact(self.staging(), size[1]);
                transfer::copy(dtype, from, staged, size);
                from = staged;
            }
            transfer::widen(dtype, from.first, block);
        }
    }

    fn hits(&self, [picks, positions]: [usize; 2], block: &mut [A], [_, columns]: [usize; 2]) {
        let space = self.program.space;
        let ([down, across], [below, beside]) = (space.strides(picks), space.strides(positions));
        for (row, hits) in (0..).zip(block.chunks_mut(columns)) {
            let first = (self.tile.offsets[positions] + row * below) as i64;
            let pick = |column: isize| {
                let offset = self.tile.offsets[picks] + row * down + column * across;
                // SAFETY: the tile lies within the picks, which are of i64.
                unsafe { *self.tensors[picks].at::<i64>(offset) }
            };
            if beside == 0 {
                for (column, hit) in (0..).zip(hits) {
                    *hit = A::of_truth(pick(column) == first);
                }
                continue;
            }
            hits.fill(A::ZERO);
            let column = usize::try_from(pick(0).saturating_sub(first));
            if let Some(hit) = column.ok().and_then(|column| hits.get_mut(column)) {
                *hit = A::ONE;
            }
        }
    }
}

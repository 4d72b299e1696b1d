//! Products of matrices, by the `gemm` crate, a part of the result on each thread.
//!
//! `gemm` orders an element's sum by the depth alone, unless the result is tiny or a single row or column.
//! No part is made so, and the number of parts therefore changes no bit.

use burn_jet_kernels::{Layout, dtype};

use crate::{
    Result, Tensor,
    map::{arranged, row_major},
    number::Number,
    tensor::stride,
    threads,
};

/// A side is cut into parts of at least so many elements, and at multiples of half that.
const SHORTEST_PART: usize = 128;
/// Nor does a part have fewer elements.
const SMALLEST_PART: usize = 512;
/// About how many multiplications take as long as the copy of an element.
const PER_ELEMENT: usize = 16;

/// A matrix in memory: its first element, and the distances between its rows and between its columns.
pub(crate) struct Matrix<A> {
    pub first: *mut A,
    pub strides: [isize; 2],
}

impl<A> Clone for Matrix<A> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A> Copy for Matrix<A> {}

// SAFETY: the threads of a product write to different elements.
unsafe impl<A> Sync for Matrix<A> {}

impl<A> Matrix<A> {
    /// The matrix whose rows are compact, and so far apart.
    pub fn of_rows(first: *mut A, pitch: usize) -> Self {
        let strides = [pitch as isize, 1];
        Self { first, strides }
    }

    pub fn transposed(mut self) -> Self {
        self.strides.reverse();
        self
    }

    /// The part that begins at this element.
    fn corner(mut self, row: usize, column: usize) -> Self {
        let offset = row as isize * self.strides[0] + column as isize * self.strides[1];
        self.first = self.first.wrapping_offset(offset);
        self
    }
}

/// The product of a matrix of `rows` by `depth` and one of `depth` by `columns`.
#[derive(Clone, Copy)]
pub(crate) struct Product {
    pub rows: usize,
    pub columns: usize,
    pub depth: usize,
    /// Whether it is added to what the result holds.
    pub adds: bool,
}

impl Product {
    pub fn cost(&self) -> usize {
        let elements = self.rows * self.columns + self.depth * (self.rows + self.columns);
        self.rows * self.columns * self.depth / PER_ELEMENT + elements
    }

    /// Computes it, with the threads that are left if `siblings` such products run side by side.
    ///
    /// # Safety
    /// The matrices lie in memory, and nothing else uses the result.
    pub unsafe fn run<A: Number>(
        self,
        a: Matrix<A>,
        b: Matrix<A>,
        result: Matrix<A>,
        siblings: usize,
    ) -> Result<()> {
        let (sides, mut parts) = ([self.rows, self.columns], [1, 1]);
        loop {
            let longer = usize::from(sides[1] / parts[1] > sides[0] / parts[0]);
            let shortest = SHORTEST_PART.max(SMALLEST_PART / sides[1 - longer]);
            if sides[longer] / (parts[longer] + 1) < shortest
                || !threads::is_shared(self.cost())
                || siblings * parts[0] * parts[1] >= rayon::current_num_threads()
            {
                break;
            }
            parts[longer] += 1;
        }
        let cut = |side: usize, part: usize| match part == parts[side] {
            true => sides[side],
            false => (sides[side] * part / parts[side]).next_multiple_of(SHORTEST_PART / 2),
        };
        let count = parts[0] * parts[1];
        threads::share(count, self.cost() / count, |claims| {
            for part in claims {
                let places = [part / parts[1], part % parts[1]];
                let [top, left] = [0, 1].map(|side| cut(side, places[side]));
                let [bottom, right] = [0, 1].map(|side| cut(side, places[side] + 1));
                let (a, b, result) = (
                    a.corner(top, 0),
                    b.corner(0, left),
                    result.corner(top, left),
                );
                // SAFETY: the caller's, and each part has one thread.
                #[rustfmt::skip]
                unsafe {
                    gemm::gemm(
                        bottom - top, right - left, self.depth,
                        result.first, result.strides[1], result.strides[0], self.adds,
                        a.first, a.strides[1], a.strides[0],
                        b.first, b.strides[1], b.strides[0],
                        A::ONE, A::ONE, false, false, false, gemm::Parallelism::None,
                    )
                };
            }
            Ok(())
        })
    }
}

/// The products of the matrices in the last two axes of two float tensors of one rank, whose other axes
/// broadcast. The result is row-major.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (dtype, rank) = (a.dtype(), a.shape().len());
    assert!(
        b.dtype() == dtype && b.shape().len() == rank && a.shape()[rank - 1] == b.shape()[rank - 2]
    );
    let wide = |x: &Tensor| match dtype::widened(dtype) {
        wide if wide == dtype => Ok(x.clone()),
        wide => arranged(x, wide, &x.order()),
    };
    let (mut a, mut b) = (wide(a)?, wide(b)?);
    let mut shape = Vec::from_iter(a.shape().iter().zip(b.shape()).map(|(&a, &b)| a.max(b)));
    (shape[rank - 2], shape[rank - 1]) = (a.shape()[rank - 2], b.shape()[rank - 1]);
    let output = Tensor::empty(Layout::row_major(a.dtype(), &shape))?;

    // The rows of all matrices make one, if they share the other operand.
    let [depth, columns] = [b.shape()[rank - 2], b.shape()[rank - 1]];
    let rows = a.layout().elements() / depth;
    if b.layout().elements() == depth * columns && a.layout().reshaped(&[rows, depth]).is_some() {
        (a, b, shape) = (
            a.reshaped(&[rows, depth]),
            b.reshaped(&[depth, columns]),
            vec![rows, columns],
        );
    }
    with_float!(dtype, A => products::<A>([&a, &b], &shape, &output))?;
    row_major(&output, dtype)
}

fn products<A: Number>(operands: [&Tensor; 2], shape: &[usize], output: &Tensor) -> Result<()> {
    let (batch, &[rows, columns]) = shape.split_last_chunk().expect("it has matrices");
    let count = batch.iter().product();
    let product = Product {
        rows,
        columns,
        depth: operands[1].shape()[batch.len()],
        adds: false,
    };
    let matrix = |tensor: &Tensor, mut place: usize| {
        let (layout, mut offset) = (tensor.layout(), 0);
        for (axis, len) in batch.iter().enumerate().rev() {
            offset += (place % len) as isize * stride(layout, shape, axis);
            place /= len;
        }
        // Along an axis of length 1 any stride will do, and `gemm` is quickest with 1.
        let stride = |axis: usize| {
            if layout.shape[axis] > 1 {
                layout.strides[axis] as isize
            } else {
                1
            }
        };
        Matrix {
            first: tensor.at::<A>(offset),
            strides: [stride(batch.len()), stride(batch.len() + 1)],
        }
    };
    threads::share(count, product.cost(), |claims| {
        for place in claims {
            let [a, b] = operands.map(|tensor| matrix(tensor, place));
            let result = Matrix::of_rows(output.at((place * rows * columns) as isize), columns);
            // SAFETY: the matrices lie within their tensors, and each result has one thread.
            unsafe { product.run(a, b, result, count) }?;
        }
        Ok(())
    })
}

use cubecl::ir::ElemType;

use crate::{
    Error, Layout, View, dtype,
    error::ensure,
    gemm::Fused,
    layout::{Span, narrow},
};

/// Results of at least this width get a pitch, if their rows would not begin at a whole vector.
const PITCHED_FROM: usize = 64;
/// From this width on, the pitch is a whole line of the cache.
const LINES_FROM: usize = 1024;

/// A tensor, or a part of one, whose last two axes are matrices.
#[derive(Debug, Clone)]
pub struct Operand {
    pub(super) whole: Layout,
    pub(super) spans: Vec<Span>,
    /// The part, with signed strides, and where it begins.
    pub(super) layout: Layout,
    pub(super) first: usize,
    /// The elements that the buffer has after the part's last.
    pub(super) spare: usize,
}

impl Operand {
    /// The `spans` of `view`, or all of it if there are none.
    pub fn new(view: &View, spans: &[Span]) -> Result<Self, Error> {
        view.layout.check(&view.handle)?;
        let mut rising = view.layout.clone();
        let (origin, layout) = narrow(&mut rising, spans)?;
        let held = view.handle.size_in_used() as usize / layout.dtype.size();
        Ok(Self {
            whole: view.layout.clone(),
            spans: spans.to_vec(),
            layout,
            first: origin.first,
            spare: held - origin.lowest - rising.extent(),
        })
    }

    /// A whole tensor in a buffer of just its size.
    #[cfg(test)]
    pub(super) fn plain(layout: Layout) -> Self {
        Self {
            whole: layout.clone(),
            spans: Vec::new(),
            layout,
            first: 0,
            spare: 0,
        }
    }
}

/// A checked product.
#[derive(Debug, Clone)]
pub struct Problem {
    pub(super) dtype: ElemType,
    pub(super) operands: [Operand; 2],
    pub(super) fused: Fused,
    /// Every output has its strides.
    pub(super) result: Layout,
}

impl Problem {
    /// The product of operands of one rank, whose leading axes broadcast.
    pub fn new(operands: [Operand; 2], fused: Fused) -> Result<Self, Error> {
        let [a, b] = [0, 1].map(|at| &operands[at].layout);
        let (rank, dtype) = (a.shape.len(), a.dtype);
        let pairs = || a.shape.iter().zip(&b.shape).take(rank - 2);
        ensure!(
            rank >= 2
                && b.shape.len() == rank
                && a.shape[rank - 1] == b.shape[rank - 2]
                && pairs().all(|(&a, &b)| a == b || a == 1 || b == 1)
                && a.elements().min(b.elements()) > 0,
            Problem,
            "cannot multiply shapes {:?} and {:?}",
            a.shape,
            b.shape
        );
        ensure!(
            b.dtype == dtype && [dtype::F32, dtype::F16, dtype::BF16].contains(&dtype),
            Problem,
            "cannot multiply {dtype} and {}",
            b.dtype
        );
        let mut shape = Vec::from_iter(pairs().map(|(&a, &b)| a.max(b)));
        shape.extend([a.shape[rank - 2], b.shape[rank - 1]]);
        fused.check(&shape)?;
        Ok(Self {
            result: pitched(dtype, &shape),
            dtype,
            operands,
            fused,
        })
    }
}

/// A row-major layout. Wide rows begin at whole vectors, so that the next product reads them in place.
fn pitched(dtype: ElemType, shape: &[usize]) -> Layout {
    let (mut padded, last) = (shape.to_vec(), shape.len() - 1);
    let (width, vector) = (shape[last], 16 / dtype.size());
    if width >= PITCHED_FROM
        && !width.is_multiple_of(vector)
        && shape[..last].iter().any(|&len| len > 1)
    {
        padded[last] = width.next_multiple_of(if width < LINES_FROM {
            vector
        } else {
            8 * vector
        });
    }
    Layout {
        shape: shape.to_vec(),
        ..Layout::row_major(dtype, &padded)
    }
}

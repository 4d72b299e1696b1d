//! Slices and flips, which a kernel reads where they lie.

use crate::{Error, Layout, compat::AddressType, error::ensure};

/// The elements that are taken along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Span {
    /// The index of the first.
    pub first: usize,
    /// How many there are.
    pub len: usize,
    /// The distance to the next, which is negative in a flip.
    pub step: isize,
}

/// The stride of a flipped innermost axis. Offsets wrap, so a negative stride is its two's complement.
pub(crate) const BACKWARDS: usize = usize::MAX;

/// A stride for a kernel, where a negative one wraps at the width of its offsets.
pub(crate) fn wrapped(stride: usize, address: AddressType) -> usize {
    match address {
        AddressType::U32 => stride & u32::MAX as usize,
        AddressType::U64 => stride,
    }
}

/// Where a tensor begins in its buffer, in elements.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Origin {
    /// Its element with all indices 0, and the one that lies lowest in memory.
    pub first: usize,
    pub lowest: usize,
    /// Whether it is a part, whose vectors need not be aligned.
    pub is_part: bool,
}

/// Narrows the last axes of `tensor` to `spans`, from its lowest element on. Returns its origin, and
/// the same elements with the signed strides that lead on from the first.
pub(crate) fn narrow(tensor: &mut Layout, spans: &[Span]) -> Result<(Origin, Layout), Error> {
    let (mut origin, mut signed) = (Origin::default(), tensor.clone());
    origin.is_part = !spans.is_empty();
    let rank = tensor.shape.len();
    ensure!(
        spans.len() <= rank,
        Problem,
        "{spans:?} are past rank {rank}"
    );
    for (axis, span) in (rank - spans.len()..).zip(spans) {
        let (len, stride) = (tensor.shape[axis], tensor.strides[axis]);
        let reach = (span.len as isize - 1).checked_mul(span.step);
        let last = reach.and_then(|reach| span.first.checked_add_signed(reach));
        let last = last.unwrap_or(len);
        ensure!(
            span.first.max(last) < len,
            Problem,
            "{span:?} is past an axis of length {len}"
        );
        origin.first += span.first * stride;
        origin.lowest += span.first.min(last) * stride;
        let step = if span.len > 1 { span.step } else { 1 };
        (tensor.shape[axis], signed.shape[axis]) = (span.len, span.len);
        tensor.strides[axis] = stride * step.unsigned_abs();
        signed.strides[axis] = stride.wrapping_mul(step as usize);
    }
    Ok((origin, signed))
}

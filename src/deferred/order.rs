//! What the caller's thread knows of a tensor's layout, whose strides it cannot see.

/// Which axis lies innermost in memory. It only chooses who computes an operation: every kernel
/// takes any strides, so a wrong guess costs time and nothing else.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    /// The last one, as far as is known.
    Plain,
    /// A convolution's channels, at this axis. Arithmetic keeps them innermost.
    Kept(usize),
    /// This axis of a permuted view.
    Turned(usize),
    /// The last one, in a view whose other axes are permuted.
    Shuffled,
    /// The last one, but arithmetic on it takes our kernel. Arithmetic on a permuted view is so
    /// until it has run.
    Ours,
}

impl Order {
    /// The order of images that a convolution or a pooling has written.
    pub fn channels_last(shape: &[usize]) -> Self {
        Self::Kept(1).moved(1, shape)
    }

    /// The innermost axis, where it is not the last.
    pub fn innermost(self) -> Option<usize> {
        match self {
            Self::Kept(axis) | Self::Turned(axis) => Some(axis),
            Self::Plain | Self::Shuffled | Self::Ours => None,
        }
    }

    /// The order of a view of `shape` in which the innermost axis has become `axis`.
    pub fn moved(self, axis: usize, shape: &[usize]) -> Self {
        let is_last = shape[axis + 1..].iter().all(|&len| len == 1);
        match self {
            _ if is_last || shape[axis] == 1 || shape.contains(&0) => Self::Plain,
            Self::Kept(_) => Self::Kept(axis),
            _ => Self::Turned(axis),
        }
    }

    /// The order of a view of `shape`, whose axis `i` was axis `source(i)`.
    pub fn permuted(self, shape: &[usize], source: impl Fn(usize) -> usize) -> Self {
        let moving = || (0..shape.len()).filter(|&axis| shape[axis] > 1);
        let innermost = match self.innermost() {
            Some(was) => moving().find(|&axis| source(axis) == was),
            None => moving().max_by_key(|&axis| source(axis)),
        };
        let others = moving().filter(|&axis| Some(axis) != innermost);
        let in_order = self != Self::Shuffled && others.map(&source).is_sorted();
        match innermost.map_or(Self::Plain, |axis| self.moved(axis, shape)) {
            Self::Plain if !in_order => Self::Shuffled,
            order => order,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Order::{self, *};

    #[test]
    fn axes_of_length_one_have_no_order() {
        assert_eq!(Order::channels_last(&[2, 3, 4, 1]), Kept(1));
        assert_eq!(Order::channels_last(&[2, 3, 1, 1]), Plain);
        assert_eq!(Order::channels_last(&[2, 1, 4, 4]), Plain);
        assert_eq!(Plain.permuted(&[5, 1], |axis| 1 - axis), Plain);
    }

    #[test]
    fn a_permutation_moves_the_innermost_axis() {
        let permuted = |order: Order, axes: [usize; 3]| order.permuted(&[4; 3], |axis| axes[axis]);
        assert_eq!(permuted(Plain, [1, 0, 2]), Shuffled);
        assert_eq!(permuted(Plain, [0, 2, 1]), Turned(1));
        assert_eq!(permuted(Kept(1), [1, 0, 2]), Kept(0));
        assert_eq!(permuted(Kept(1), [0, 2, 1]), Plain);
    }
}

use cubecl::ir::ElemType;

use crate::{Error, dtype, error::ensure};

/// The largest size of a head.
pub const MOST_DEPTH: usize = 256;

/// An f32 that is compared by its bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Number(u32);

impl From<f32> for Number {
    fn from(value: f32) -> Self {
        Self(value.to_bits())
    }
}

impl Number {
    pub(super) fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// A step from the products of queries and keys to the scores. The last three each take a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Change {
    Scale(Number),
    Tanh,
    Times,
    Plus,
    /// This value, where a mask holds.
    Fill(Number),
}

impl Change {
    pub fn has_tensor(&self) -> bool {
        matches!(self, Self::Times | Self::Plus | Self::Fill(_))
    }
}

/// How the weights follow from the products.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Scoring {
    pub changes: Vec<Change>,
    /// Whether a query sees no later key. The last query is level with the last key.
    pub is_causal: bool,
    /// The weights of a query that sees nothing.
    pub unseeing: Number,
}

/// A checked call. It holds no strides: every plan takes every layout.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Problem {
    pub(super) dtype: ElemType,
    /// The batch, the heads, the queries and the keys.
    pub(super) scores: [usize; 4],
    /// The size of a query or a key, and of a value.
    pub(super) depths: [usize; 2],
    pub(super) scoring: Scoring,
}

impl Problem {
    /// For queries, keys and values of `[batch, heads, length, size]`, whose first two axes broadcast.
    pub fn new(dtype: ElemType, shapes: [&[usize]; 3], scoring: Scoring) -> Result<Self, Error> {
        let [q, k, v] = shapes;
        let len = |axis: usize| q[axis].max(k[axis]).max(v[axis]);
        let broadcasts = |own: &&[usize]| (0..2).all(|axis| [1, len(axis)].contains(&own[axis]));
        ensure!(
            shapes.iter().all(|own| own.len() == 4 && !own.contains(&0))
                && shapes.iter().all(broadcasts)
                && q[3] == k[3]
                && k[2] == v[2],
            Problem,
            "queries {q:?}, keys {k:?} and values {v:?} do not fit one another"
        );
        Ok(Self {
            dtype,
            scores: [len(0), len(1), q[2], k[2]],
            depths: [q[3], v[3]],
            scoring,
        })
    }

    /// The shape of the scores.
    pub fn scores(&self) -> [usize; 4] {
        self.scores
    }

    /// The shapes of the queries, the keys and the values once they are broadcast, and of the output.
    pub fn shapes(&self) -> [[usize; 4]; 4] {
        let ([batch, heads, queries, keys], [depth, width]) = (self.scores, self.depths);
        let sizes = [
            (queries, depth),
            (keys, depth),
            (keys, width),
            (queries, width),
        ];
        sizes.map(|(len, size)| [batch, heads, len, size])
    }

    /// Whether a tensor of this `shape` broadcasts to the scores.
    pub fn spreads(&self, shape: &[usize]) -> bool {
        let mut lens = shape.iter().zip(self.scores);
        shape.len() == 4 && lens.all(|(&own, len)| own == len || own == 1)
    }

    pub(super) fn has_kernel(&self) -> bool {
        [dtype::F32, dtype::F16, dtype::BF16].contains(&self.dtype)
            && self.depths.iter().all(|&depth| depth <= MOST_DEPTH)
    }
}

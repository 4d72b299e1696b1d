use cubecl::ir::ElemType;

use super::Pass;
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
    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

/// A step from the products of queries and keys to the scores. The last three each take a tensor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Change {
    Scale(Number),
    Tanh,
    /// Times [the draws](super::bernoulli) that keep this share.
    Drop(Number),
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
    /// For dropout of the weights: the share to keep, and the factor for those.
    pub thinning: Option<[Number; 2]>,
}

impl Scoring {
    /// burn's formula for heads of this `depth`: the scale, the cap, the mask and then the bias.
    pub fn of_call(
        depth: usize,
        [scale, cap]: [Option<f64>; 2],
        [has_mask, has_bias]: [bool; 2],
        is_causal: bool,
    ) -> Result<Self, Error> {
        let scale = scale.unwrap_or_else(|| (depth as f64).sqrt().recip());
        let scaled = |factor: f64| Change::Scale((factor as f32).into());
        let mut changes = vec![scaled(scale / cap.unwrap_or(1.0))];
        match cap {
            Some(cap) if cap > 0.0 => changes.extend([Change::Tanh, scaled(cap)]),
            Some(cap) => {
                let cause = format!("it needs a positive softcap, but got {cap}");
                return Err(Error::Problem(cause));
            }
            None => {}
        }
        changes.extend(has_mask.then_some(Change::Fill(f32::NEG_INFINITY.into())));
        changes.extend(has_bias.then_some(Change::Plus));
        Ok(Self {
            changes,
            is_causal,
            unseeing: 0.0.into(),
            thinning: None,
        })
    }

    /// The changes that have a tensor, in the order of those tensors.
    pub fn with_tensors(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().filter(|change| change.has_tensor())
    }

    /// The share that each dropout keeps. Their seeds follow the tensors of the changes.
    pub(super) fn dropouts(&self) -> impl Iterator<Item = f32> {
        let of_scores = self.changes.iter().filter_map(|change| match change {
            Change::Drop(keep) => Some(*keep),
            _ => None,
        });
        of_scores
            .chain(self.thinning.map(|[keep, _]| keep))
            .map(Number::get)
    }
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

    /// The rows and the columns of a `pass`.
    pub(super) fn sides(&self, pass: Pass) -> [usize; 2] {
        let [_, _, queries, keys] = self.scores;
        match pass {
            Pass::Keys => [keys, queries],
            _ => [queries, keys],
        }
    }

    /// The tiles of so many `rows` in all matrices of a `pass`.
    pub(super) fn row_tiles(&self, pass: Pass, rows: usize) -> usize {
        self.scores[0] * self.scores[1] * self.sides(pass)[0].div_ceil(rows)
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

use rand::{RngExt, SeedableRng, rngs::StdRng};

/// A row-major tensor on the host.
#[derive(Debug, Clone, PartialEq)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn new(shape: &[usize], values: impl IntoIterator<Item = f64>) -> Self {
        let values = Vec::from_iter(values);
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Self {
            shape: shape.to_vec(),
            values,
        }
    }

    pub fn from_fn(shape: &[usize], mut value: impl FnMut(&[usize]) -> f64) -> Self {
        let mut at = vec![0; shape.len()];
        let next = |_| {
            let value = value(&at);
            for axis in (0..shape.len()).rev() {
                at[axis] = (at[axis] + 1) % shape[axis];
                if at[axis] != 0 {
                    break;
                }
            }
            value
        };
        Self::new(shape, (0..shape.iter().product()).map(next))
    }

    /// Uniform values from `low` to `high`, the same for the same seed.
    pub fn random(shape: &[usize], low: f64, high: f64, seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        Self::from_fn(shape, |_| random.random_range(low..high))
    }

    /// The element at `position`; an axis of length 1 broadcasts.
    pub fn at(&self, position: &[usize]) -> f64 {
        let axes = self.shape.iter().zip(position);
        self.values[axes.fold(0, |offset, (len, at)| offset * len + at % len)]
    }

    pub fn map(&self, function: impl Fn(f64) -> f64) -> Self {
        Self::new(&self.shape, self.values.iter().copied().map(function))
    }

    /// `function` of the pairs of elements, with broadcasting.
    pub fn zip(&self, other: &Self, function: impl Fn(f64, f64) -> f64) -> Self {
        let lens = self.shape.iter().zip(&other.shape);
        let shape: Vec<usize> = lens.map(|(a, b)| *a.max(b)).collect();
        Self::from_fn(&shape, |at| function(self.at(at), other.at(at)))
    }

    /// New axis `i` is old axis `axes[i]`.
    pub fn permute(&self, axes: &[usize]) -> Self {
        let shape: Vec<usize> = axes.iter().map(|&axis| self.shape[axis]).collect();
        let mut old = vec![0; axes.len()];
        Self::from_fn(&shape, |new| {
            axes.iter().zip(new).for_each(|(&axis, &at)| old[axis] = at);
            self.at(&old)
        })
    }

    /// The products of the matrices in the last two axes. The others broadcast.
    pub fn matmul(&self, other: &Self) -> Self {
        let [(left, &[rows, depth]), (right, &[_, columns])] =
            [self, other].map(|array| array.shape.split_last_chunk().expect("two axes"));
        let numbered = |batch| {
            Self::new(
                batch,
                (0..batch.iter().product()).map(|at: usize| at as f64),
            )
        };
        let [left, right] = [left, right].map(numbered);
        let (lefts, rights) = (left.zip(&right, |at, _| at), left.zip(&right, |_, at| at));
        let mut values = Vec::new();
        for (&left, &right) in lefts.values.iter().zip(&rights.values) {
            let left = &self.values[left as usize * rows * depth..][..rows * depth];
            let right = &other.values[right as usize * depth * columns..][..depth * columns];
            for row in left.chunks(depth) {
                let mut sums = vec![0.0; columns];
                for (factor, line) in row.iter().zip(right.chunks(columns)) {
                    (sums.iter_mut().zip(line)).for_each(|(sum, value)| *sum += factor * value);
                }
                values.extend(sums);
            }
        }
        Self::new(&[&lefts.shape[..], &[rows, columns]].concat(), values)
    }

    /// `fold` of the elements along `axes`, which stay with length 1.
    pub fn reduce(&self, axes: &[usize], fold: impl Fn(&[f64]) -> f64) -> Self {
        let mut shape = self.shape.clone();
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let mut groups = vec![Vec::new(); shape.iter().product()];
        let numbers = Self::new(&shape, (0..groups.len()).map(|group| group as f64));
        let group_of = Self::from_fn(&self.shape, |at| numbers.at(at));
        for (&group, &value) in group_of.values.iter().zip(&self.values) {
            groups[group as usize].push(value);
        }
        Self::new(&shape, groups.iter().map(|group| fold(group)))
    }

    /// `fold` of all the elements, with the shape `[1]` that burn gives it.
    pub fn reduce_all(&self, fold: impl Fn(&[f64]) -> f64) -> Self {
        Self::new(&[1], [fold(&self.values)])
    }
}

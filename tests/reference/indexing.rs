//! Lookups, scatters, sorts and running folds.

use std::cmp::Ordering;

use burn_jet_kernels::index::{Form, scatter::Update};

use super::{Array, fold};

/// For each element that `indices` pick, its number among those of a `table`, or NaN if there is
/// no such element.
fn targets(form: Form, table: &[usize], indices: &Array) -> Array {
    let (&axes, points) = indices.shape.split_last().unwrap();
    let shape = match form {
        Form::Elements(_) => indices.shape.clone(),
        Form::Slices(axis) => [&table[..axis], &[axes], &table[axis + 1..]].concat(),
        Form::Points => [points, &table[axes..]].concat(),
    };
    Array::from_fn(&shape, |at| {
        let mut place = Vec::from_iter(at.iter().map(|&at| at as f64));
        match form {
            Form::Elements(axis) => place[axis] = indices.at(at),
            Form::Slices(axis) => place[axis] = indices.values[at[axis]],
            Form::Points => {
                let point = |axis| indices.at(&[&at[..points.len()], &[axis]].concat());
                place.splice(..points.len(), (0..axes).map(point));
            }
        }
        let axes = place.iter().zip(table);
        axes.fold(0.0, |number, (at, &len)| {
            match (0.0..len as f64).contains(at) {
                true => number * len as f64 + at,
                false => f64::NAN,
            }
        })
    })
}

impl Array {
    pub fn gather(&self, form: Form, indices: &Self, missing: f64) -> Self {
        targets(form, &self.shape, indices).map(|target| match target.is_nan() {
            true => missing,
            false => self.values[target as usize],
        })
    }

    pub fn scatter(&self, form: Form, indices: &Self, terms: &Self, update: Update) -> Self {
        let mut result = self.clone();
        let targets = targets(form, &self.shape, indices).values;
        for (target, &term) in targets.iter().zip(&terms.values) {
            if !target.is_nan() {
                let held = &mut result.values[*target as usize];
                *held = match update {
                    Update::Assign => term,
                    Update::Add | Update::AddToClass => *held + term,
                    Update::Mul => *held * term,
                    Update::Min => fold::min(&[*held, term]),
                    Update::Max => fold::max(&[*held, term]),
                };
            }
        }
        result
    }

    /// Each row along `axis`, replaced by the `len` values that `function` gives for it.
    pub fn along(&self, axis: usize, len: usize, function: impl Fn(&[f64]) -> Vec<f64>) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = len;
        let mut result = Self::from_fn(&shape, |_| 0.0);
        let inner: usize = shape[axis + 1..].iter().product();
        for row in 0..shape[..axis].iter().product::<usize>() * inner {
            let place = |len: usize, at: usize| (row / inner * len + at) * inner + row % inner;
            let own = (0..self.shape[axis]).map(|at| self.values[place(self.shape[axis], at)]);
            for (at, &value) in function(&Vec::from_iter(own))[..len].iter().enumerate() {
                result.values[place(len, at)] = value;
            }
        }
        result
    }

    /// The first `keep` of the stably sorted elements along `axis`, and their indices. NaN is last.
    pub fn sorted(&self, axis: usize, descending: bool, keep: usize) -> [Self; 2] {
        let compare = |a: f64, b: f64| -> Ordering {
            (a.partial_cmp(&b)).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        };
        let order = self.along(axis, keep, |row| {
            let mut order = Vec::from_iter(0..row.len());
            order.sort_by(|&a, &b| match descending {
                true => compare(row[b], row[a]),
                false => compare(row[a], row[b]),
            });
            order.into_iter().map(|at| at as f64).collect()
        });
        [self.gather(Form::Elements(axis), &order, f64::NAN), order]
    }
}

//! The table of cases, and the filters that select from it.

use std::{fmt, path::Path};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// A line of the table. The fields stay text, since together they are the key of a result.
#[derive(Clone, Deserialize)]
pub struct Case {
    pub set: String,
    pub op: String,
    pub dtype: String,
    pub shape: String,
    pub params: String,
}

impl Case {
    /// The shape, of whatever rank.
    pub fn sizes(&self) -> Result<Vec<usize>> {
        let sizes = numbers(&self.shape)?;
        ensure!(!sizes.contains(&0), "the shape has an axis of length 0");
        Ok(sizes)
    }

    /// The shape of an op that takes rank `D`.
    pub fn dims<const D: usize>(&self) -> Result<[usize; D]> {
        let dims = self.sizes()?.try_into().ok();
        dims.with_context(|| format!("{} takes a shape of rank {D}", self.op))
    }

    /// The params of an op that takes `N`.
    pub fn params<const N: usize>(&self) -> Result<[usize; N]> {
        let params = numbers(&self.params)?.try_into().ok();
        params.with_context(|| format!("{} takes {N} params", self.op))
    }

    /// The one param of an op that works along an axis.
    pub fn axis(&self) -> Result<usize> {
        let [axis] = self.params()?;
        ensure!(axis < self.sizes()?.len(), "the shape has no axis {axis}");
        Ok(axis)
    }

    fn matches(&self, filter: &str) -> bool {
        filter.split(':').all(|term| match term.strip_prefix('-') {
            Some(excluded) => !self.has(excluded),
            None => self.has(term),
        })
    }

    fn has(&self, term: &str) -> bool {
        let fields = [&self.set, &self.op, &self.dtype, &self.shape];
        fields.iter().any(|field| match term.strip_suffix('*') {
            Some(prefix) => field.starts_with(prefix),
            None => *field == term,
        })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} [{}]", self.op, self.dtype, self.shape)?;
        if !self.params.is_empty() {
            write!(f, " ({})", self.params)?;
        }
        Ok(())
    }
}

fn numbers(list: &str) -> Result<Vec<usize>> {
    list.split_terminator(',')
        .map(str::parse)
        .collect::<Result<_, _>>()
        .with_context(|| format!("`{list}` is not a list of whole numbers"))
}

pub fn load(path: &Path) -> Result<Vec<Case>> {
    csv::ReaderBuilder::new()
        .delimiter(b'\t')
        .comment(Some(b'#'))
        .from_path(path)
        .and_then(|table| table.into_deserialize().collect())
        .with_context(|| format!("cannot read the cases in {}", path.display()))
}

/// The cases that match any of `filters`, in the table's order; all of them if there is no filter.
pub fn select(mut cases: Vec<Case>, filters: &[String]) -> Result<Vec<Case>> {
    for filter in filters {
        let used = cases.iter().any(|case| case.matches(filter));
        ensure!(used, "no case matches the filter `{filter}`");
    }
    if !filters.is_empty() {
        cases.retain(|case| filters.iter().any(|filter| case.matches(filter)));
    }
    Ok(cases)
}

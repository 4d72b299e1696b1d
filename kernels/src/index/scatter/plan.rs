use std::fmt;

use crate::{
    Error, Layout,
    index::{
        Form,
        problem::{Lookup, Role, TABLE},
    },
};

/// How a term changes its element.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Update {
    /// The last term stays.
    Assign,
    Add,
    /// As `Add`, where a row's one index is its class. A class out of range whose term is not 0
    /// turns a first element of 0 into NaN, so that a loss built on the row shows it.
    AddToClass,
    Mul,
    /// A NaN wins.
    Min,
    /// A NaN wins.
    Max,
}

impl Update {
    /// How a scatter of elements adds floats. burn's cross-entropy builds its smoothed targets, and
    /// burn's `Autodiff` its gradient, with one class for each row of a matrix.
    pub fn addition(table: &[usize], indices: &[usize], axis: usize) -> Self {
        match (table, indices, axis) {
            ([_, _], [_, 1], 1) => Self::AddToClass,
            _ => Self::Add,
        }
    }
}

/// A scatter.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub(super) lookup: Lookup,
    pub(super) update: Update,
}

impl Problem {
    /// For the layouts of a table whose elements do not overlap, of the indices, and of the terms.
    pub fn new(form: Form, layouts: [Layout; 3], update: Update) -> Result<Self, Error> {
        let lookup = Lookup::new(form, layouts)?;
        Ok(Self { lookup, update })
    }
}

/// How the terms of one element find each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Plan {
    /// A unit applies all the terms of its row, one after another.
    Serial,
    /// Terms are sorted by their element, and a unit applies those of one. It takes whole chunks of
    /// so many terms from a launch before it, so that a frequent index keeps no unit for long.
    Sorted { chunk: usize },
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Serial => "term by term",
            Self::Sorted { .. } => "sorted by index",
        })
    }
}

/// The plan for `problem`. Its thresholds come from counting loads, and are not tuned.
pub fn plan(problem: &Problem) -> Plan {
    let [rows, terms] = [Role::Row, Role::Term].map(|role| problem.lookup.count(role));
    // A serial unit rounds to the table's type after each term.
    let keeps_digits = problem.lookup.layouts[TABLE].dtype.size() >= 4;
    match terms == 1 || keeps_digits && (terms <= 16 || terms <= 1024 && rows >= 32 * terms) {
        true => Plan::Serial,
        false => Plan::Sorted {
            chunk: terms.isqrt().max(32),
        },
    }
}

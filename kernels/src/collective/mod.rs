//! The core of every reduction, in three layers: a unit's [`Partial`] result; the [`Team`] of units
//! that combines them, by shuffles within a plane and through shared memory between planes; and the
//! [`Splits`] that cubes leave to a second launch. Values always meet in the same order, so results are reproducible.

mod partial;
mod splits;
mod team;

pub(crate) use partial::{Operator, Partial};
pub(crate) use splits::{Splits, SplitsLaunch};
pub use team::Direction;
pub(crate) use team::{Team, check_team, team, through_tree};

//! The core of `reduce` and `rows`, in two layers: a unit's [`Partial`] result, and the
//! [`Team`] of units that combines them, by shuffles within a plane and through shared memory
//! between planes. Values always meet in the same order, so results are reproducible.

mod partial;
mod team;

pub(crate) use partial::{Operator, Partial};
pub use team::Direction;
pub(crate) use team::{Team, check_team, team};

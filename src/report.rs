//! Counts which calls took which kernel, and which went to burn. The plugin builds this file too.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use comfy_table::{CellAlignment, Table, presets};
use parking_lot::Mutex;

use crate::Family;

/// Who computed a call.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Route {
    /// One of our kernels, described for people to read.
    Kernel(String),
    /// burn's own operator, for the given reason.
    Burn(String),
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(kernel) => write!(f, "jet: {kernel}"),
            Self::Burn(reason) => write!(f, "burn: {reason}"),
        }
    }
}

/// The calls of one operator that took one route.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The operator's family.
    pub family: Family,
    /// The operator.
    pub operator: &'static str,
    /// Who computed the calls.
    pub route: Route,
    /// How many there were. A chain that ran as one kernel is one call.
    pub calls: u64,
}

/// What [`report`](crate::report()) returns. It prints as a table.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Report {
    rows: Vec<Row>,
}

impl Report {
    /// The rows, by family, operator and route.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// The number of calls of a family that our kernels computed.
    pub fn kernel_calls(&self, family: Family) -> u64 {
        let ours = |row: &&Row| row.family == family && matches!(row.route, Route::Kernel(_));
        self.rows.iter().filter(ours).map(|row| row.calls).sum()
    }

    /// The calls made after an `earlier` report.
    pub fn since(&self, earlier: &Self) -> Self {
        let newer = |row: &Row| {
            let same = |old: &&Row| {
                (old.family, old.operator, &old.route) == (row.family, row.operator, &row.route)
            };
            let before = earlier.rows.iter().find(same).map_or(0, |old| old.calls);
            let calls = row.calls.saturating_sub(before);
            (calls > 0).then(|| Row {
                calls,
                ..row.clone()
            })
        };
        Self {
            rows: self.rows.iter().filter_map(newer).collect(),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.rows.is_empty() {
            return f.write_str("burn-jet has seen no call of an operator.");
        }
        let mut table = Table::new();
        table.load_preset(presets::ASCII_MARKDOWN);
        table.set_header(["family", "operator", "calls", "computed by"]);
        for Row {
            family,
            operator,
            route,
            calls,
        } in &self.rows
        {
            table.add_row([
                family.to_string(),
                operator.to_string(),
                calls.to_string(),
                route.to_string(),
            ]);
        }
        if let Some(calls) = table.column_mut(2) {
            calls.set_cell_alignment(CellAlignment::Right);
        }
        table.fmt(f)
    }
}

static CALLS: Mutex<BTreeMap<(Family, &'static str, Route), Counter>> = Mutex::new(BTreeMap::new());

/// The calls that have been counted.
pub(crate) fn so_far() -> Report {
    let calls = CALLS.lock();
    let rows = calls.iter().map(|((family, operator, route), calls)| Row {
        family: *family,
        operator,
        route: route.clone(),
        calls: calls.0.load(Ordering::Relaxed),
    });
    Report {
        rows: rows.filter(|row| row.calls > 0).collect(),
    }
}

/// Counts a call of an operator that no family of ours has.
#[allow(dead_code, reason = "the plugin does not see such calls")]
pub(crate) fn count_passed_on(operator: &'static str) {
    Counter::of(Family::Other, operator, Route::Burn("not replaced".into())).count();
}

/// The calls of one row.
#[derive(Clone, Default)]
pub(crate) struct Counter(Arc<AtomicU64>);

impl Counter {
    /// The counter of a row. A new row goes to `tracing`, and so does every fallback.
    pub fn of(family: Family, operator: &'static str, route: Route) -> Self {
        let (counter, first) = {
            let mut calls = CALLS.lock();
            let rows = calls.len();
            let counter = calls.entry((family, operator, route.clone())).or_default();
            (counter.clone(), calls.len() > rows)
        };
        match route {
            Route::Kernel(kernel) if first => {
                tracing::info!(target: "burn_jet", %family, operator, kernel, "first call")
            }
            Route::Kernel(_) => {}
            Route::Burn(reason) if first => {
                tracing::info!(target: "burn_jet", %family, operator, reason, "fallback")
            }
            Route::Burn(reason) => {
                tracing::debug!(target: "burn_jet", %family, operator, reason, "fallback")
            }
        }
        counter
    }

    pub fn count(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

//! A line of the results. `benches/table.py` has the same columns and describes them.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// The case ran, and its result differs from the reference.
    Wrong,
    /// The case was timed, and its result was not looked at.
    #[allow(dead_code, reason = "the plugin's benchmark checks every case")]
    Unchecked,
    /// The case panicked or returned an error.
    #[default]
    Failed,
}

#[derive(Clone, Default, Serialize)]
pub struct Row<'a> {
    pub set: &'a str,
    pub op: &'a str,
    pub dtype: &'a str,
    pub shape: &'a str,
    pub params: &'a str,
    pub peer: &'a str,
    pub status: Status,
    pub time_us: Option<f64>,
    pub first_call_ms: Option<f64>,
    pub copy_share: Option<f64>,
    pub tflops: Option<f64>,
    pub allocated_mib: Option<f64>,
    pub copy_gb_s: Option<f64>,
    pub cache: &'a str,
    pub gpu: &'a str,
    pub versions: &'a str,
    pub routes: String,
    pub note: String,
}

pub fn rounded(value: f64, decimals: i32) -> f64 {
    let unit = 10f64.powi(decimals);
    (value * unit).round() / unit
}

/// The outcome, as a line of progress.
impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(time) = self.time_us {
            write!(f, "{time:.1} us")?;
        }
        if let Some(share) = self.copy_share {
            write!(f, ", {:.0}% of copy", share * 100.0)?;
        }
        if let Some(tflops) = self.tflops {
            write!(f, ", {tflops:.1} TFLOP/s")?;
        }
        if let Some(first) = self.first_call_ms {
            write!(f, " (first call {first:.0} ms)")?;
        }
        match self.status {
            Status::Ok => Ok(()),
            Status::Unchecked => write!(f, " unchecked"),
            Status::Wrong => write!(f, " WRONG: {}", self.note),
            Status::Failed => write!(f, " FAILED: {}", self.note),
        }
    }
}

//! Claims each run of operations that holds one for which we have a kernel.
//!
//! burn offers a fuser only the runs that begin where its last one ended, and it runs unfused the
//! operation that ends a run for which no fuser is ready. So we stay open as long as burn's fusers
//! do, and take the operations around ours too. [`Run`] hands those back to them.

use burn_cubecl::{CubeDevice, fusion::CubeOptimization};
use burn_fusion::{FuserProperties, FuserStatus, OperationFuser};
use burn_ir::OperationIr;

use super::{
    burns::{Fusers, is_swap},
    needs::Need,
    run::Run,
};
use crate::{
    graph::{Kind, Progress, Slopes},
    weights,
};

/// Above any that burn's fusers give, which is about 300 for each operation.
const SCORE: u64 = 1 << 32;
/// A run ends here, so that the device does not wait for a long one. A chain may double it.
const MOST_OPERATIONS: usize = 128;

#[derive(Clone)]
pub(super) struct Fuser {
    device: CubeDevice,
    operations: Vec<OperationIr>,
    /// How many of them we claim, if one of those is ours.
    claimed: usize,
    ready: bool,
    /// As they would stand now without us. They take microseconds to make, and burn resets a fuser
    /// after each fusion that it runs, so they are made for the first operation.
    burns: Option<Fusers>,
    /// Whether they have taken a swap.
    swaps: bool,
    chain: Progress,
    slopes: Slopes,
    status: FuserStatus,
}

impl Fuser {
    pub fn new(device: &CubeDevice) -> Self {
        Self {
            device: device.clone(),
            operations: Vec::new(),
            claimed: 0,
            ready: false,
            burns: None,
            swaps: false,
            chain: Progress::default(),
            slopes: Slopes::default(),
            status: FuserStatus::Open,
        }
    }

    /// Tells whether `operation` belongs with those before it, as one that `is_kept` does, and closes
    /// unless the next may.
    fn follow(&mut self, operation: &OperationIr, kind: &Kind, is_kept: bool) -> bool {
        let burns = self.burns.get_or_insert_with(|| Fusers::new(&self.device));
        let (by_burn, in_chain) = (burns.fuse(operation), self.chain.advance(operation, kind));
        if (is_kept || in_chain) && !by_burn {
            *burns = Fusers::new(&self.device);
            burns.fuse(operation);
        }
        self.swaps |= by_burn && is_swap(operation);
        let most = if in_chain {
            2 * MOST_OPERATIONS
        } else {
            MOST_OPERATIONS
        };
        let is_full = self.ready && self.claimed > most;
        let belongs = (is_kept || by_burn || in_chain) && !is_full;
        if !(belongs && (self.chain.is_under_way() || burns.are_open())) {
            self.status = FuserStatus::Closed;
        }
        belongs
    }

    /// Whether burn would fuse a swap with another shape, and go wrong. We claim such a run too.
    fn has_unsafe_swap(&self) -> bool {
        let claimed = self.operations[..self.claimed].iter();
        let mut shapes = claimed.flat_map(OperationIr::outputs).map(|out| &out.shape);
        let first = shapes.next();
        self.swaps && shapes.any(|shape| Some(shape) != first)
    }
}

impl OperationFuser<CubeOptimization> for Fuser {
    // Operations keep coming after we close, while burn searches among unrelated ones, and we claim
    // them all. burn would run them unfused at a sync. Or it would gather them into one step with
    // others that come before ours, find no order for that, and fuse nothing.
    fn fuse(&mut self, operation: &OperationIr) {
        let kind = Kind::of(operation);
        let is_ours = kind.is_ours()
            || self.chain.ends_swap(operation, &kind)
            || Need::of(operation, &self.device).is_some();
        let in_slope = self.slopes.advance(operation, &kind);
        self.operations.push(operation.clone());
        self.claimed = self.operations.len();
        let is_open = self.status == FuserStatus::Open;
        if is_open && !self.follow(operation, &kind, is_ours || in_slope) && !in_slope {
            // It may begin a fusion of its own.
            self.claimed -= 1;
        }
        self.ready = self.ready || is_ours || self.slopes.may_hold_one() || self.has_unsafe_swap();
    }

    fn finish(&mut self) -> CubeOptimization {
        let operations = self.operations[..self.claimed].to_vec();
        CubeOptimization::new(Run::new(&self.device, operations))
    }

    // burn calls it after whatever it has run, which is our only news of a tensor that is dropped.
    fn reset(&mut self) {
        weights::release();
        *self = Self::new(&self.device);
    }

    // After a step of a divisor's gradient we are open, even once more, so that the search goes on to
    // its reader. The two then share a run, or the step's run can tell that its result is awaited.
    fn status(&self) -> FuserStatus {
        match self.slopes.is_under_way() {
            true => FuserStatus::Open,
            false => self.status,
        }
    }

    fn properties(&self) -> FuserProperties {
        FuserProperties {
            score: SCORE,
            ready: self.ready,
        }
    }

    fn len(&self) -> usize {
        self.claimed
    }

    fn clone_dyn(&self) -> Box<dyn OperationFuser<CubeOptimization>> {
        Box::new(self.clone())
    }
}

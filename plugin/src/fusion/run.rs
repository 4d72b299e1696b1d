//! A claimed run. burn keeps it, and reuses it for the same operations on other sizes and scalars.

use std::collections::HashMap;

use burn_cubecl::{
    CubeDevice,
    fusion::{CubeFusionHandle, FallbackOperation, FusedOperation},
};
use burn_fusion::stream::Context;
use burn_ir::OperationIr;
use burn_jet_kernels::Limits;
use cubecl::client::Client;

use super::{
    burns::{Stretch, is_elementwise},
    needs::Need,
};
use crate::{
    Config,
    graph::{Graph, Numbers},
    route::{Schedule, Step, Turn},
    wide,
};

/// The most schedules that a run remembers. With one more, it starts afresh.
const MOST_SCHEDULES: usize = 64;

/// Gives burn's own operator for the operation at a place in the run.
pub(super) type Unfused<'a> = &'a dyn Fn(usize) -> Box<dyn FallbackOperation>;

pub(crate) struct Run {
    device: CubeDevice,
    client: Client,
    limits: Limits,
    operations: Vec<OperationIr>,
    graph: Graph,
    needs: Vec<Need>,
    config: Config,
    schedules: HashMap<Numbers, Schedule>,
    stretches: HashMap<Vec<Turn>, Stretch>,
}

impl Run {
    pub(super) fn new(device: &CubeDevice, operations: Vec<OperationIr>) -> Self {
        let client = device.client();
        Self {
            device: device.clone(),
            limits: Limits::of(&&client),
            client,
            graph: Graph::new(&operations, |operation| is_elementwise(device, operation)),
            needs: Vec::from_iter(
                operations
                    .iter()
                    .filter_map(|operation| Need::of(operation, device)),
            ),
            operations,
            config: Config::current(),
            schedules: HashMap::new(),
            stretches: HashMap::new(),
        }
    }
}

impl FusedOperation for Run {
    const NAME: &'static str = "burn-jet";

    type State = Vec<OperationIr>;

    fn num_ops_fused(&self) -> usize {
        self.operations.len()
    }

    fn run(&mut self, context: &mut Context<CubeFusionHandle>, unfused: Unfused) {
        for need in &self.needs {
            need.check(context, &self.limits);
        }
        let (config, numbers) = (Config::current(), self.graph.numbers(context));
        if config != self.config || self.schedules.len() > MOST_SCHEDULES {
            self.schedules.clear();
            self.config = config;
        }
        let schedule = self.schedules.entry(numbers).or_insert_with_key(|numbers| {
            Schedule::new(&self.graph.with(numbers), &self.limits, &self.config)
        });
        schedule.record_fallbacks(&self.config);
        for step in &mut schedule.steps {
            match step {
                Step::Ours(call, spent) => {
                    call.launch(context, (&self.device, &self.client), &self.limits);
                    for id in &*spent {
                        context.handles.remove_handle(context.tensors[id].id);
                    }
                }
                Step::Burns(turns) => {
                    let operation = |turn: &Turn| match turn {
                        Turn::Operation(place) => (Some(*place), self.operations[*place].clone()),
                        Turn::Drop(tensor) => (None, OperationIr::Drop(tensor.clone())),
                    };
                    let fuse =
                        || Stretch::new(&self.device, &Vec::from_iter(turns.iter().map(operation)));
                    let stretch = self.stretches.entry(turns.clone()).or_insert_with(fuse);
                    stretch.run(context, unfused);
                }
            }
        }
        wide::release(&self.device, context);
    }

    fn to_state(&self) -> Self::State {
        self.operations.clone()
    }

    fn from_state(device: &CubeDevice, operations: Self::State) -> Self {
        Self::new(device, operations)
    }
}

//! The CPU. Every operation has run when its call returns.

mod tensor;

use std::{cell::RefCell, sync::Arc};

use burn_backend::{DType, ExecutionError, Scalar, Shape, TensorData};
use burn_flex::{FlexDevice, FlexTensor};
pub(crate) use burn_jet_cpu::*;
use burn_jet_kernels::{Error, Layout, Limits};
use tensor::Stored;

use super::{Engine, Job, Launch, Outcome, Primitive, Request, element, failure::Failure};
use crate::{Family, Route, report::Counter};

/// What a job gives.
pub type Ran = Result<Launch<Tensor>, Error>;

/// The report's name for the kernels that work tile by tile.
pub(crate) const TILES: &str = "in tiles";

/// The host's cores and memory.
pub struct Cpu;

thread_local! {
    /// This thread's first failure that neither a read nor a `sync` had returned when it came.
    static PENDING: RefCell<Option<Arc<Failure>>> = const { RefCell::new(None) };
}

fn fail(operator: &str, cause: Error, outcome: &Outcome) {
    let failure = Failure::new(operator, cause);
    outcome.fail(failure.clone());
    PENDING.with_borrow_mut(|pending| {
        pending.take_if(|earlier| earlier.is_reported());
        pending.get_or_insert(failure);
    });
}

/// One `value`, repeated to a tensor of this shape and type.
fn repeated((shape, dtype): &(Shape, DType), value: Scalar) -> Stored {
    let data = match value {
        Scalar::Float(value) => TensorData::from([value]),
        Scalar::Int(value) => TensorData::from([value]),
        _ => TensorData::from([value.elem::<u64>()]),
    };
    let dtype = *dtype;
    let stored = if dtype == DType::Flex32 {
        DType::F32
    } else {
        dtype
    };
    let layout = burn_flex::Layout::new(shape.clone(), vec![0; shape.len()], 0);
    Stored::Plain(FlexTensor::new(
        data.convert_dtype(stored).bytes,
        layout,
        dtype,
    ))
}

impl Engine for Cpu {
    type Name = FlexDevice;
    type Tensor = Stored;

    const IS_GPU: bool = false;
    const HAS_COLLECTIVES: bool = false;

    fn open(_: &FlexDevice) -> Self {
        Self
    }

    fn limits(&self) -> &Limits {
        &Limits::CPU
    }

    fn runs_shaders(&self) -> bool {
        false
    }

    fn operate<T>(
        &self,
        _: &'static str,
        operands: Vec<Outcome>,
        _: &Outcome,
        work: impl FnOnce() -> T,
    ) -> T {
        // burn-flex would allocate a result for a tensor that was too large, and abort the process.
        if let Err(error) = operands.iter().try_for_each(Outcome::check) {
            panic!("{error}");
        }
        work()
    }

    fn launch<J: Job>(&self, request: Request<Stored>, job: J) -> Vec<Stored> {
        let Request {
            family,
            operator,
            outputs,
            outcome,
            ..
        } = request;
        let inputs = request.inputs.into_iter().map(Stored::into_ours);
        match request.operands.iter().find_map(Outcome::failure) {
            Some(failure) => outcome.fail(failure.clone()),
            None => match inputs
                .collect::<Result<_, _>>()
                .and_then(|inputs| job.run(inputs))
            {
                Ok(launch) => {
                    (launch.counters(family, operator)).for_each(|counter| counter.count());
                    let results = launch.outputs.into_iter().zip(&outputs);
                    return Vec::from_iter(
                        results.map(|(tensor, kind)| Stored::of_ours(tensor, kind)),
                    );
                }
                Err(cause) => fail(operator, cause, &outcome),
            },
        }
        outputs.iter().map(|kind| self.placeholder(kind)).collect()
    }

    fn fill(&self, kind: (Shape, DType), value: Scalar, outcome: &Outcome) -> Stored {
        if kind.0.contains(&0) {
            return self
                .placeholder(&kind)
                .viewed(Layout::row_major(element(kind.1), &kind.0));
        }
        let one = repeated(&kind, value);
        let order = Vec::from_iter(0..kind.0.len());
        let written = |one: Tensor| copy(&one, element(kind.1), &order);
        match one.clone().into_ours().and_then(written) {
            Ok(tensor) => {
                Counter::of(Family::Elementwise, "full", Route::Kernel(TILES.into())).count();
                Stored::of_ours(tensor, &kind)
            }
            Err(cause) => {
                fail("full", cause, outcome);
                one
            }
        }
    }

    fn placeholder(&self, kind: &(Shape, DType)) -> Stored {
        repeated(kind, 0.into())
    }

    fn read(
        &'static self,
        tensor: Stored,
        outcome: Outcome,
    ) -> impl Future<Output = Result<TensorData, ExecutionError>> + Send + use<> {
        std::future::ready(outcome.check().map(|()| tensor.into_plain().into_data()))
    }

    fn catch_up(&self) {}

    fn wait(&self) {}

    fn sync(&self) -> Result<(), ExecutionError> {
        let pending = PENDING.take().filter(|failure| !failure.is_reported());
        pending.map_or(Ok(()), |failure| Err(failure.report()))
    }

    fn free_cached(&self) {
        free_cached();
    }

    #[cfg(feature = "distributed")]
    fn all_reduce(
        _: Stored,
        _: burn_backend::distributed::ReduceOperation,
        _: Vec<burn_backend::DeviceId>,
    ) -> Stored {
        unreachable!("there is one CPU")
    }

    #[cfg(feature = "distributed")]
    fn sync_collective(_: &FlexDevice) {}
}

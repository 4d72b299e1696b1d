//! Lets threads share one of burn's tensors.
//!
//! Each thread has a stream in burn's fusion server, and where two streams name one tensor, either
//! can free it before the other's operation has run. So a tensor stays in the stream that made it,
//! and every other stream gets a *twin*: a tensor of its own on the same buffer.
//!
//! burn also lets go of an operand before it queues the operation, and another thread's drop could
//! come between. So an operand that others hold too is *pinned* until its operation has a result.

use std::{
    any::Any,
    cell::RefCell,
    sync::{Arc, Mutex, PoisonError},
};

use burn_backend::StreamId;
use burn_fusion::{
    FusionRuntime,
    stream::{Operation, OperationStreams},
};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr};

use crate::backend::{Inner, Ready};

/// The most twins that a tensor keeps. Programs with a thread for each task would add them for ever.
const MOST_TWINS: usize = 32;

/// One of burn's tensors, for any number of holders on any threads.
#[derive(Clone)]
pub(crate) struct Shared<B: Inner>(Arc<Home<B>>);

struct Home<B: Inner> {
    /// It is there until the last holder takes or drops it.
    tensor: Option<Ready<B>>,
    twins: Mutex<Vec<Shared<B>>>,
}

impl<B: Inner> Shared<B> {
    /// Holds the result of an operation, which burn has therefore queued.
    pub fn new(tensor: Ready<B>) -> Self {
        unpin();
        Self::of(tensor)
    }

    fn of(tensor: Ready<B>) -> Self {
        Self(Arc::new(Home {
            tensor: Some(tensor),
            twins: Mutex::default(),
        }))
    }

    /// The tensor, for its shape and the like.
    pub fn peek(&self) -> &Ready<B> {
        self.0.tensor.as_ref().expect("it has a holder")
    }

    /// The tensor as an operand in this thread's stream. The last holder hands it over whole.
    pub fn into_operand(self) -> Ready<B> {
        // A pin of this thread is no other holder: it may be the first `x` of `x * x`.
        drop(take_pin(Arc::as_ptr(&self.0).cast()));
        let is_here = self.peek().stream == StreamId::current();
        match Arc::try_unwrap(self.0).map_err(Self) {
            Ok(mut home) => {
                let tensor = home.tensor.take().expect("it had a holder");
                if is_here { tensor } else { B::adopt(tensor) }
            }
            Err(shared) if is_here => shared.pinned(),
            Err(shared) => shared.twin().pinned(),
        }
    }

    fn pinned(self) -> Ready<B> {
        let tensor = self.peek().clone();
        with_pins(|pins| pins.held.push(Some(self.0)));
        tensor
    }

    fn twin(&self) -> Self {
        let mut twins = self.0.twins.lock().unwrap_or_else(PoisonError::into_inner);
        let is_here = |twin: &&Self| twin.peek().stream == StreamId::current();
        if let Some(twin) = twins.iter().find(is_here) {
            return twin.clone();
        }
        if twins.len() == MOST_TWINS {
            twins.remove(0);
        }
        let twin = Self::of(B::adopt(self.peek().clone()));
        twins.push(twin.clone());
        twin
    }
}

impl<B: Inner> Drop for Home<B> {
    fn drop(&mut self) {
        let is_elsewhere = |tensor: &mut Ready<B>| tensor.stream != StreamId::current();
        let Some(tensor) = self.tensor.take_if(is_elsewhere) else {
            return;
        };
        // The release comes after its uses in its own stream, whose thread may have ended.
        let client = tensor.client.clone();
        tensor.stream.executes(|| {
            let release = CustomOpIr::new("release", &[tensor.into_ir()], &[]);
            client.register(
                OperationStreams::default(),
                OperationIr::Custom(release),
                Release,
            );
        });
    }
}

/// The last use of a tensor, after which burn frees it. A plain drop would wait for an operation to
/// fuse with.
#[derive(Debug)]
struct Release;

impl<R: FusionRuntime> Operation<R> for Release {
    fn execute(&self, _: &mut HandleContainer<R::FusionHandle>) {}
}

type Pin = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
struct Pins {
    held: Vec<Option<Pin>>,
    /// How many of them belong to operations that still wait for their other operands.
    floor: usize,
}

thread_local! {
    static PINS: RefCell<Pins> = RefCell::default();
}

/// Runs `action` on the pins, unless the thread is so near its end that they are gone.
fn with_pins<T: Default>(action: impl FnOnce(&mut Pins) -> T) -> T {
    PINS.try_with(|pins| action(&mut pins.borrow_mut()))
        .unwrap_or_default()
}

/// A pin of the operation at hand, and not of one that waits for it.
fn take_pin(home: *const ()) -> Option<Pin> {
    let is_it = |pin: &mut Pin| Arc::as_ptr(pin).cast() == home;
    with_pins(|pins| {
        pins.held
            .iter_mut()
            .skip(pins.floor)
            .find_map(|pin| pin.take_if(is_it))
    })
}

/// Lets go of the operands of the operation that burn has just queued.
pub(crate) fn unpin() {
    with_pins(|pins| pins.held.truncate(pins.floor));
}

/// Runs operations in the middle of another, whose operands so far stay pinned.
pub(super) fn nested<T>(operations: impl FnOnce() -> T) -> T {
    struct Floor(usize);

    impl Drop for Floor {
        fn drop(&mut self) {
            with_pins(|pins| pins.floor = self.0);
        }
    }

    let raise = |pins: &mut Pins| std::mem::replace(&mut pins.floor, pins.held.len());
    let _outer = Floor(with_pins(raise));
    operations()
}

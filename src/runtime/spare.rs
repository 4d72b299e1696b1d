//! Tensors that are kept only to save work. They go before memory runs out.

use std::{
    any::Any,
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;

static ALL: Mutex<Vec<Weak<Spare>>> = Mutex::new(Vec::new());

/// A place for a value that may be dropped at any time.
#[derive(Default)]
pub(crate) struct Spare(Mutex<Option<Box<dyn Any + Send>>>);

impl Spare {
    pub fn get<T: Any + Clone>(&self) -> Option<T> {
        self.0.lock().as_ref()?.downcast_ref().cloned()
    }

    pub fn set(self: &Arc<Self>, value: impl Any + Send) {
        *self.0.lock() = Some(Box::new(value));
        let mut all = ALL.lock();
        if all.len() == all.capacity() {
            all.retain(|spare| spare.strong_count() > 0);
        }
        all.push(Arc::downgrade(self));
    }

    /// Empties every one.
    pub fn release_all() {
        let all = mem::take(&mut *ALL.lock());
        for spare in all.iter().filter_map(Weak::upgrade) {
            spare.0.lock().take();
        }
    }
}

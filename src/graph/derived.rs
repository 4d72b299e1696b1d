//! Copies of a tensor in another form, which live as long as it does.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{Inner, Jet, JetTensor, Node, Stored};
use crate::runtime::Spare;

/// Says which form it is.
type Form = [usize; 6];

/// The forms that have been asked for.
#[derive(Default)]
pub(super) struct Derived(Mutex<Vec<(Form, Arc<Spare>)>>);

impl<B: Inner> Node<Jet<B>> {
    /// This tensor in another `form`, which `make` gives once. The first request gets none, since a
    /// training step would keep a copy that it never reads again.
    pub(crate) fn derived(
        &self,
        form: Form,
        make: impl FnOnce() -> JetTensor<B>,
    ) -> Option<JetTensor<B>> {
        let spare = {
            let mut forms = self.notes.derived.0.lock();
            let Some((_, spare)) = forms.iter().find(|known| known.0 == form) else {
                forms.push((form, Arc::default()));
                return None;
            };
            spare.clone()
        };
        let is_sound = |stored: &Stored<B>| stored.outcome.failure().is_none();
        let stored = spare.get().filter(is_sound).unwrap_or_else(|| {
            let stored = make().into_value();
            spare.set(stored.clone());
            stored
        });
        Some(JetTensor::ready(self.device(), stored))
    }
}

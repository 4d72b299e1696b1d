//! Finds the driver's stream behind one of cubecl's.
//!
//! cubecl 0.10 shows its streams only in what its server prints, each with a count of its uses. The
//! versions are pinned for this.

use std::ptr;

use cubecl::{server::ComputeServer, stream_id::StreamId};
use cudarc::driver::sys::CUstream;

use super::Below;

const OPENING: &str = "Stream { sys: 0x";

#[derive(Clone, Copy)]
pub(super) struct Stream(pub CUstream);

// SAFETY: any thread may use a stream, and cubecl never destroys one.
unsafe impl Send for Stream {}

impl Stream {
    pub fn of(below: &mut Below, id: StreamId) -> Option<Self> {
        let [before, after] = [(); 2].map(|()| {
            _ = below.memory_usage(id);
            format!("{below:?}")
        });
        let address = changed(&before, &after)?;
        Some(Self(ptr::with_exposed_provenance_mut(address)))
    }
}

/// The address of the one stream that the two texts describe differently.
fn changed(before: &str, after: &str) -> Option<usize> {
    let pairs = before.split(OPENING).zip(after.split(OPENING)).skip(1);
    let [(stream, _)] = Vec::from_iter(pairs.filter(|(a, b)| a != b))[..] else {
        return None;
    };
    usize::from_str_radix(stream.split_once(',')?.0, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_changed_stream_is_taken() {
        let text = |[a, b]: [u32; 2]| {
            format!("[None, {OPENING}a0, cursor: {a} }}, {OPENING}b0, cursor: {b} }}]")
        };
        let found = |uses| changed(&text([1, 1]), &text(uses));
        assert_eq!([found([2, 1]), found([1, 2])], [Some(0xa0), Some(0xb0)]);
        assert_eq!([found([1, 1]), found([2, 2])], [None; 2]);
        assert_eq!(changed("cursor: 1", "cursor: 2"), None);
    }
}

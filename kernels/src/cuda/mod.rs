//! The one seam to CUDA source, for what cubecl cannot say.
//!
//! A kernel emits a statement as a `printf`, so that cubecl names its operands. The statement has `$0`, `$1`, ...
//! for those, and single quotes for double ones. Each version of cubecl has its own way to put it in that place.

#[cfg(not(cubecl_0_11))]
mod headers;
#[cfg_attr(
    cubecl_0_11,
    allow(dead_code, reason = "the plugin's attention has no `wgmma`")
)]
pub(crate) mod hopper;
#[cfg_attr(not(cubecl_0_11), path = "v0_10.rs")]
#[cfg_attr(cubecl_0_11, path = "v0_11.rs")]
mod version;

#[cfg(not(cubecl_0_11))]
pub(crate) use version::finished;

/// CUDA's own cast goes to the slow unit for special functions, and takes a shift to undo.
const ROUND_TO_BF16: &str =
    "asm('{.reg .b32 r; cvt.rn.bf16x2.f32 r, %0, 0f00000000; mov.b32 %0, r;}' : '+f'($0))";

/// The `statement` as C++, with these names for its operands.
fn spelt(statement: &str, operands: &[impl AsRef<str>]) -> String {
    let place = |text: String, (at, name): (usize, &_)| {
        text.replace(&format!("${at}"), AsRef::as_ref(name))
    };
    (operands.iter().enumerate().rev()).fold(statement.replace('\'', "\""), place)
}

//! Spares NVRTC the headers that cubecl includes for a barrier. They take two thirds of the time
//! that a convolution needs to compile, and our kernels call a dozen functions of them.

const HEAVY: &str = "#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cuda/barrier>
";
/// It follows the others in a kernel that copies by TMA.
const WRAPPERS: &str = "#include <cuda/ptx>\n";
const LIGHT: &str = include_str!("barrier.cuh");

/// `source` with our header in place of those, if that has all the names that it takes from them.
pub(super) fn lightened(source: String) -> String {
    let Some((before, after)) = source.split_once(HEAVY) else {
        return source;
    };
    let rest = after.strip_prefix(WRAPPERS).unwrap_or(after);
    if !borrowed_names(rest).all(|name| words(LIGHT).any(|word| word == name)) {
        return source;
    }
    let heavy = &source[before.len()..source.len() - rest.len()];
    // Older GPUs wait by another instruction.
    format!("{before}#if __CUDA_ARCH__ < 900\n{heavy}#else\n{LIGHT}#endif\n{rest}")
}

fn is_in_name(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter| !is_in_name(letter))
}

/// The parts of every path into the namespaces of the heavy headers.
fn borrowed_names(source: &str) -> impl Iterator<Item = &str> {
    let paths = source.split(|letter| !is_in_name(letter) && letter != ':');
    let is_borrowed = |path: &&str| {
        let mut parts = path.trim_start_matches("::").split("::");
        matches!(parts.next(), Some("cuda" | "cooperative_groups"))
    };
    paths.filter(is_borrowed).flat_map(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_source_that_our_header_covers_is_changed() {
        let with = |call: &str| format!("#include <mma.h>\n{HEAVY}{WRAPPERS}{call};");
        let covered = lightened(with("::cuda::device::barrier_expect_tx(barrier, 16)"));
        assert!(covered.starts_with("#include <mma.h>\n#if") && covered.ends_with(" 16);"));
        assert!(covered.contains(&format!("{HEAVY}{WRAPPERS}#else\n{LIGHT}#endif\n")));

        for source in [with("cuda::memcpy_async(a, b)"), "fn main() {}".into()] {
            assert_eq!(lightened(source.clone()), source);
        }
    }
}

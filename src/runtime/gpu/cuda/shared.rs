//! Lets small calls of one kernel share a launch, where they follow each other and none needs another's result.
//!
//! A launch takes the host longer than such a call takes the device. Every small call runs the kernel's shared
//! form, alone too, so its company changes no bit.

use std::ops::Range;

use cubecl::server::KernelArguments;
use smallvec::SmallVec;

/// The most units of a small call. A cache of 512 tokens and 2048 features takes so many in f32.
const MOST_UNITS: u64 = 1 << 18;
const MOST_CALLS: usize = 8;
/// The most words of their arguments, which every launch copies.
const MOST_WORDS: usize = 256;
/// Those that say at which cube each call ends.
const ENDS: usize = MOST_CALLS / 2;

pub(super) fn is_small((x, y, z): (u32, u32, u32), units: u32) -> bool {
    (y, z) == (1, 1) && u64::from(x) * u64::from(units) <= MOST_UNITS
}

/// The words of a call's arguments: an address for each buffer, and then its scalars.
#[derive(Debug, Clone, Copy)]
pub(super) struct Form {
    buffers: usize,
    scalars: usize,
}

impl Form {
    /// That of `arguments`, if they are nothing else, and several fit in a launch.
    pub fn of(arguments: &KernelArguments) -> Option<Self> {
        let (buffers, scalars) = (arguments.buffers.len(), arguments.info.data.len());
        let is_plain =
            arguments.tensor_maps.is_empty() && arguments.info.dynamic_metadata_offset >= scalars;
        let fits =
            scalars > 0 && (1..=64).contains(&buffers) && buffers + scalars <= MOST_WORDS / 2;
        (is_plain && fits).then_some(Self { buffers, scalars })
    }

    fn calls(self) -> usize {
        (MOST_WORDS / (self.buffers + self.scalars)).min(MOST_CALLS)
    }

    /// cubecl's `source` in the shared form, and a bit for each buffer that it may write.
    pub fn source(self, source: &str) -> Option<(String, u64)> {
        const KERNEL: &str = "extern \"C\" __global__";
        const SCALARS: &str = ", const __grid_constant__ info_st info";
        let (before, kernel) = source.split_once(KERNEL)?;
        let (heading, rest) = kernel.split_once(" (\n")?;
        let (parameters, body) = rest.split_once("\n) {\n")?;
        let buffers = parameters.strip_suffix(SCALARS)?.trim();
        let types = buffers
            .split(", ")
            .map(|buffer| Some(buffer.split_once('*')?.0));
        let types = types.collect::<Option<Vec<_>>>()?;
        if types.len() != self.buffers {
            return None;
        }
        let (mut addresses, mut writes) = (String::new(), 0);
        for (at, name) in types.iter().enumerate() {
            addresses += &format!("({name}*)call.buffers[{at}], ");
            writes |= u64::from(!name.starts_with("const ")) << at;
        }
        let (
            Self {
                buffers: count,
                scalars,
            },
            calls,
        ) = (self, self.calls());
        let source = format!(
            "{before}__device__ __forceinline__ void one_call(
{buffers}, const info_st& info, const uint3 blockIdx, const uint3 gridDim) {{
{body}
struct Call {{ void* buffers[{count}]; union {{ info_st info; uint64 words[{scalars}]; }}; }};
struct Calls {{ uint32 ends[{MOST_CALLS}]; Call calls[{calls}]; }};
static_assert(sizeof(Call) == 8 * ({count} + {scalars}), \"the scalars are of another size\");

{KERNEL}{heading} (const __grid_constant__ Calls calls) {{
uint32 own = 0, first = 0;
#pragma unroll
for (int at = 1; at < {calls}; at++)
  if (blockIdx.x >= calls.ends[at - 1]) {{ own = at; first = calls.ends[at - 1]; }}
const Call& call = calls.calls[own];
one_call({addresses}call.info, {{blockIdx.x - first, 0, 0}}, {{calls.ends[own] - first, 1, 1}});
}}
"
        );
        Some((source, writes))
    }
}

/// The calls of one launch.
#[derive(Default)]
pub(super) struct Calls {
    ends: SmallVec<[u32; MOST_CALLS]>,
    words: Vec<u64>,
    /// The memory of their buffers, and whether each may be written.
    ranges: Vec<(Range<u64>, bool)>,
}

impl Calls {
    /// Whether one more call of this `form` has room, and touches nothing that another writes, nor they what it `writes`.
    pub fn admit(&self, form: Form, buffers: &[Range<u64>], writes: u64) -> bool {
        let collides = |(at, own): (usize, &Range<u64>)| {
            let is_written = writes >> at & 1 == 1;
            let mut others = self.ranges.iter().filter(|other| other.1 || is_written);
            others.any(|(other, _)| other.start < own.end && own.start < other.end)
        };
        self.ends.len() < form.calls() && !buffers.iter().enumerate().any(collides)
    }

    pub fn push(&mut self, cubes: u32, buffers: &[Range<u64>], writes: u64, scalars: &[u64]) {
        if self.ends.is_empty() {
            self.words.resize(ENDS, 0);
        }
        self.ends.push(self.ends.last().unwrap_or(&0) + cubes);
        self.words.extend(buffers.iter().map(|buffer| buffer.start));
        self.words.extend(scalars);
        let written = (0..).map(|at| writes >> at & 1 == 1);
        self.ranges.extend(buffers.iter().cloned().zip(written));
    }

    /// Gives `launch` the cubes and the parameter of all calls so far, and forgets those.
    pub fn take<T>(&mut self, launch: impl FnOnce(u32, &[u64]) -> T) -> T {
        let cubes = *self.ends.last().expect("there is a call");
        self.ends.resize(MOST_CALLS, cubes);
        for (word, pair) in self.words.iter_mut().zip(self.ends.chunks(2)) {
            *word = u64::from(pair[0]) | u64::from(pair[1]) << 32;
        }
        self.words.resize(ENDS + MOST_WORDS, 0);
        let result = launch(cubes, &self.words);
        self.ends.clear();
        self.words.clear();
        self.ranges.clear();
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORM: Form = Form {
        buffers: 2,
        scalars: 1,
    };
    /// The second buffer is the output.
    const WRITES: u64 = 0b10;

    #[test]
    fn calls_share_only_what_none_writes() {
        let mut calls = Calls::default();
        calls.push(3, &[0..10, 10..20], WRITES, &[7]);
        let admits = |input, output| calls.admit(FORM, &[input, output], WRITES);
        assert!(admits(0..10, 20..30));
        assert!(!admits(19..25, 30..40), "it reads a result");
        assert!(!admits(30..40, 9..10), "it writes over an input");
        assert!(!admits(30..40, 10..20), "it writes over a result");
    }

    #[test]
    fn a_launch_has_each_calls_end_and_arguments_up_to_its_room() {
        let mut calls = Calls::default();
        calls.push(3, &[0..10, 10..20], WRITES, &[7]);
        calls.push(2, &[0..10, 20..30], WRITES, &[8]);
        let (cubes, words) = calls.take(|cubes, words| (cubes, words[..10].to_vec()));
        let rest = 5 | 5 << 32;
        assert_eq!(
            (cubes, words),
            (5, vec![3 | 5 << 32, rest, rest, rest, 0, 10, 7, 0, 20, 8])
        );
        for _ in 0..MOST_CALLS {
            assert!(calls.admit(FORM, &[0..10, 0..10], 0));
            calls.push(1, &[0..10, 0..10], 0, &[0]);
        }
        assert!(!calls.admit(FORM, &[0..10, 0..10], 0));
    }

    #[test]
    fn the_source_tells_what_is_written_unless_it_has_another_form() {
        let source = |buffers: &str| {
            FORM.source(&format!(
                "extern \"C\" __global__ void __launch_bounds__(256)f (\n    {buffers}, \
                 const __grid_constant__ info_st info\n) {{\nbody;\n}}"
            ))
        };
        let (shared, writes) =
            source("const float* __restrict__ buffer_0, float_4* buffer_1").unwrap();
        assert!(
            shared.contains("one_call((const float*)call.buffers[0], (float_4*)call.buffers[1], ")
        );
        assert_eq!(writes, WRITES);
        assert_eq!(source("float* buffer_0"), None);
        assert_eq!(
            source("const __grid_constant__ CUtensorMap map, float* buffer_0"),
            None
        );
    }
}

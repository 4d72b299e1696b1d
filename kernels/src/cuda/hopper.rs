//! Hopper's instructions, as functions for kernels. Places in shared memory are its 32-bit addresses.

use cubecl::{ir::ElemType, unexpanded};

use super::{
    ROUND_TO_BF16,
    version::{Within, emit, operand},
};
use crate::{compat::*, dtype};

/// Declares functions that are a statement each. It may use what follows the `;`, which must be known
/// when the kernel is compiled.
macro_rules! instructions {
    ($(
        $(#[$doc:meta])*
        fn $name:ident$(<$($generic:ident: $bound:path),*>)?(
            $($operand:ident: $(&$($mut:ident)?)? [$type:ty]),* $(; $($known:ident: $known_type:ty),*)?
        ) = $statement:expr;
    )*) => {$(
        $(#[$doc])*
        #[allow(unused_variables, clippy::too_many_arguments, reason = "only the expansion runs")]
        pub(crate) fn $name$(<$($generic: $bound),*>)?(
            $($operand: $(&$($mut)?)? $type,)* $($($known: $known_type),*)?
        ) {
            unexpanded!()
        }

        pub(crate) mod $name {
            use super::*;

            #[allow(clippy::too_many_arguments)]
            pub(crate) fn expand$(<$($generic: $bound),*>)?(
                scope: Within, $($operand: operand!($(&$($mut)?)? [$type]),)* $($($known: $known_type),*)?
            ) {
                let statement: String = $statement;
                let operands = vec![$(super::super::version::Operand::passed($operand, scope)),*];
                emit(scope, &statement, operands);
            }
        }
    )*};
}

/// Inline PTX, which keeps its order with all accesses to memory.
fn ptx(text: &str, outputs: &str, inputs: &str) -> String {
    format!("asm volatile('{text}' : {outputs} : {inputs} : 'memory')")
}

/// `item` of each number below `count`, with commas between.
fn list(count: usize, item: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(item)).join(", ")
}

instructions! {
    fn address_of<T: CubePrimitive>(address: &mut [u32], memory: &[SharedMemory<T>]) =
        "$0 = (unsigned)__cvta_generic_to_shared(&$1[0])".into();

    /// Two to the power of `x`, on any GPU. CUDA's own takes three instructions more, for subnormal results.
    fn exp2(x: &mut [f32]) = "asm('ex2.approx.ftz.f32 %0, %0;' : '+f'($0))".into();

    /// Rounds `x` to bf16, from compute capability 8.0 on.
    fn round_to_bf16(x: &mut [f32]) = ROUND_TO_BF16.into();

    /// A product that is rounded before anything is added to it.
    fn multiply_apart(x: &mut [f32], factor: [f32]) = "$0 = __fmul_rn($0, $1)".into();

    /// Rounds two neighbours to 16 bits each.
    fn pack_halves(word: &mut [u32], first: [f32], second: [f32]; half: ElemType) =
        format!("asm('cvt.rn.{}x2.f32 %0, %2, %1;' : '=r'($0) : 'f'($1), 'f'($2))", name(half));

    fn load_two(first: &mut [f32], second: &mut [f32], address: [u32]) =
        ptx("ld.shared.v2.f32 {%0, %1}, [%2];", "'=f'($0), '=f'($1)", "'r'($2)");

    fn set_bits(address: [u32], bits: [u32]) =
        ptx("red.shared.or.b32 [%0], %1;", "", "'r'($0), 'r'($1)");

    fn load_word(word: &mut [u32], address: [u32]) =
        ptx("ld.shared.b32 %0, [%1];", "'=r'($0)", "'r'($1)");

    fn store_one(address: [u32], value: [f32]) =
        ptx("st.shared.f32 [%0], %1;", "", "'r'($0), 'f'($1)");

    fn store_two(address: [u32], first: [f32], second: [f32]) =
        ptx("st.shared.v2.f32 [%0], {%1, %2};", "", "'r'($0), 'f'($1), 'f'($2)");

    /// Rounds a plane's 16×16 sums, from the `first` on, to 16 bits. Each lane names the `address` of
    /// a line of 8, which is a column if they are `turned`.
    fn store_matrix(address: [u32], sums: &[Array<f32>]; first: usize, half: ElemType, turned: bool) = {
        let pack = |at: usize| {
            format!("cvt.rn.{}x2.f32 r{at}, %{}, %{};", name(half), 2 * at + 2, 2 * at + 1)
        };
        let packs = String::from_iter((0..4).map(pack));
        let turn = if turned { ".trans" } else { "" };
        let store = format!("stmatrix.sync.aligned.m8n8.x4{turn}.shared.b16 [%0], {{r0, r1, r2, r3}};");
        let sums = list(8, |at| format!("'f'($1[{}])", first + at));
        ptx(&format!("{{.reg .b32 r<4>; {packs} {store}}}"), "", &format!("'r'($0), {sums}"))
    };

    /// Has each unit of a group of four planes give up registers, or wait for those that others give up.
    fn set_registers(; count: usize, are_more: bool) = {
        let change = if are_more { "inc" } else { "dec" };
        ptx(&format!("setmaxnreg.{change}.sync.aligned.u32 {count};"), "", "")
    };

    /// Waits until so many `units` have reached the cube's barrier of this `number`, which is 1 to 15.
    fn meet(number: [u32]; units: usize) = ptx(&format!("bar.sync %0, {units};"), "", "'r'($0)");

    /// Reaches such a barrier, and goes on.
    fn pass_by(number: [u32]; units: usize) = ptx(&format!("bar.arrive %0, {units};"), "", "'r'($0)");

    fn init_barrier(barrier: [u32], arrivals: [u32]) =
        ptx("mbarrier.init.shared::cta.b64 [%0], %1;", "", "'r'($0), 'r'($1)");

    /// Orders this unit's accesses to shared memory with those of the accelerator.
    fn fence_proxy() = ptx("fence.proxy.async.shared::cta;", "", "");

    fn arrive(barrier: [u32]) = ptx("mbarrier.arrive.shared::cta.b64 _, [%0];", "", "'r'($0)");

    /// Arrives, and has the barrier wait for so many `bytes` of copies too.
    fn arrive_and_expect(barrier: [u32], bytes: [u32]) =
        ptx("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", "", "'r'($0), 'r'($1)");

    /// Waits until the barrier's phase of this `parity` has ended.
    fn wait(barrier: [u32], parity: [u32]) = ptx(
        "{.reg .pred open; again: mbarrier.try_wait.parity.shared::cta.b64 open, [%0], %1; @!open bra again;}",
        "",
        "'r'($0), 'r'($1)",
    );

    fn prefetch_map<K: TensorMapKind>(map: &[TensorMap<u32, K>]) =
        ptx("prefetch.tensormap [%0];", "", "'l'(&$0)");

    /// Copies the box at `corner`, whose `rank` coordinates begin with the innermost.
    fn copy_box(
        into: [u32], map: &[TensorMap<u32, Tiled>], barrier: [u32], corner: &[Array<u32>]; rank: usize
    ) = {
        let places = list(rank, |axis| format!("%{}", 3 + axis));
        let corner = list(rank, |axis| format!("'r'($3[{axis}])"));
        let text = format!(
            "cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes \
             [%0], [%1, {{{places}}}], [%2];"
        );
        ptx(&text, "", &format!("'r'($0), 'l'(&$1), 'r'($2), {corner}"))
    };

    /// Copies some channels of what a tap meets at a run of positions. The tap lies `beside` and `below`
    /// the first.
    fn copy_patches(
        into: [u32], map: &[TensorMap<u32, Im2col>], barrier: [u32],
        channel: [u32], column: [u32], row: [u32], image: [u32], beside: [u32], below: [u32]
    ) = ptx(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes \
         [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};",
        "",
        "'r'($0), 'l'(&$1), 'r'($2), 'r'($3), 'r'($4), 'r'($5), 'r'($6), \
         'h'((unsigned short)$7), 'h'((unsigned short)$8)",
    );

    /// Comes before the first of a run of multiplications.
    fn wgmma_fence() = ptx("wgmma.fence.sync.aligned;", "", "");

    /// Ends such a run.
    fn wgmma_commit() = ptx("wgmma.commit_group.sync.aligned;", "", "");

    /// Waits for all runs but the last.
    fn wgmma_wait_for_earlier() = ptx("wgmma.wait_group.sync.aligned 1;", "", "");

    /// Waits until at most so many runs are `pending`, after which the `count` sums of an earlier one may be read.
    fn wgmma_wait(sums: &mut [Array<f32>]; count: usize, pending: usize) =
        ptx(&format!("wgmma.wait_group.sync.aligned {pending};"), &accumulators(count, '+'), "");

    /// Keeps the compiler from moving any use of the sums across this place.
    fn pin(sums: &mut [Array<f32>]; count: usize) = ptx("", &accumulators(count, '+'), "");

    /// Multiplies a step of 32 bytes in depth, and adds the `sums` so far unless `keep` is 0. The
    /// operands are the low words of their descriptors.
    fn wgmma(sums: &mut [Array<f32>], rows: [u32], columns: [u32], keep: [u32]; shape: Wgmma) =
        shape.statement(&["$1".into()], '+', "$3");

    /// The first such step, before which the sums need no registers.
    fn wgmma_anew(sums: &mut [Array<f32>], rows: [u32], columns: [u32]; shape: Wgmma) =
        shape.statement(&["$1".into()], '=', "0");

    /// A step with the rows in four `registers`, from the `first` on.
    fn wgmma_from_registers(
        sums: &mut [Array<f32>], registers: &[Array<u32>], columns: [u32], keep: [u32]; first: usize, shape: Wgmma
    ) = shape.statement(&[0, 1, 2, 3].map(|at| format!("$1[{}]", first + at)), '+', "$3");
}

/// A multiplication of 64 rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Wgmma {
    pub columns: usize,
    pub dtype: ElemType,
    /// For each operand in shared memory, whether its lines run across the depth.
    pub across: [bool; 2],
}

/// The high word of a descriptor: lines of 128 bytes, swizzled in groups of eight.
const SWIZZLED: u32 = 1 << 30 | 1024 >> 4;

impl Wgmma {
    /// The columns are its third operand, and `access` is that to the sums.
    fn statement(self, rows: &[String], access: char, keep: &str) -> String {
        let count = self.columns / 2;
        let (sums, at) = (list(count, |at| format!("%{at}")), count + rows.len());
        let left = match rows.len() {
            1 => "a".into(),
            len => format!("{{{}}}", list(len, |at| format!("%{}", count + at))),
        };
        let [a, b] = self.across.map(u8::from);
        let (depth, turns) = match self.dtype {
            dtype::F32 => (8, String::new()),
            _ if rows.len() > 1 => (16, format!(", {b}")),
            _ => (16, format!(", {a}, {b}")),
        };
        let (n, name) = (self.columns, name(self.dtype));
        let text = format!(
            "{{.reg .pred keep; .reg .b64 a, b; setp.ne.b32 keep, %{}, 0; \
             mov.b64 a, {{%{count}, {SWIZZLED}}}; mov.b64 b, {{%{at}, {SWIZZLED}}}; \
             wgmma.mma_async.sync.aligned.m64n{n}k{depth}.f32.{name}.{name} \
             {{{sums}}}, {left}, b, keep, 1, 1{turns};}}",
            at + 1
        );
        let inputs = [rows, &["$2".into(), keep.into()]].concat();
        let inputs = list(inputs.len(), |at| format!("'r'({})", inputs[at]));
        ptx(&text, &accumulators(count, access), &inputs)
    }
}

fn accumulators(count: usize, access: char) -> String {
    list(count, |at| format!("'{access}f'($0[{at}])"))
}

/// PTX's name for what tensor cores make of a type.
fn name(dtype: ElemType) -> &'static str {
    match dtype {
        dtype::F16 => "f16",
        dtype::BF16 => "bf16",
        _ => "tf32",
    }
}

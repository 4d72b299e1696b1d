//! The one seam to CUDA source, for what cubecl 0.10 cannot say.
//!
//! A kernel [`emit`]s a statement as a `printf` whose format holds its text, so that cubecl names the
//! operands. [`finished`] then puts the statement in that place.

mod headers;
pub(crate) mod hopper;

use cubecl::ir::{NonSemantic, Scope, Variable};

/// How such a `printf` begins.
const MARK: &str = "burn-jet:";
/// Keeps a source that has not passed [`finished`] from compiling.
const GUARD: &str =
    "*/\n#error a kernel with statements of our own must be launched by a recording\n/*";

/// CUDA's own cast goes to the slow unit for special functions, and takes a shift to undo.
const ROUND_TO_BF16: &str =
    "asm('{.reg .b32 r; cvt.rn.bf16x2.f32 r, %0, 0f00000000; mov.b32 %0, r;}' : '+f'($0))";

const BOUNDS: &str = "__launch_bounds__(";

/// Adds a statement, which has `$0`, `$1`, ... for its `operands` and single quotes for double ones.
fn emit(scope: &mut Scope, statement: &str, operands: Vec<Variable>) {
    scope.register(NonSemantic::Comment {
        content: GUARD.into(),
    });
    scope.register(NonSemantic::Print {
        format_string: format!("{MARK}{statement}"),
        args: operands,
    });
}

/// cubecl's `source` for any device, with our statements and our light headers.
pub(crate) fn finished(source: String) -> Result<String, String> {
    let opening = format!("/* {GUARD} */\nprintf(\"{MARK}");
    let mut parts = source.split(&opening);
    let mut whole = String::from(parts.next().unwrap_or_default());
    let mut is_tuned = false;
    for part in parts {
        let unknown = || format!("cubecl has printed a statement in a new way: {part:.200}");
        let (call, rest) = part.split_once(");\n").ok_or_else(unknown)?;
        let (statement, operands) = call.split_once('"').ok_or_else(unknown)?;
        is_tuned |= statement != ROUND_TO_BF16;
        let operands = Vec::from_iter(operands.split(',').skip(1).enumerate());
        let place = |text: String, (at, operand): &(usize, &str)| {
            text.replace(&format!("${at}"), operand.trim())
        };
        let statement = (operands.iter().rev()).fold(statement.replace('\'', "\""), place);
        if statement.contains('$') {
            return Err(unknown());
        }
        whole.extend([&statement, ";\n", rest]);
    }
    if whole.contains(MARK) {
        return Err("cubecl has printed a statement in a new way".into());
    }
    // Such a kernel has unrolled what gains by it. NVRTC would unroll the rest, and take longer.
    if is_tuned {
        whole = whole.replace("\nfor (", "\n_Pragma(\"unroll 1\") for (");
    }
    // The assembler moves registers between planes only in a kernel that has its multiprocessor to itself.
    if source.contains("setmaxnreg") {
        let bounds = whole
            .find(BOUNDS)
            .and_then(|at| Some(at + whole[at..].find(')')?));
        whole.insert_str(
            bounds.ok_or("cubecl no longer prints a cube's size")?,
            ", 1",
        );
    }
    Ok(headers::lightened(whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(statement: &str, operands: &str) -> String {
        format!("before;\n/* {GUARD} */\nprintf(\"{MARK}{statement}\"{operands});\nafter;")
    }

    #[test]
    fn a_statement_takes_the_place_of_its_printf() {
        let source = printed("asm('x' :: 'r'($1), 'r'($0))", ", l_3,uint32(7)");
        let expected = "before;\nasm(\"x\" :: \"r\"(uint32(7)), \"r\"(l_3));\nafter;";
        assert_eq!(finished(source).unwrap(), expected);
    }

    #[test]
    fn a_kernel_that_moves_registers_runs_alone() {
        let moving = printed("setmaxnreg", "");
        let source = finished(format!("void {BOUNDS}384) f() {moving}")).unwrap();
        assert!(source.starts_with("void __launch_bounds__(384, 1) f()"));
        assert!(finished(moving).is_err());
    }

    #[test]
    fn another_way_of_printing_is_an_error() {
        assert!(finished(printed("f($0, $1)", ", l_3")).is_err());
        assert!(finished(printed("f()", "").replace("printf(", "printf (")).is_err());
    }
}

//! cubecl 0.10. The format of the `printf` holds the statement, and [`finished`] rewrites the source.

use cubecl::ir::{NonSemantic, Variable};

use super::{ROUND_TO_BF16, headers, spelt};
use crate::compat::*;

/// How such a `printf` begins.
const MARK: &str = "burn-jet:";
/// Keeps a source that has not passed [`finished`] from compiling.
const GUARD: &str =
    "*/\n#error a kernel with statements of our own must be launched by a recording\n/*";

const BOUNDS: &str = "__launch_bounds__(";

/// The type of an operand that an instruction declares.
macro_rules! operand {
    ($(&$(mut)?)? [$type:ty]) => { NativeExpand<$type> };
}
pub(super) use operand;

pub(super) type Within<'a> = &'a mut Scope;

pub(super) trait Operand {
    fn passed(self, scope: &Scope) -> Variable;
}

impl<T: CubeType> Operand for NativeExpand<T> {
    fn passed(self, _scope: &Scope) -> Variable {
        *self.expand
    }
}

/// Adds a statement.
pub(super) fn emit(scope: &mut Scope, statement: &str, operands: Vec<Variable>) {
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
        let operands = Vec::from_iter(operands.split(',').skip(1).map(str::trim));
        let statement = spelt(statement, &operands);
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

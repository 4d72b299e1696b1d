//! cubecl 0.11, whose source goes to NVRTC as it is. A macro around the `printf` turns that into the statement.
//!
//! cubecl's own inline PTX has one result at most and no operand that is both read and written, as sums are.

use cubecl::{
    frontend::{BuildAsmExpand, HasValue, ReadValue, cube_comment, printf_expand},
    ir::pliron::value::Value,
};

use super::spelt;
use crate::compat::*;

pub(super) enum Passed {
    Itself(Value),
    Pointer(Value),
}

/// The type of an operand that an instruction declares.
macro_rules! operand {
    (&mut [$type:ty]) => { &mut NativeExpand<$type> };
    (&[$type:ty]) => { &NativeExpand<$type> };
    ([$type:ty]) => { NativeExpand<$type> };
}
pub(super) use operand;

pub(super) type Within<'a> = &'a Scope;

pub(super) trait Operand {
    fn passed(self, scope: &Scope) -> Passed;
}

macro_rules! operands {
    ($(impl$(<$generic:ident: $bound:path>)? for $type:ty: $form:ident by $method:ident;)*) => {$(
        impl$(<$generic: $bound>)? Operand for $type {
            fn passed(self, scope: &Scope) -> Passed {
                Passed::$form(self.$method(scope))
            }
        }
    )*};
}

operands! {
    impl<T: CubePrimitive> for NativeExpand<T>: Itself by read_value;
    impl<K: TensorMapKind> for &NativeExpand<TensorMap<u32, K>>: Itself by value;
    impl for &mut NativeExpand<u32>: Pointer by value;
    impl for &mut NativeExpand<f32>: Pointer by value;
    impl<T: CubePrimitive> for &NativeExpand<Array<T>>: Pointer by __extract_list;
    impl<T: CubePrimitive> for &mut NativeExpand<Array<T>>: Pointer by __extract_list;
    impl<T: CubePrimitive> for &NativeExpand<SharedMemory<T>>: Pointer by __extract_list;
}

/// Adds a statement.
pub(super) fn emit(scope: &Scope, statement: &str, operands: Vec<Passed>) {
    let (mut parameters, mut names, mut values) = (String::new(), Vec::new(), Vec::new());
    for (at, operand) in operands.into_iter().enumerate() {
        let (star, value) = match operand {
            Passed::Itself(value) => ("", value),
            Passed::Pointer(value) => ("*", value),
        };
        parameters += &format!(", operand_{at}");
        names.push(format!("({star}operand_{at})"));
        values.push(value);
    }
    let directive = |text: &str| cube_comment::expand(scope, &format!("*/\n#{text}\n/*"));
    let body = spelt(statement, &names);
    directive(&format!("define printf(text{parameters}) {body}"));
    printf_expand(scope, "", values);
    directive("undef printf");
    // To cubecl a `printf` writes nothing, so it would reuse what it has loaded before.
    BuildAsmExpand::new(String::new()).register(scope);
}

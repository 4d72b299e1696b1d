use cubecl::std::{FastDivmod, FastDivmodExpand};

use crate::compat::*;

/// A length by which a kernel divides indices: with a multiplication where they have 32 bits.
///
/// This is cubecl's `FastDivmod`, whose launch panics for half of all 64-bit divisors. With 64-bit
/// indices we divide plainly instead.
#[derive(CubeType, Clone, Copy)]
pub(crate) struct Divisor {
    divisor: FastDivmod<usize>,
}

copied_in_kernels!(DivisorExpand);

#[cube]
impl Divisor {
    /// The quotient and the remainder.
    pub fn div_mod(&self, index: usize) -> (usize, usize) {
        self.divisor.div_mod(index)
    }

    pub fn len(&self) -> usize {
        match self.divisor {
            FastDivmod::Fast { divisor, .. } => divisor,
            FastDivmod::Fallback { divisor } => divisor,
        }
    }
}

launch_arg! {
    Divisor: usize => Option<<FastDivmod<usize> as LaunchArg>::CompilationArg>;

    fn register(divisor, launcher) {
        if launcher.settings.address_type == AddressType::U32 {
            return Some(FastDivmod::<usize>::register(divisor, launcher));
        }
        <usize as LaunchArg>::register(divisor, launcher);
        None
    }

    fn expand(fast, builder, _) {
        let divisor = match fast {
            Some(fast) => FastDivmod::<usize>::expand(fast, builder),
            None => FastDivmodExpand::Fallback {
                divisor: usize::expand(&(), builder),
            },
        };
        DivisorExpand { divisor }
    }
}

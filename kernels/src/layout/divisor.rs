use cubecl::{
    prelude::*,
    std::{FastDivmod, FastDivmodExpand},
};

/// A length by which a kernel divides indices: with a multiplication where they have 32 bits.
///
/// This is cubecl's `FastDivmod`, whose launch panics for half of all 64-bit divisors. With 64-bit
/// indices we divide plainly instead.
#[derive(CubeType, Clone, Copy)]
pub(crate) struct Divisor {
    divisor: FastDivmod<usize>,
}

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

impl LaunchArg for Divisor {
    type RuntimeArg<R: Runtime> = usize;
    type CompilationArg = Option<<FastDivmod<usize> as LaunchArg>::CompilationArg>;

    fn register<R: Runtime>(
        divisor: usize,
        launcher: &mut KernelLauncher<R>,
    ) -> Self::CompilationArg {
        if launcher.settings.address_type == AddressType::U32 {
            return Some(FastDivmod::<usize>::register(divisor, launcher));
        }
        <usize as LaunchArg>::register(divisor, launcher);
        None
    }

    fn expand(fast: &Self::CompilationArg, builder: &mut KernelBuilder) -> DivisorExpand {
        let divisor = match fast {
            Some(fast) => FastDivmod::<usize>::expand(fast, builder),
            None => FastDivmodExpand::Fallback {
                divisor: usize::expand(&(), builder),
            },
        };
        DivisorExpand { divisor }
    }
}

//! cubecl 0.11, which has one type of client, and Rust's slices for memory.

use std::ops::Deref;

pub use cubecl::prelude::{cmma::MatrixIdent, polyfills::set_polyfill, *};
use cubecl::{prelude::barrier::Barrier, server::Handle};

/// Whether CUDA's kernels go through NVRTC. Those that take its own instructions need that.
pub(crate) const HAS_NVRTC: bool = cfg!(feature = "nvrtc");
/// Room for shared memory that a kernel declares and does not use: a vector for each total.
pub(crate) const IDLE_SHARED_BYTES: usize = 256;

/// Stands where 0.10 names a runtime. [`Client`] is the only one.
pub trait Runtime: Deref<Target = Client> {}

impl Runtime for &Client {}

pub(crate) type ComputeClient<R> = R;
pub(crate) type StorageType = ElemType;

/// What a launch passes for a kernel's parameter of type `T`.
pub(crate) type Arg<R, T> = <R as Passes<T>>::Arg;

/// Lets [`Arg`] have a parameter that it does not need.
pub(crate) trait Passes<T: ?Sized> {
    type Arg;
}

impl<R, T: LaunchArg + ?Sized> Passes<T> for R {
    type Arg = T::RuntimeArg;
}

/// A kernel's parameter in global memory.
pub(crate) type Global<T> = [T];
/// The same, as a field.
pub(crate) type Bound<T> = Box<[T]>;
/// A stretch of memory that is written.
pub(crate) type Stretch<T> = [T];
pub(crate) type SharedMemory<T> = Shared<[T]>;

/// With 64-bit indices, cubecl gives `cp.async` a length that the assembler refuses.
#[cube]
pub(crate) fn checked_copies_assemble() -> comptime_type!(bool) {
    let index = usize::size();
    comptime!(index == 4)
}

/// Vectors of `size` elements.
pub(crate) fn vector_type(dtype: ElemType, size: usize) -> Type {
    dtype.with_vector_size(size)
}

/// Passes a buffer whose vectors have the type `stored`.
pub(crate) fn bind(launcher: &mut KernelLauncher, handle: Handle, stored: Type) {
    let len = handle.size_in_used() as usize / stored.elem_type().size();
    // SAFETY: the length is the handle's own.
    let buffer = unsafe { BufferArg::from_raw_parts(handle, len) };
    launcher.register_buffer(buffer, stored.size());
}

/// The kernel's side of [`bind`].
pub(crate) fn bound<E: Scalar, N: Size>(
    builder: &mut KernelBuilder,
    stored: Type,
    _written: bool,
) -> NativeExpand<Bound<Vector<E, N>>> {
    set_polyfill::expand::<E, N>(&builder.scope, stored);
    Bound::<Vector<E, N>>::expand(&BufferCompilationArg { inplace: None }, builder)
}

/// The argument for a [`Global`].
///
/// # Safety
///
/// The handle must hold `len` elements.
pub(crate) unsafe fn global<R: Runtime>(handle: Handle, len: usize) -> Arg<R, Global<u32>> {
    unsafe { BufferArg::from_raw_parts(handle, len) }
}

/// Implements `LaunchArg`. cubecl finds out for itself whether a kernel writes to an argument.
macro_rules! launch_arg {
    (
        $type:ty: $runtime:ty => $compiled:ty;
        fn register($arg:pat, $launcher:pat) $register:block
        fn expand($known:pat, $builder:pat, $written:pat) $expand:block
    ) => {
        impl LaunchArg for $type {
            type RuntimeArg = $runtime;
            type CompilationArg = $compiled;

            fn register($arg: $runtime, $launcher: &mut KernelLauncher) -> $compiled $register

            fn expand($known: &$compiled, $builder: &mut KernelBuilder) -> Self::ExpandType {
                let $written = true;
                $expand
            }
        }
    };
}
pub(crate) use launch_arg;

macro_rules! comparisons {
    ($($name:ident),*) => {$(
        #[cube]
        pub(crate) fn $name<E: Numeric, N: Size>(a: Vector<E, N>, b: Vector<E, N>) -> Vector<bool, N> {
            a.$name(&b)
        }
    )*};
}
comparisons!(equal, greater_than, greater_equal, less_than, less_equal);

#[cube]
pub(crate) fn shared_memory<T: CubePrimitive>(#[comptime] len: usize) -> SharedMemory<T> {
    Shared::<[T]>::new_slice(len)
}

#[cube]
pub(crate) fn aligned_shared_memory<T: CubePrimitive>(
    #[comptime] len: usize,
    #[comptime] alignment: usize,
) -> SharedMemory<T> {
    Shared::<[T]>::new_aligned_slice(len, alignment)
}

/// Barriers that are not initialised.
#[cube]
pub(crate) fn barriers(#[comptime] count: usize) -> SharedMemory<Barrier> {
    Shared::<[Barrier]>::new_slice(count)
}

/// A token needs no room of its own here.
#[cube]
pub(crate) fn declare_token(_barrier: &Barrier) {}

#[cube]
#[allow(unused_variables, reason = "only the expansion reads it")]
pub(crate) fn copy_of<E: Float, K: TensorMapKind>(map: &TensorMap<E, K>) -> TensorMap<E, K> {
    intrinsic!(|_| map.clone_unchecked())
}

/// Lets kernels copy these types.
macro_rules! copied_in_kernels {
    ($($expanded:ty),*) => {$(
        impl Copy for $expanded {}

        impl Clone for $expanded {
            fn clone(&self) -> Self {
                *self
            }
        }
    )*};
}
pub(crate) use copied_in_kernels;

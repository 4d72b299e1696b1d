//! cubecl 0.10, where clients and launch arguments name their runtime.

use cubecl::{
    intrinsic,
    ir::{
        BarrierLevel, BarrierOps, ElemType, Instruction, OpaqueType, Operator, Type,
        VectorInitOperator,
    },
    prelude::barrier::Barrier,
    server::Handle,
    unexpanded,
};
pub use cubecl::{ir::MatrixIdent, prelude::*};

/// Whether CUDA's kernels go through NVRTC. This version has no other compiler.
pub(crate) const HAS_NVRTC: bool = true;
/// Room for shared memory that a kernel declares and does not use, which is dropped here.
pub(crate) const IDLE_SHARED_BYTES: usize = 0;

/// What a launch passes for a kernel's parameter of type `T`.
pub(crate) type Arg<R, T> = <T as LaunchArg>::RuntimeArg<R>;
/// A kernel's parameter in global memory.
pub(crate) type Global<T> = Array<T>;
/// The same, as a field.
pub(crate) type Bound<T> = Array<T>;
/// A stretch of memory that is written.
pub(crate) type Stretch<T> = SliceMut<T>;

/// The type of the elements of `T`.
pub(crate) use cubecl::prelude::type_of as elem_type_of;

/// Whether the kernel can have `cp.async` with a length.
#[cube]
pub(crate) fn checked_copies_assemble() -> comptime_type!(bool) {
    comptime!(true)
}

/// Vectors of `size` elements.
pub(crate) fn vector_type(dtype: ElemType, size: usize) -> Type {
    Type::scalar(dtype).with_vector_size(size)
}

/// Passes a buffer whose vectors have the type `stored`.
pub(crate) fn bind<R: Runtime>(launcher: &mut KernelLauncher<R>, handle: Handle, stored: Type) {
    let len = handle.size_in_used() as usize / stored.storage_type().size();
    // SAFETY: the length is the handle's own.
    launcher.register_array(unsafe { ArrayArg::from_raw_parts(handle, len) }, stored);
}

/// The kernel's side of [`bind`].
pub(crate) fn bound<E: Scalar, N: Size>(
    builder: &mut KernelBuilder,
    stored: Type,
    written: bool,
) -> NativeExpand<Bound<Vector<E, N>>> {
    match written {
        true => builder.output_array(stored).into(),
        false => builder.input_array(stored).into(),
    }
}

/// The argument for a [`Global`].
///
/// # Safety
///
/// The handle must hold `len` elements.
pub(crate) unsafe fn global<R: Runtime>(handle: Handle, len: usize) -> Arg<R, Global<u32>> {
    unsafe { ArrayArg::from_raw_parts(handle, len) }
}

/// Implements `LaunchArg`. `$written` tells `expand` whether the kernel may write to the argument.
macro_rules! launch_arg {
    (
        $type:ty: $runtime:ty => $compiled:ty;
        fn register($arg:pat, $launcher:pat) $register:block
        fn expand($known:pat, $builder:pat, $written:pat) $expand:block
    ) => {
        impl LaunchArg for $type {
            type RuntimeArg<R: Runtime> = $runtime;
            type CompilationArg = $compiled;

            fn register<R: Runtime>($arg: $runtime, $launcher: &mut KernelLauncher<R>) -> $compiled
                $register

            fn expand($known: &$compiled, $builder: &mut KernelBuilder) -> Self::ExpandType {
                let $written = false;
                $expand
            }

            fn expand_output($known: &$compiled, $builder: &mut KernelBuilder) -> Self::ExpandType {
                let $written = true;
                $expand
            }
        }
    };
}
pub(crate) use launch_arg;

/// The single elements of a vector, at places known when the kernel is compiled.
pub(crate) trait Elements<E>: Sized {
    fn extract(self, _at: usize) -> E {
        unexpanded!()
    }

    fn insert(&mut self, _at: usize, _value: E) {
        unexpanded!()
    }
}

impl<E: Scalar, N: Size> Elements<E> for Vector<E, N> {}

pub(crate) trait ElementsExpand<E: Scalar> {
    fn __expand_extract_method(self, scope: &mut Scope, at: Place) -> NativeExpand<E>;
    fn __expand_insert_method(self, scope: &mut Scope, at: Place, value: NativeExpand<E>);
}

type Place = NativeExpand<usize>;

impl<E: Scalar, N: Size> ElementsExpand<E> for NativeExpand<Vector<E, N>> {
    fn __expand_extract_method(self, scope: &mut Scope, at: Place) -> NativeExpand<E> {
        self.expand_index(scope, at)
    }

    /// A shader builds the vector anew. Once a variable is assigned by elements, cubecl's SPIR-V optimiser
    /// may fill it from a value that is computed later.
    fn __expand_insert_method(self, scope: &mut Scope, at: Place, value: NativeExpand<E>) {
        let vector = *self.expand;
        let is_shader = crate::device::may_use_fast_math::expand(scope);
        match at.constant() {
            Some(at) if is_shader && vector.ty.vector_size() > 1 => {
                let elements = (0..vector.ty.vector_size()).map(|k| match k == at.as_usize() {
                    true => value.clone(),
                    false => self.clone().expand_index(scope, k.into()),
                });
                let elements = Vec::from_iter(elements);
                let inputs = elements.iter().map(|element| *element.expand).collect();
                let whole = Operator::InitVector(VectorInitOperator { inputs });
                let built = scope.create_local(vector.ty);
                scope.register(Instruction::new(whole, *built));
                scope.register(Instruction::new(
                    cubecl::ir::Operation::Copy(*built),
                    vector,
                ));
            }
            _ => self.expand_index_mut(scope, at, value),
        }
    }
}

macro_rules! comparisons {
    ($($name:ident),*) => {$(
        #[cube]
        pub(crate) fn $name<E: Numeric, N: Size>(a: Vector<E, N>, b: Vector<E, N>) -> Vector<bool, N> {
            a.$name(b)
        }
    )*};
}
comparisons!(equal, greater_than, greater_equal, less_than, less_equal);

#[cube]
pub(crate) fn shared_memory<T: CubePrimitive>(#[comptime] len: usize) -> SharedMemory<T> {
    SharedMemory::<T>::new(len)
}

#[cube]
pub(crate) fn aligned_shared_memory<T: CubePrimitive>(
    #[comptime] len: usize,
    #[comptime] alignment: usize,
) -> SharedMemory<T> {
    SharedMemory::<T>::new_aligned(len, alignment)
}

/// Barriers that are not initialised. `SharedMemory::new` does not know their type.
#[cube]
#[allow(unused_variables, reason = "only the expansion reads it")]
pub(crate) fn barriers(#[comptime] count: usize) -> SharedMemory<Barrier> {
    intrinsic!(|scope| {
        let barrier = Type::new(OpaqueType::Barrier(BarrierLevel::Cube).into());
        scope.create_shared_array(barrier, count, None).into()
    })
}

/// Makes room for the token of one of those barriers.
#[cube]
#[allow(unused_variables, reason = "only the expansion reads it")]
pub(crate) fn declare_token(barrier: &Barrier) {
    intrinsic!(|scope| scope.register(BarrierOps::Declare {
        barrier: *barrier.expand
    }))
}

#[cube]
pub(crate) fn copy_of<E: Float, K: TensorMapKind>(map: &TensorMap<E, K>) -> TensorMap<E, K> {
    *map
}

/// Lets kernels copy these types, as they can any here.
macro_rules! copied_in_kernels {
    ($($expanded:ty),*) => {};
}
pub(crate) use copied_in_kernels;

//! A kernel on the device.

use std::{ffi::c_void, mem, ptr};

use cubecl::prelude::CubeDim;
use cudarc::driver::{
    DriverError,
    result::{function::set_function_attribute, module},
    sys::{
        CUfunction, CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, cuLaunchKernelEx,
    },
};

use super::{compile::Binary, stream::Stream};

#[derive(Clone, Copy)]
pub(super) struct Function {
    handle: CUfunction,
    units: CubeDim,
    shared_bytes: u32,
    waits: bool,
    /// In the shared form, a bit for each buffer that it may write.
    pub writes: u64,
}

// SAFETY: any thread may launch a function, and its module is never unloaded.
unsafe impl Send for Function {}

impl Function {
    /// Loads `binary` into this thread's context.
    pub fn load(binary: &Binary) -> Result<Self, String> {
        // SAFETY: the code is NVRTC's, for this device.
        let load = || unsafe {
            let module = module::load_data(binary.code.as_ptr().cast())?;
            let handle = module::get_function(module, binary.name.clone())?;
            let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            set_function_attribute(handle, attribute, binary.shared_bytes as i32)?;
            Ok::<_, DriverError>(handle)
        };
        Ok(Self {
            handle: load().map_err(|error| format!("its kernel did not load: {error}"))?,
            units: binary.units,
            shared_bytes: binary.shared_bytes,
            waits: binary.waits,
            writes: binary.writes,
        })
    }

    /// # Safety
    ///
    /// `parameters` must point to those of the kernel, which must be sound with them.
    pub unsafe fn launch(
        self,
        stream: Stream,
        cubes: (u32, u32, u32),
        parameters: &[*const c_void],
    ) -> Result<(), String> {
        // SAFETY: it is plain numbers, of which zero names an attribute that is ignored.
        let mut early: CUlaunchAttribute = unsafe { mem::zeroed() };
        early.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        early.value.programmaticStreamSerializationAllowed = 1;
        let config = CUlaunchConfig {
            gridDimX: cubes.0,
            gridDimY: cubes.1,
            gridDimZ: cubes.2,
            blockDimX: self.units.x,
            blockDimY: self.units.y,
            blockDimZ: self.units.z,
            sharedMemBytes: self.shared_bytes,
            hStream: stream.0,
            attrs: &raw mut early,
            numAttrs: self.waits.into(),
        };
        let parameters = parameters.as_ptr().cast_mut().cast();
        // SAFETY: the caller's promise. The driver only reads the parameters.
        let result = unsafe { cuLaunchKernelEx(&config, self.handle, parameters, ptr::null_mut()) };
        (result.result()).map_err(|error| format!("its launch was refused: {error}"))
    }
}

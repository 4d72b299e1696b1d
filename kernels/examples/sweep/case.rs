use std::{cell::RefCell, collections::HashMap, str::FromStr};

use burn_jet_kernels::{Layout, View, dtype};
use cubecl::{
    ir::{ElemType, UIntKind},
    server::Handle,
};
use half::{bf16, f16};
use rand::RngExt;

use crate::Client;

/// One line of the command: `operator dtype shape parameters`.
#[derive(Clone)]
pub struct Case {
    pub text: String,
    pub operator: String,
    pub dtype: ElemType,
    pub shape: Vec<usize>,
    pub parameters: Vec<usize>,
    pitched: bool,
}

impl Case {
    /// A row-major tensor of the case's shape.
    pub fn layout(&self, dtype: ElemType) -> Layout {
        self.layout_of(dtype, &self.shape)
    }

    /// A row-major tensor, pitched if the case is.
    pub fn layout_of(&self, dtype: ElemType, shape: &[usize]) -> Layout {
        let mut allocated = shape.to_vec();
        if let (true, Some(width)) = (self.pitched, allocated.last_mut()) {
            let alignment = (*width * dtype.size()).next_power_of_two().clamp(16, 512);
            *width = width.next_multiple_of(alignment / dtype.size());
        }
        Layout {
            shape: shape.to_vec(),
            ..Layout::row_major(dtype, &allocated)
        }
    }
}

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let [operator, dtype, shape, parameters] = text.split_whitespace().collect::<Vec<_>>()[..]
        else {
            return Err("a case has four words: operator, dtype, shape, parameters".into());
        };
        let numbers = |list: &str| -> Result<Vec<usize>, String> {
            let numbers = list.split(',').map(str::parse).collect::<Result<_, _>>();
            numbers.map_err(|error| format!("{list}: {error}"))
        };
        Ok(Self {
            text: text.into(),
            operator: operator.into(),
            dtype: match dtype {
                "f32" => dtype::F32,
                "f16" => dtype::F16,
                "bf16" => dtype::BF16,
                "u8" => ElemType::UInt(UIntKind::U8),
                _ => return Err(format!("{dtype} is none of f32, f16, bf16 and u8")),
            },
            shape: numbers(shape.trim_end_matches('+'))?,
            pitched: shape.ends_with('+'),
            parameters: numbers(parameters)?,
        })
    }
}

/// A tensor of random values between 0 and 1, or of random truth values for integers.
pub fn random(client: &Client, layout: Layout) -> View {
    let mut random = rand::rng();
    let mut element = |bytes: &mut Vec<u8>| {
        let value: f32 = random.random();
        match layout.dtype {
            dtype::F32 => bytes.extend(value.to_le_bytes()),
            dtype::F16 => bytes.extend(f16::from_f32(value).to_le_bytes()),
            dtype::BF16 => bytes.extend(bf16::from_f32(value).to_le_bytes()),
            other => bytes.extend(&u64::from(value > 0.5).to_le_bytes()[..other.size()]),
        }
    };
    // One block, repeated: making every value would take longer than the timing.
    let mut block = Vec::new();
    (0..100_003).for_each(|_| element(&mut block));
    let len = (layout.extent() * layout.dtype.size()).next_multiple_of(16);
    let handle = client.create_from_slice(&block.repeat(len.div_ceil(block.len()))[..len]);
    View { handle, layout }
}

/// Cases share their buffers, since making one takes longer than timing it.
pub fn buffer(client: &Client, layout: &Layout, operand: usize) -> Handle {
    thread_local!(static BUFFERS: RefCell<HashMap<(ElemType, usize, usize), Handle>> = RefCell::default());
    let (dtype, len) = (
        layout.dtype,
        (layout.extent() + 8).next_multiple_of(3 << 24),
    );
    let new = || random(client, Layout::row_major(dtype, &[len])).handle;
    BUFFERS.with_borrow_mut(|buffers| {
        buffers
            .entry((dtype, len, operand % 4))
            .or_insert_with(new)
            .clone()
    })
}

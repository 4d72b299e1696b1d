//! A folder with a tiny GPT-2 for the tests. Its weights follow from a formula, and each byte is a
//! token.

use std::{fs, path::Path};

use burn::tensor::{DType, TensorData};
use clap::{Args, Command};
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::{
    checkpoint::Checkpoint,
    hub::{self, CONFIG, WEIGHTS},
    model::Gpt2,
};

pub type B = burn_jet::Cpu;

pub const CONTEXT: usize = 32;
const WIDTH: usize = 16;
const LAYERS: usize = 2;
const END: usize = 256;

pub struct Tiny(TempDir);

impl Tiny {
    pub fn new() -> Self {
        Self::of(DType::F32)
    }

    pub fn of(dtype: DType) -> Self {
        let config = json!({
            "model_type": "gpt2", "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5,
            "n_positions": CONTEXT, "n_embd": WIDTH, "n_layer": LAYERS, "n_head": 2,
            "vocab_size": END + 1, "bos_token_id": END, "eos_token_id": END,
            "embd_pdrop": 0.1, "resid_pdrop": 0.1,
        });
        let folder = tempfile::tempdir().unwrap();
        let write = |name, bytes| fs::write(folder.path().join(name), bytes).unwrap();
        write(CONFIG, config.to_string().into_bytes());
        write("tokenizer.json", tokenizer().to_string().into_bytes());
        write(WEIGHTS, safetensors(dtype));
        Self(folder)
    }

    /// Changes the configuration.
    pub fn with(self, key: &str, value: impl Into<Value>) -> Self {
        let path = self.path().join(CONFIG);
        let mut config: Value = hub::parse(&path).unwrap();
        config[key] = value.into();
        fs::write(path, config.to_string()).unwrap();
        self
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn open(&self) -> Checkpoint {
        Checkpoint::open(self.path().to_str().unwrap()).unwrap()
    }

    pub fn model(&self) -> Gpt2<B> {
        self.open().load(&Default::default()).unwrap()
    }
}

/// A task, from what follows its name on a command line.
pub fn flags<Task: Args>(arguments: &[&str]) -> Task {
    let command = Task::augment_args(Command::new("task").no_binary_name(true));
    Task::from_arg_matches(&command.try_get_matches_from(arguments).unwrap()).unwrap()
}

/// It asks for padding and truncation, which must not be heeded.
fn tokenizer() -> Value {
    let mut bytes = Vec::from_iter(ByteLevel::alphabet());
    bytes.sort();
    let entry = |(id, byte): (usize, &char)| (byte.to_string(), id.into());
    let vocab = Map::from_iter(bytes.iter().enumerate().map(entry));
    let level = json!({ "type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true });
    json!({
        "model": { "type": "BPE", "vocab": vocab, "merges": [] },
        "pre_tokenizer": level,
        "decoder": level,
        "added_tokens": [{
            "id": END, "content": "<|endoftext|>", "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }],
        "truncation": { "max_length": 4, "strategy": "LongestFirst", "stride": 0 },
        "padding": {
            "strategy": { "Fixed": 4 }, "direction": "Right",
            "pad_id": 0, "pad_type_id": 0, "pad_token": "!",
        },
    })
}

/// The name and the shape of each tensor.
fn tensors() -> Vec<(String, Vec<usize>)> {
    let mut layers = vec![("ln_f".to_string(), vec![WIDTH])];
    for block in 0..LAYERS {
        let parts = [
            ("ln_1", vec![WIDTH]),
            ("attn.c_attn", vec![WIDTH, 3 * WIDTH]),
            ("attn.c_proj", vec![WIDTH, WIDTH]),
            ("ln_2", vec![WIDTH]),
            ("mlp.c_fc", vec![WIDTH, 4 * WIDTH]),
            ("mlp.c_proj", vec![4 * WIDTH, WIDTH]),
        ];
        layers.extend(parts.map(|(name, shape)| (format!("h.{block}.{name}"), shape)));
    }
    let mut tensors = vec![
        ("wte.weight".into(), vec![END + 1, WIDTH]),
        ("wpe.weight".into(), vec![CONTEXT, WIDTH]),
    ];
    for (name, shape) in layers {
        tensors.push((format!("{name}.bias"), shape[shape.len() - 1..].into()));
        tensors.push((format!("{name}.weight"), shape));
    }
    tensors
}

fn weight(name: &str, index: usize) -> f64 {
    let phase: usize = name.bytes().map(usize::from).sum();
    let is_gain = name.contains("ln_") && name.ends_with("weight");
    0.5 * ((index * index + phase) as f64).sin() + f64::from(is_gain)
}

fn safetensors(dtype: DType) -> Vec<u8> {
    let (mut header, mut body) = (Map::new(), Vec::new());
    for (name, shape) in tensors() {
        let values = (0..shape.iter().product()).map(|index| weight(&name, index));
        let data = TensorData::new(values.collect(), shape.clone()).convert_dtype(dtype);
        let span = [body.len(), body.len() + data.bytes.len()];
        body.extend(data.as_bytes());
        let entry = json!({ "dtype": format!("{dtype:?}"), "shape": shape, "data_offsets": span });
        header.insert(format!("transformer.{name}"), entry);
    }
    let header = serde_json::to_vec(&header).unwrap();
    [&(header.len() as u64).to_le_bytes()[..], &header, &body].concat()
}

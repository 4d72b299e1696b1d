//! What `config.json` says of a GPT-2.

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

/// The names are those of `transformers`.
#[derive(Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    /// The most tokens in a sequence.
    pub n_positions: usize,
    pub n_embd: usize,
    pub n_layer: usize,
    pub n_head: usize,
    /// The width of the MLP, if it is not four times the model's.
    pub n_inner: Option<usize>,
    pub activation_function: Activation,
    pub layer_norm_epsilon: f64,
    pub embd_pdrop: f64,
    pub resid_pdrop: f64,
    pub bos_token_id: u32,
    pub eos_token_id: u32,
}

#[derive(Deserialize)]
pub enum Activation {
    #[serde(rename = "gelu")]
    Gelu,
    #[serde(rename = "gelu_new", alias = "gelu_pytorch_tanh")]
    TanhGelu,
}

impl Config {
    pub fn new(json: &Value) -> Result<Self> {
        let kind = &json["model_type"];
        ensure!(kind == "gpt2", "model_type is {kind}, not \"gpt2\"");
        // A model that differs in these would load, and give wrong logits.
        for (key, usual) in [
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ] {
            let given = json.get(key).unwrap_or(&usual);
            ensure!(*given == usual, "{key} is {given}, not {usual}");
        }

        let config @ Self { n_embd, n_head, .. } = Self::deserialize(json)?;
        ensure!(
            n_head > 0 && n_embd.is_multiple_of(n_head),
            "n_embd {n_embd} is no multiple of n_head {n_head}"
        );
        for chance in [config.embd_pdrop, config.resid_pdrop] {
            let is_chance = (0.0..1.0).contains(&chance);
            ensure!(is_chance, "a dropout of {chance} is not from 0 to below 1");
        }
        let (first, tokens) = (config.bos_token_id as usize, config.vocab_size);
        ensure!(
            first < tokens,
            "bos_token_id {first} is not below vocab_size {tokens}"
        );
        Ok(config)
    }
}

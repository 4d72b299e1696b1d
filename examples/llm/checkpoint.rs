//! A model as `transformers` stores it: its configuration, its weights and its tokenizer.

use std::{
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};
use burn::{prelude::Backend, tensor::DType};
use burn_store::{ModuleSnapshot, ModuleStore, SafetensorsStore, TensorSnapshot};
use serde_json::Value;

use crate::{
    config::Config,
    hub::{self, CONFIG, WEIGHTS},
    model::Gpt2,
    text::Tokenizer,
};

const TOKENIZER: &str = "tokenizer.json";
pub const FILES: [&str; 3] = [CONFIG, WEIGHTS, TOKENIZER];

pub struct Checkpoint {
    pub config: Config,
    pub tokenizer: Tokenizer,
    /// The whole configuration, which a tuned model inherits.
    json: Value,
    weights: PathBuf,
}

impl Checkpoint {
    /// `source` is a folder, or else a model's name on the Hugging Face hub.
    pub fn open(source: &str) -> Result<Self> {
        let json = hub::parse(&hub::find(source, CONFIG)?)?;
        let config =
            Config::new(&json).with_context(|| format!("cannot take the {CONFIG} of {source}"))?;
        let tokenizer = Tokenizer::open(&hub::find(source, TOKENIZER)?, &config)?;
        let weights = hub::find(source, WEIGHTS)?;
        Ok(Self {
            config,
            tokenizer,
            json,
            weights,
        })
    }

    pub fn load<B: Backend>(&self, device: &B::Device) -> Result<Gpt2<B>> {
        let read = || {
            // GPT-2's matrices lie as burn's do, so only names differ.
            let mut store = SafetensorsStore::from_file(&self.weights)
                .with_key_remapping(r"^transformer\.", "")
                .with_key_remapping(r"(ln_.)\.weight$", "${1}.gamma")
                .with_key_remapping(r"(ln_.)\.bias$", "${1}.beta");
            let tensors = store.get_all_snapshots()?.values().map(as_f32).collect();
            let mut model = Gpt2::new(&self.config, device);
            let applied = model.apply(tensors, None, None, false);
            if let Some(error) = applied.errors.first() {
                bail!("it does not fit {CONFIG}: {error}");
            }
            if let Some((name, _)) = applied.missing.first() {
                bail!("it lacks {name}");
            }
            // Some files hold the causal masks, and the embeddings again as the head.
            let spare = ["attn.bias", "attn.masked_bias", "lm_head.weight"];
            for name in applied.unused {
                let is_spare = spare.iter().any(|spare| name.ends_with(spare));
                ensure!(is_spare, "{CONFIG} has no place for its {name}");
            }
            Ok(model)
        };
        read().with_context(|| format!("cannot load {}", self.weights.display()))
    }

    /// Writes `model` with this configuration and tokenizer. The weights replace no others.
    pub fn save<B: Backend>(&self, model: &Gpt2<B>, folder: &Path) -> Result<()> {
        let write = || -> Result<()> {
            let mut store = SafetensorsStore::from_file(folder.join(WEIGHTS))
                .metadata("format", "pt")
                .with_key_remapping(r"\.gamma$", ".weight")
                .with_key_remapping(r"\.beta$", ".bias");
            model.save_into(&mut store)?;
            let mut json = self.json.clone();
            for key in ["dtype", "torch_dtype"] {
                if let Some(dtype) = json.get_mut(key) {
                    *dtype = "float32".into();
                }
            }
            fs::write(folder.join(CONFIG), serde_json::to_vec_pretty(&json)?)?;
            Ok(fs::write(folder.join(TOKENIZER), &self.tokenizer.file)?)
        };
        write().with_context(|| format!("cannot write to {}", folder.display()))
    }
}

/// burn would keep the file's dtype, which may have 16 bits.
fn as_f32(tensor: &TensorSnapshot) -> TensorSnapshot {
    let read = tensor.clone_data_fn();
    TensorSnapshot::from_closure(
        Rc::new(move || Ok(read()?.convert::<f32>())),
        DType::F32,
        tensor.shape.clone(),
        tensor.path_stack.clone().unwrap_or_default(),
        Vec::new(),
        tensor.tensor_id.unwrap_or_default(),
    )
}

#[cfg(test)]
mod tests {
    use burn::tensor::{TensorData, Tolerance};
    use serde_json::json;

    use super::*;
    use crate::{
        model::{Cache, batch},
        tiny::{B, Tiny},
    };

    fn logits(folder: &Path) -> Result<TensorData> {
        let device = Default::default();
        let model = Checkpoint::open(folder.to_str().unwrap())?.load::<B>(&device)?;
        let tokens = batch(&[&[1, 2, 3]], &device);
        Ok(model.logits(tokens, &mut Cache::default()).into_data())
    }

    fn assert_refused(tiny: &Tiny, cause: &str) {
        let error = format!("{:#}", logits(tiny.path()).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }

    #[test]
    fn a_saved_model_has_the_same_names_and_logits() {
        let (tiny, copy) = (Tiny::new(), tempfile::tempdir().unwrap());
        tiny.open().save(&tiny.model(), copy.path()).unwrap();
        assert_eq!(logits(copy.path()).unwrap(), logits(tiny.path()).unwrap());
        let names = |folder: &Path| {
            let store = SafetensorsStore::from_file(folder.join(WEIGHTS));
            let mut store = store.with_key_remapping(r"^transformer\.", "");
            store.keys().unwrap()
        };
        assert_eq!(names(copy.path()), names(tiny.path()));
    }

    #[test]
    fn weights_of_16_bits_become_f32() {
        let expected = logits(Tiny::new().path()).unwrap();
        let logits = logits(Tiny::of(DType::F16).path()).unwrap();
        assert_eq!(logits.dtype, DType::F32);
        logits.assert_approx_eq::<f32>(&expected, Tolerance::absolute(0.02));
    }

    #[test]
    fn a_missing_or_damaged_file_is_named() {
        for file in FILES {
            let tiny = Tiny::new();
            let path = tiny.path().join(file);
            let bytes = fs::read(&path).unwrap();
            fs::write(&path, &bytes[..bytes.len() / 2]).unwrap();
            assert_refused(&tiny, file);
            fs::remove_file(path).unwrap();
            assert_refused(&tiny, &format!("has no {file}"));
        }
    }

    #[test]
    fn another_architecture_is_refused() {
        for (key, value, cause) in [
            ("model_type", json!("llama"), "model_type is \"llama\""),
            ("tie_word_embeddings", json!(false), "embeddings is false"),
            ("activation_function", json!("relu"), "`relu`"),
            ("n_head", json!(3), "no multiple of n_head 3"),
            ("resid_pdrop", json!(2), "a dropout of 2"),
            ("bos_token_id", json!(257), "not below vocab_size"),
            ("n_inner", json!(8), "does not fit config.json"),
            ("n_layer", json!(3), "lacks h.2."),
            ("n_layer", json!(1), "no place for its h.1."),
        ] {
            assert_refused(&Tiny::new().with(key, value), cause);
        }
    }
}

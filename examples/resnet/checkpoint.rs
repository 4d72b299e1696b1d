//! A model as timm stores it: `config.json` and `model.safetensors`, on the hub or in a folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use burn::prelude::Backend;
use burn_store::{BurnToPyTorchAdapter, ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};
use serde::{Deserialize, Serialize};

use crate::{
    hub::{self, CONFIG, WEIGHTS},
    images::Preparation,
    model::{Architecture, ResNet},
};

/// timm's own files do not name ImageNet's classes, and this model's do.
const IMAGENET_NAMES: &str = "microsoft/resnet-50";

#[derive(Clone, Serialize, Deserialize)]
pub struct Config {
    pub architecture: Architecture,
    pub num_classes: usize,
    #[serde(default)]
    pub label_names: Vec<String>,
    pub pretrained_cfg: Preparation,
}

pub struct Checkpoint {
    pub config: Config,
    weights: PathBuf,
}

impl Checkpoint {
    /// `source` is a folder, or else a model's name on the Hugging Face hub.
    pub fn open(source: &str) -> Result<Self> {
        let is_local = Path::new(source).is_dir();
        let mut config: Config = hub::parse(&hub::find(source, CONFIG)?)?;
        config.pretrained_cfg.check()?;
        if config.label_names.is_empty() && config.num_classes == 1000 && !is_local {
            config.label_names = imagenet_names()
                .inspect_err(|error| eprintln!("note: the classes go by number: {error:#}"))
                .unwrap_or_default();
        }
        let weights = hub::find(source, WEIGHTS)?;
        Ok(Self { config, weights })
    }

    pub fn load<B: Backend>(&self, device: &B::Device) -> Result<ResNet<B>> {
        let mut model = ResNet::new(self.config.architecture, self.config.num_classes, device);
        let mut store =
            SafetensorsStore::from_file(&self.weights).with_from_adapter(PyTorchToBurnAdapter);
        let loaded = model.load_from(&mut store);
        loaded.with_context(|| format!("cannot load {}", self.weights.display()))?;
        Ok(model)
    }

    pub fn label(&self, class: usize) -> String {
        let name = self.config.label_names.get(class).cloned();
        name.unwrap_or_else(|| format!("class {class}"))
    }
}

pub fn save<B: Backend>(model: &ResNet<B>, config: &Config, folder: &Path) -> Result<()> {
    let write = || -> Result<()> {
        let store = SafetensorsStore::from_file(folder.join(WEIGHTS));
        model.save_into(&mut store.with_to_adapter(BurnToPyTorchAdapter))?;
        Ok(fs::write(
            folder.join(CONFIG),
            serde_json::to_vec_pretty(config)?,
        )?)
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}

fn imagenet_names() -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Names {
        id2label: BTreeMap<usize, String>,
    }
    let names: Names = hub::parse(&hub::download(IMAGENET_NAMES, CONFIG)?)?;
    Ok(names.id2label.into_values().collect())
}

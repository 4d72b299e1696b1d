//! GPT-2, made of burn's own modules. The fields are named as in the checkpoints.

use burn::{
    nn::{
        Dropout, DropoutConfig, Embedding, EmbeddingConfig, Gelu, LayerNorm, LayerNormConfig,
        Linear, LinearConfig,
    },
    prelude::*,
    tensor::{module::attention, ops::AttentionModuleOptions},
};

use crate::config::{Activation, Config};

#[derive(Module, Debug)]
pub struct Gpt2<B: Backend> {
    /// The tokens' embeddings, which are the weights of the head too.
    wte: Embedding<B>,
    wpe: Embedding<B>,
    dropout: Dropout,
    h: Vec<Block<B>>,
    ln_f: LayerNorm<B>,
}

#[derive(Module, Debug)]
struct Block<B: Backend> {
    ln_1: LayerNorm<B>,
    attn: Attention<B>,
    ln_2: LayerNorm<B>,
    mlp: Mlp<B>,
    dropout: Dropout,
}

#[derive(Module, Debug)]
struct Attention<B: Backend> {
    /// Gives queries, keys and values side by side.
    c_attn: Linear<B>,
    c_proj: Linear<B>,
    heads: usize,
}

#[derive(Module, Debug)]
struct Mlp<B: Backend> {
    c_fc: Linear<B>,
    gelu: Gelu,
    c_proj: Linear<B>,
}

/// Keys and values, each `[sequences, heads, length, head's width]`.
type Past<B> = Option<[Tensor<B, 4>; 2]>;

/// What each block keeps of the tokens so far, so that a later call takes only new ones.
#[derive(Default)]
pub struct Cache<B: Backend> {
    blocks: Vec<Past<B>>,
    length: usize,
}

impl<B: Backend> Gpt2<B> {
    pub fn new(config: &Config, device: &B::Device) -> Self {
        let width = config.n_embd;
        let inner = config.n_inner.unwrap_or(4 * width);
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        let norm = LayerNormConfig::new(width).with_epsilon(config.layer_norm_epsilon);
        let block = |_| Block {
            ln_1: norm.init(device),
            attn: Attention {
                c_attn: linear(width, 3 * width),
                c_proj: linear(width, width),
                heads: config.n_head,
            },
            ln_2: norm.init(device),
            mlp: Mlp {
                c_fc: linear(width, inner),
                gelu: match config.activation_function {
                    Activation::Gelu => Gelu::new(),
                    Activation::TanhGelu => Gelu::new_approximate(),
                },
                c_proj: linear(inner, width),
            },
            dropout: DropoutConfig::new(config.resid_pdrop).init(),
        };
        Self {
            wte: EmbeddingConfig::new(config.vocab_size, width).init(device),
            wpe: EmbeddingConfig::new(config.n_positions, width).init(device),
            dropout: DropoutConfig::new(config.embd_pdrop).init(),
            h: (0..config.n_layer).map(block).collect(),
            ln_f: norm.init(device),
        }
    }

    /// For each token of `[sequences, length]`, a row of logits of the next one.
    pub fn logits(&self, tokens: Tensor<B, 2, Int>, cache: &mut Cache<B>) -> Tensor<B, 2> {
        self.head(self.features(tokens, cache))
    }

    /// The last row of [`Self::logits`] alone.
    pub fn last_logits(&self, tokens: Tensor<B, 2, Int>, cache: &mut Cache<B>) -> Tensor<B, 2> {
        self.head(self.features(tokens, cache).slice(s![-1..]))
    }

    fn features(&self, tokens: Tensor<B, 2, Int>, cache: &mut Cache<B>) -> Tensor<B, 2> {
        let first = cache.length as i64;
        cache.length += tokens.dims()[1];
        cache.blocks.resize(self.h.len(), None);
        let places = Tensor::<B, 1, Int>::arange(first..cache.length as i64, &tokens.device());
        let x = self.wte.forward(tokens) + self.wpe.forward(places.unsqueeze());
        let mut x = self.dropout.forward(x);
        for (block, past) in self.h.iter().zip(&mut cache.blocks) {
            x = block.forward(x, past);
        }
        x.flatten(0, 1)
    }

    fn head(&self, features: Tensor<B, 2>) -> Tensor<B, 2> {
        let weights = self.wte.weight.val().transpose();
        self.ln_f.forward(features).matmul(weights)
    }
}

impl<B: Backend> Block<B> {
    fn forward(&self, x: Tensor<B, 3>, past: &mut Past<B>) -> Tensor<B, 3> {
        let attended = self.attn.forward(self.ln_1.forward(x.clone()), past);
        let x = x + self.dropout.forward(attended);
        let Mlp { c_fc, gelu, c_proj } = &self.mlp;
        let inner = gelu.forward(c_fc.forward(self.ln_2.forward(x.clone())));
        x + self.dropout.forward(c_proj.forward(inner))
    }
}

impl<B: Backend> Attention<B> {
    fn forward(&self, x: Tensor<B, 3>, past: &mut Past<B>) -> Tensor<B, 3> {
        let [sequences, length, width] = x.dims();
        let all = self.c_attn.forward(x);
        let all = all.reshape([sequences, length, 3 * self.heads, width / self.heads]);
        let [queries, mut keys, mut values] = [0, 1, 2].map(|part| {
            let heads = all.clone().narrow(2, part * self.heads, self.heads);
            heads.swap_dims(1, 2)
        });
        if let Some([past_keys, past_values]) = past.take() {
            keys = Tensor::cat(vec![past_keys, keys], 2);
            values = Tensor::cat(vec![past_values, values], 2);
        }
        *past = Some([keys.clone(), values.clone()]);
        // burn's causal mask ends at the last key, so a lone query needs none.
        let options = AttentionModuleOptions {
            is_causal: length > 1,
            ..Default::default()
        };
        let attended = attention(queries, keys, values, None, None, options);
        self.c_proj.forward(attended.swap_dims(1, 2).flatten(2, 3))
    }
}

/// The tensor `[sequences, length]` of token ids.
pub fn batch<B: Backend>(sequences: &[&[u32]], device: &B::Device) -> Tensor<B, 2, Int> {
    let shape = [sequences.len(), sequences[0].len()];
    Tensor::from_data(TensorData::new(sequences.concat(), shape), device)
}

#[cfg(test)]
mod tests {
    use burn::tensor::Tolerance;

    use super::*;
    use crate::tiny::{B, Tiny};

    const TOKENS: [u32; 6] = [256, 39, 68, 75, 75, 200];

    #[test]
    fn the_logits_are_those_of_transformers() {
        let tokens = batch(&[&TOKENS], &Default::default());
        let logits = Tiny::new().model().logits(tokens, &mut Cache::default());
        // Every 64th, from `GPT2LMHeadModel` of `transformers` 5.27.1 in f64.
        let expected = TensorData::from([
            [-0.72584f32, 0.72878, -2.21751, 1.23949, 0.92999],
            [-3.28456, 1.50595, 1.08973, 0.62996, 0.29532],
            [-1.97411, 0.50825, -0.72567, 0.73259, 0.14819],
            [-2.21118, 0.45976, 0.31664, 1.28409, 0.47169],
            [-1.12939, 0.49411, 0.69435, 1.68900, -0.04880],
            [-2.33127, -0.01145, 0.53481, 0.48304, 0.13373],
        ]);
        let logits = logits.slice(s![.., ..;64]).into_data();
        logits.assert_approx_eq::<f32>(&expected, Tolerance::absolute(2e-5));
    }

    #[test]
    fn a_cache_changes_no_logit() {
        let (model, device) = (Tiny::new().model(), Default::default());
        let whole = model.logits(batch(&[&TOKENS], &device), &mut Cache::default());
        let mut cache = Cache::<B>::default();
        for part in [0..2, 2..3, 3..6] {
            let expected = whole.clone().narrow(0, part.end - 1, 1).into_data();
            let logits = model.last_logits(batch(&[&TOKENS[part]], &device), &mut cache);
            let logits = logits.into_data();
            logits.assert_approx_eq::<f32>(&expected, Tolerance::absolute(2e-5));
        }
    }
}

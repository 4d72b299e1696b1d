//! A language model made of burn's own modules.

use burn::{
    nn::{
        Embedding, EmbeddingConfig, Linear, LinearConfig,
        attention::generate_autoregressive_mask,
        loss::CrossEntropyLossConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    prelude::*,
};

/// The width of an attention head.
pub const HEAD_WIDTH: usize = 64;

#[derive(Debug, Clone, Copy)]
pub struct Sizes {
    pub tokens: usize,
    /// The most tokens in a sequence.
    pub context: usize,
    /// A multiple of [`HEAD_WIDTH`].
    pub width: usize,
    pub layers: usize,
    pub dropout: f64,
}

#[derive(Module, Debug)]
pub struct LanguageModel<B: Backend> {
    tokens: Embedding<B>,
    positions: Embedding<B>,
    encoder: TransformerEncoder<B>,
    head: Linear<B>,
}

impl<B: Backend> LanguageModel<B> {
    pub fn new(sizes: Sizes, device: &B::Device) -> Self {
        let Sizes {
            tokens,
            context,
            width,
            layers,
            dropout,
        } = sizes;
        let encoder = TransformerEncoderConfig::new(width, 4 * width, width / HEAD_WIDTH, layers);
        let model = Self {
            tokens: EmbeddingConfig::new(tokens, width).init(device),
            positions: EmbeddingConfig::new(context, width).init(device),
            encoder: encoder.with_dropout(dropout).init(device),
            head: LinearConfig::new(width, tokens).init(device),
        };
        // Parameters are drawn on first use; this uses them before any clock starts.
        model.fork(device)
    }

    /// For each token of `[sequences, length]`, a row of logits of the next one.
    pub fn logits(&self, tokens: Tensor<B, 2, Int>) -> Tensor<B, 2> {
        let ([sequences, length], device) = (tokens.dims(), tokens.device());
        let places = Tensor::<B, 1, Int>::arange(0..length as i64, &device).unsqueeze();
        let x = self.tokens.forward(tokens) + self.positions.forward(places);
        let future = generate_autoregressive_mask(sequences, length, &device);
        let x = self
            .encoder
            .forward(TransformerEncoderInput::new(x).mask_attn(future));
        self.head.forward(x.flatten::<2>(0, 1))
    }
}

/// The mean cross-entropy of `logits` and the tokens that came `next`.
pub fn loss<B: Backend>(logits: Tensor<B, 2>, next: Tensor<B, 2, Int>) -> Tensor<B, 1> {
    let criterion = CrossEntropyLossConfig::new().init(&logits.device());
    criterion.forward(logits, next.flatten(0, 1))
}

//! From files to text, and between text and tokens.

use std::{fs, path::Path};

use anyhow::{Context, Error, Result, ensure};

use crate::config::Config;

/// The text of a file, with `\n` for each line's end.
pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    // A byte order mark overrides the encoding.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        "{name} is not text in UTF-8, or in UTF-16 with a byte order mark: save it as UTF-8"
    );
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// The bytes that it was made from.
    pub file: Vec<u8>,
    /// How many tokens the model has embeddings for.
    embedded: usize,
    start: u32,
    context: usize,
}

impl Tokenizer {
    pub fn open(path: &Path, config: &Config) -> Result<Self> {
        let read = || -> Result<Self> {
            let file = fs::read(path)?;
            let mut inner = tokenizers::Tokenizer::from_bytes(&file).map_err(Error::from_boxed)?;
            // A file may keep the lengths of the batches that it last made.
            let unpadded = inner.with_padding(None);
            unpadded.with_truncation(None).map_err(Error::from_boxed)?;
            Ok(Self {
                inner,
                file,
                embedded: config.vocab_size,
                start: config.bos_token_id,
                context: config.n_positions,
            })
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, false);
        let tokens = encoding.map_err(Error::from_boxed)?.get_ids().to_vec();
        let (last, embedded) = (tokens.iter().max().unwrap_or(&0), self.embedded);
        ensure!(
            (*last as usize) < embedded,
            "the tokenizer gives token {last}, but the model's vocab_size is {embedded}"
        );
        Ok(tokens)
    }

    /// The tokens of a prompt that leaves room for one more. An empty one is the start of a text.
    pub fn prompt(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = self.encode(text)?;
        if tokens.is_empty() {
            tokens.push(self.start);
        }
        let (length, context) = (tokens.len(), self.context);
        ensure!(
            length < context,
            "the prompt has {length} tokens, and needs fewer than the model's context of {context}"
        );
        Ok(tokens)
    }

    /// Gives the text of token after token. Part of a character waits for the rest.
    pub fn decoder(&self) -> impl FnMut(u32) -> Result<String> {
        let mut stream = self.inner.decode_stream(false);
        move |token| {
            let text = stream.step(token).map_err(Error::from_boxed)?;
            Ok(text.unwrap_or_default())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tiny::Tiny;

    const TEXT: &str = "Café\nau lait\n";

    fn read_back(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, bytes)?;
        read(file.path())
    }

    fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
        text.encode_utf16().flat_map(order).collect()
    }

    #[test]
    fn marks_and_line_ends_change_no_text() {
        let windows = format!("\u{feff}{}", TEXT.replace('\n', "\r\n"));
        for bytes in [
            TEXT.into(),
            TEXT.replace('\n', "\r").into(),
            utf16(&windows, u16::to_le_bytes),
            utf16(&windows, u16::to_be_bytes),
            windows.into(),
        ] {
            assert_eq!(read_back(&bytes).unwrap(), TEXT);
        }
    }

    #[test]
    fn another_encoding_is_refused() {
        for bytes in [b"Caf\xe9\n".into(), utf16("lait", u16::to_le_bytes)] {
            let error = read_back(&bytes).unwrap_err().to_string();
            assert!(error.ends_with("save it as UTF-8"), "{error}");
        }
    }

    #[test]
    fn a_character_comes_whole() {
        let tokenizer = Tiny::new().open().tokenizer;
        let tokens = tokenizer.encode("é🦀!").unwrap().into_iter();
        let pieces: Result<Vec<_>> = tokens.map(tokenizer.decoder()).collect();
        assert_eq!(pieces.unwrap(), ["", "é", "", "", "", "🦀", "!"]);
    }

    #[test]
    fn a_token_without_an_embedding_is_refused() {
        let tiny = Tiny::new().with("bos_token_id", 0).with("vocab_size", 64);
        let error = tiny.open().tokenizer.encode("a").unwrap_err().to_string();
        assert!(error.contains("gives token 64"), "{error}");
    }
}

//! Reads Fashion-MNIST from its four IDX files, gzipped or not.
//!
//! An IDX file is a magic number, the length of each axis, and then the values. The numbers of
//! the header are big-endian and 32 bits wide; the values here are bytes.

use std::{
    fs,
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::MultiGzDecoder;

use crate::model::{CLASSES, SIDE};

/// Where the package `dataset-fashion-mnist` puts the files.
pub const DEBIAN_DIR: &str = "/usr/share/datasets/fashion-mnist";

const PIXELS: usize = SIDE * SIDE;
const IMAGES_MAGIC: u32 = 0x0803;
const LABELS_MAGIC: u32 = 0x0801;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Dataset {
    pub train: Split,
    pub test: Split,
}

impl Dataset {
    /// Fails with a message that names the file at fault and the cause.
    pub fn load(dir: &Path) -> Result<Self> {
        Ok(Self {
            train: Split::load(dir, "train")?,
            test: Split::load(dir, "t10k")?,
        })
    }
}

/// Images, each with a label below `CLASSES`.
pub struct Split {
    pixels: Vec<u8>,
    labels: Vec<u8>,
}

impl Split {
    fn load(dir: &Path, prefix: &str) -> Result<Self> {
        let images_path = find(dir, &format!("{prefix}-images-idx3-ubyte"))?;
        let labels_path = find(dir, &format!("{prefix}-labels-idx1-ubyte"))?;
        let pixels = read_with(&images_path, parse_images)?;
        let labels = read_with(&labels_path, parse_labels)?;
        ensure!(
            pixels.len() / PIXELS == labels.len(),
            "{} holds {} images, but {} holds {} labels",
            images_path.display(),
            pixels.len() / PIXELS,
            labels_path.display(),
            labels.len()
        );
        Ok(Self { pixels, labels })
    }

    pub fn len(&self) -> usize {
        self.labels.len()
    }

    pub fn image(&self, index: usize) -> &[u8] {
        &self.pixels[index * PIXELS..][..PIXELS]
    }

    pub fn label(&self, index: usize) -> u8 {
        self.labels[index]
    }

    /// Keeps at most the first `images` images.
    pub fn truncate(&mut self, images: usize) {
        self.labels.truncate(images);
        self.pixels.truncate(self.labels.len() * PIXELS);
    }
}

fn find(dir: &Path, name: &str) -> Result<PathBuf> {
    let plain = dir.join(name);
    for path in [plain.clone(), plain.with_extension("gz")] {
        let exists = path.try_exists();
        if exists.with_context(|| format!("{}: cannot be read", path.display()))? {
            return Ok(path);
        }
    }
    bail!(
        "{} is missing, with and without .gz. Install the package dataset-fashion-mnist \
         (Debian, Ubuntu), or download the four files from \
         https://github.com/zalandoresearch/fashion-mnist and pass their folder as --data",
        plain.display()
    )
}

fn read_with(path: &Path, parse: fn(&[u8]) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    read(path)
        .and_then(|bytes| parse(&bytes))
        .with_context(|| path.display().to_string())
}

/// The content decides whether a file is gzipped: browsers unpack a download and keep its name.
fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path).context("cannot be read")?;
    if !bytes.starts_with(&GZIP_MAGIC) {
        return Ok(bytes);
    }
    let mut unpacked = Vec::new();
    match MultiGzDecoder::new(bytes.as_slice()).read_to_end(&mut unpacked) {
        Ok(_) => Ok(unpacked),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            bail!("cut short: the gzip stream stops at byte {}", bytes.len())
        }
        Err(error) => Err(error).context("corrupt gzip data"),
    }
}

fn parse_images(mut bytes: &[u8]) -> Result<Vec<u8>> {
    let [count, height, width] = header(&mut bytes, IMAGES_MAGIC)?;
    ensure!(
        [height, width] == [SIDE as u32; 2],
        "the images are {width}×{height}, and Fashion-MNIST's are {SIDE}×{SIDE}"
    );
    values(bytes, count, PIXELS, "images")
}

fn parse_labels(mut bytes: &[u8]) -> Result<Vec<u8>> {
    let [count] = header(&mut bytes, LABELS_MAGIC)?;
    let labels = values(bytes, count, 1, "labels")?;
    if let Some(index) = labels.iter().position(|&label| label >= CLASSES as u8) {
        bail!(
            "the label at index {index} is {}, and Fashion-MNIST's are 0 to {}",
            labels[index],
            CLASSES - 1
        );
    }
    Ok(labels)
}

/// Takes the header off `bytes`, and returns the length of each axis.
fn header<const AXES: usize>(bytes: &mut &[u8], magic: u32) -> Result<[u32; AXES]> {
    let mut next_number = || -> Result<u32> {
        let (number, rest) = bytes
            .split_first_chunk()
            .context("cut short: the header is incomplete")?;
        *bytes = rest;
        Ok(u32::from_be_bytes(*number))
    };
    match next_number()? {
        found if found == magic => {}
        IMAGES_MAGIC => bail!("holds images in place of labels; are the two files swapped?"),
        LABELS_MAGIC => bail!("holds labels in place of images; are the two files swapped?"),
        found => bail!("not a Fashion-MNIST file: starts with {found:#010x}, not {magic:#010x}"),
    }
    let mut lengths = [0; AXES];
    for length in &mut lengths {
        *length = next_number()?;
    }
    Ok(lengths)
}

/// Checks that `bytes` are exactly `count` items of `item_size` bytes.
fn values(bytes: &[u8], count: u32, item_size: usize, items: &str) -> Result<Vec<u8>> {
    let (found, expected) = (bytes.len() as u64, u64::from(count) * item_size as u64);
    ensure!(
        found >= expected,
        "cut short: holds {} of the {count} {items} that its header announces",
        bytes.len() / item_size
    );
    ensure!(
        found == expected,
        "holds {} bytes beyond the {count} {items} that its header announces",
        found - expected
    );
    ensure!(count > 0, "holds no {items}");
    Ok(bytes.to_vec())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};
    use tempfile::TempDir;

    use super::*;

    const TRAIN_IMAGES: &str = "train-images-idx3-ubyte";
    const TRAIN_LABELS: &str = "train-labels-idx1-ubyte";
    const TEST_IMAGES: &str = "t10k-images-idx3-ubyte";
    const TEST_LABELS: &str = "t10k-labels-idx1-ubyte";

    fn idx(header: &[u32], values: &[u8]) -> Vec<u8> {
        let header = header.iter().flat_map(|number| number.to_be_bytes());
        header.chain(values.iter().copied()).collect()
    }

    /// Each image is filled with its index.
    fn images(count: u8) -> Vec<u8> {
        let pixels: Vec<u8> = (0..count).flat_map(|index| [index; 784]).collect();
        idx(&[2051, count.into(), 28, 28], &pixels)
    }

    fn labels(labels: &[u8]) -> Vec<u8> {
        idx(&[2049, labels.len() as u32], labels)
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    /// Three training images and two test images, in files that end in `suffix`.
    fn folder(suffix: &str, pack: fn(&[u8]) -> Vec<u8>) -> TempDir {
        let dir = TempDir::new().unwrap();
        for (name, bytes) in [
            (TRAIN_IMAGES, images(3)),
            (TRAIN_LABELS, labels(&[9, 0, 4])),
            (TEST_IMAGES, images(2)),
            (TEST_LABELS, labels(&[1, 2])),
        ] {
            fs::write(dir.path().join(format!("{name}{suffix}")), pack(&bytes)).unwrap();
        }
        dir
    }

    fn plain_folder() -> TempDir {
        folder("", <[u8]>::to_vec)
    }

    #[track_caller]
    fn assert_blames(dir: &TempDir, name: &str, cause: &str) {
        let error = Dataset::load(dir.path()).err().expect("the data is bad");
        let message = format!("{error:#}");
        let path = dir.path().join(name).display().to_string();
        assert!(message.contains(&path), "no {path} in: {message}");
        assert!(message.contains(cause), "no {cause:?} in: {message}");
    }

    /// Spoils a good data set by putting `bytes` in the file `name`.
    #[track_caller]
    fn assert_rejects(name: &str, bytes: &[u8], cause: &str) {
        let dir = plain_folder();
        fs::write(dir.path().join(name), bytes).unwrap();
        assert_blames(&dir, name, cause);
    }

    #[test]
    fn loads_files_gzipped_or_not_whatever_their_suffix() {
        for dir in [
            plain_folder(),
            folder(".gz", gzip),
            folder(".gz", <[u8]>::to_vec),
            folder("", gzip),
        ] {
            let data = Dataset::load(dir.path()).unwrap();
            assert_eq!((data.train.len(), data.test.len()), (3, 2));
            assert_eq!(data.train.image(2), [2; 784]);
            assert_eq!((data.train.label(0), data.test.label(1)), (9, 2));
        }
    }

    #[test]
    fn truncation_keeps_the_first_images() {
        let mut split = Dataset::load(plain_folder().path()).unwrap().train;
        split.truncate(usize::MAX);
        assert_eq!(split.len(), 3);
        split.truncate(2);
        assert_eq!((split.len(), split.label(1)), (2, 0));
        assert_eq!(split.image(1), [1; 784]);
    }

    #[test]
    fn a_missing_file_is_named() {
        for name in [TRAIN_IMAGES, TRAIN_LABELS, TEST_IMAGES, TEST_LABELS] {
            let dir = plain_folder();
            fs::remove_file(dir.path().join(name)).unwrap();
            assert_blames(&dir, name, "is missing");
        }
    }

    #[test]
    fn a_folder_in_place_of_a_file_is_named() {
        let dir = folder(".gz", gzip);
        fs::create_dir(dir.path().join(TEST_LABELS)).unwrap();
        assert_blames(&dir, TEST_LABELS, "cannot be read");
    }

    #[test]
    fn a_file_cut_anywhere_is_called_cut() {
        for whole in [labels(&[1, 2]), gzip(&labels(&[1, 2]))] {
            for length in 0..whole.len() {
                assert_rejects(TEST_LABELS, &whole[..length], "cut short");
            }
        }
        assert_rejects(TRAIN_IMAGES, &images(3)[..2000], "2 of the 3 images");
    }

    #[test]
    fn a_huge_count_is_not_believed() {
        let header = idx(&[2051, u32::MAX, 28, 28], &[]);
        assert_rejects(TRAIN_IMAGES, &header, "0 of the 4294967295 images");
    }

    #[test]
    fn corrupt_gzip_is_called_corrupt() {
        let whole = gzip(&images(3));
        let (first_block, checksum) = (10, whole.len() - 8);
        // 0xff opens a block of a type that does not exist.
        for (position, byte) in [(first_block, 0xff), (checksum, !whole[checksum])] {
            let mut bytes = whole.clone();
            bytes[position] = byte;
            assert_rejects(TRAIN_IMAGES, &bytes, "corrupt gzip");
        }
    }

    #[test]
    fn a_foreign_file_is_rejected() {
        let page = b"<html>Not Found</html>";
        assert_rejects(TRAIN_IMAGES, page, "not a Fashion-MNIST file");
        assert_rejects(TEST_LABELS, &gzip(page), "not a Fashion-MNIST file");
    }

    #[test]
    fn images_of_another_size_are_rejected() {
        let bytes = idx(&[2051, 3, 14, 56], &[0; 3 * 784]);
        assert_rejects(TRAIN_IMAGES, &bytes, "56×14");
    }

    #[test]
    fn a_label_out_of_range_is_rejected() {
        assert_rejects(TRAIN_LABELS, &labels(&[9, 10, 0]), "index 1 is 10");
    }

    #[test]
    fn counts_that_disagree_name_both_files() {
        assert_rejects(TEST_IMAGES, &images(3), TEST_LABELS);
        assert_rejects(TEST_LABELS, &labels(&[1]), "holds 2 images");
    }

    #[test]
    fn swapped_images_and_labels_are_called_swapped() {
        assert_rejects(TEST_IMAGES, &labels(&[1, 2]), "labels in place of images");
        assert_rejects(TEST_LABELS, &images(2), "images in place of labels");
    }

    #[test]
    fn surplus_bytes_and_empty_sets_are_rejected() {
        assert_rejects(TEST_LABELS, &idx(&[2049, 2], &[1; 5]), "3 bytes beyond");
        assert_rejects(TEST_IMAGES, &images(0), "holds no images");
    }
}

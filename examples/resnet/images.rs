//! Finds image files, and turns them into what the model was trained on.

use std::{
    fs,
    num::NonZero,
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result, ensure};
use burn::prelude::*;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, imageops::FilterType};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub struct Preparation {
    /// The channels, the height and the width.
    input_size: [u32; 3],
    /// The share of the shorter side that is kept.
    crop_pct: f64,
    #[serde(default)]
    interpolation: Interpolation,
    mean: [f32; 3],
    std: [f32; 3],
}

/// The filters for resizing, by timm's names.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Interpolation {
    Nearest,
    Bilinear,
    #[default]
    Bicubic,
    Lanczos,
}

impl From<Interpolation> for FilterType {
    fn from(interpolation: Interpolation) -> Self {
        match interpolation {
            Interpolation::Nearest => Self::Nearest,
            Interpolation::Bilinear => Self::Triangle,
            Interpolation::Bicubic => Self::CatmullRom,
            Interpolation::Lanczos => Self::Lanczos3,
        }
    }
}

impl Preparation {
    pub fn check(&self) -> Result<()> {
        let size @ [channels, height, width] = self.input_size;
        ensure!(
            channels == 3 && height == width && width > 0,
            "input_size {size:?} is no square of three channels"
        );
        let share = self.crop_pct;
        ensure!(share > 0.0 && share <= 1.0, "crop_pct {share} is no share");
        Ok(())
    }

    /// The middle of each image, normalised.
    pub fn batch<B: Backend>(&self, paths: &[&Path], device: &B::Device) -> Result<Tensor<B, 4>> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let read = |paths: &[&Path]| {
            let named = |path: &&Path| {
                self.pixels(path)
                    .with_context(|| format!("cannot read {}", path.display()))
            };
            paths.iter().map(named).collect::<Result<Vec<_>>>()
        };
        let shares = thread::scope(|scope| {
            let shares = paths.chunks(paths.len().div_ceil(cores));
            let readers = Vec::from_iter(shares.map(|share| scope.spawn(|| read(share))));
            let read = readers
                .into_iter()
                .map(|reader| reader.join().expect("a decoder panicked"));
            read.collect::<Result<Vec<_>>>()
        })?;
        let side = self.input_size[1] as usize;
        let pixels = TensorData::new(shares.concat().concat(), [paths.len(), side, side, 3]);
        Ok(Tensor::<B, 4>::from_data(pixels, device).permute([0, 3, 1, 2]))
    }

    fn pixels(&self, path: &Path) -> Result<Vec<f32>> {
        let mut decoder = ImageReader::open(path)?
            .with_guessed_format()?
            .into_decoder()?;
        let orientation = decoder.orientation()?;
        let mut image = DynamicImage::from_decoder(decoder)?;
        image.apply_orientation(orientation);

        let (width, height, side) = (image.width(), image.height(), self.input_size[1]);
        let kept = (f64::from(width.min(height)) * self.crop_pct).ceil() as u32;
        let middle = image.crop_imm((width - kept) / 2, (height - kept) / 2, kept, kept);
        let bytes = middle
            .resize_exact(side, side, self.interpolation.into())
            .into_rgb8()
            .into_raw();
        let normalised = |(at, byte): (usize, u8)| {
            (f32::from(byte) / 255.0 - self.mean[at % 3]) / self.std[at % 3]
        };
        Ok(bytes.into_iter().enumerate().map(normalised).collect())
    }
}

/// Hears of each file or folder that a search leaves out, and why.
type LeftOut<'a> = &'a mut dyn FnMut(&Path, &str);

pub fn print_note(path: &Path, why: &str) {
    eprintln!("note: {} is left out: {why}", path.display());
}

/// What `folder` holds, by name, less the hidden files that systems leave there.
fn entries(folder: &Path, left_out: LeftOut) -> Result<Vec<PathBuf>> {
    let list = || {
        fs::read_dir(folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>>>()
    };
    let mut paths = list().with_context(|| format!("cannot list {}", folder.display()))?;
    paths.sort();
    for hidden in paths.extract_if(.., |path| name(path).starts_with('.')) {
        left_out(&hidden, "it is hidden");
    }
    Ok(paths)
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into()
}

/// `path` if it is a file, and else the images anywhere under it.
pub fn find(path: &Path, left_out: LeftOut) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut found = Vec::new();
    for entry in entries(path, left_out)? {
        match entry.is_dir() || ImageFormat::from_path(&entry).is_ok() {
            true => found.extend(find(&entry, left_out)?),
            false => left_out(&entry, "its extension is that of no known image format"),
        }
    }
    Ok(found)
}

/// Images, each with the place of its class among the names.
pub struct Labelled {
    pub names: Vec<String>,
    pub images: Vec<(PathBuf, usize)>,
}

impl Labelled {
    /// `folder` has a folder of images for each class.
    pub fn find(folder: &Path, left_out: LeftOut) -> Result<Self> {
        let (mut names, mut images) = (Vec::new(), Vec::new());
        for class in entries(folder, left_out)? {
            if !class.is_dir() {
                left_out(&class, "it lies in no class's folder");
                continue;
            }
            let own = find(&class, left_out)?;
            ensure!(!own.is_empty(), "{} holds no image", class.display());
            images.extend(own.into_iter().map(|path| (path, names.len())));
            names.push(name(&class));
        }
        ensure!(
            names.len() > 1,
            "{} needs a folder of images for each of two or more classes",
            folder.display()
        );
        Ok(Self { names, images })
    }
}

#[cfg(test)]
mod tests {
    use burn::backend::Flex;
    use image::{GrayImage, Luma, Rgb, RgbImage, Rgba, RgbaImage};

    use super::*;

    const PLAIN: Preparation = Preparation {
        input_size: [3, 2, 2],
        crop_pct: 1.0,
        interpolation: Interpolation::Bicubic,
        mean: [0.0, 0.0, 0.5],
        std: [1.0, 1.0, 0.25],
    };

    #[test]
    fn any_size_and_colour_becomes_a_normalised_square() {
        let folder = tempfile::tempdir().unwrap();
        let paths = ["wide.png", "grey.jpg"].map(|name| folder.path().join(name));
        let red_in_the_middle = |x, _| Rgb([if (4..8).contains(&x) { 255 } else { 0 }, 0, 0]);
        RgbImage::from_fn(12, 4, red_in_the_middle)
            .save(&paths[0])
            .unwrap();
        let white = GrayImage::from_pixel(1, 1, Luma([255]));
        white.save_with_format(&paths[1], ImageFormat::Png).unwrap();

        let batch = PLAIN.batch::<Flex>(&[&paths[0], &paths[1]], &Default::default());
        let expected = [1.0, 0.0, -2.0, 1.0, 1.0, 2.0]
            .map(|value| [value; 4])
            .concat();
        assert_eq!(
            batch.unwrap().into_data().to_vec::<f32>().unwrap(),
            expected
        );
    }

    #[test]
    fn classes_are_folders_and_a_bad_image_is_named() {
        let folder = tempfile::tempdir().unwrap();
        for file in [
            "dog/1.JPG",
            "cat/old/2.png",
            "cat/Thumbs.db",
            "cat/._2.png",
            ".git/3.png",
            "dog/4.heic",
            "loose.png",
        ] {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "no image").unwrap();
        }
        let mut left_out = Vec::new();
        let labelled = Labelled::find(folder.path(), &mut |path, _| left_out.push(name(path)));
        let Labelled { names, images } = labelled.unwrap();
        assert_eq!(
            left_out,
            [".git", "._2.png", "Thumbs.db", "4.heic", "loose.png"]
        );
        assert_eq!(names, ["cat", "dog"]);
        let found = Vec::from_iter(images.iter().map(|(path, class)| (name(path), *class)));
        assert_eq!(found, [("2.png".into(), 0), ("1.JPG".into(), 1)]);

        let error = PLAIN
            .batch::<Flex>(&[&images[1].0], &Default::default())
            .unwrap_err();
        assert!(error.to_string().contains("1.JPG"), "{error}");
        assert!(Labelled::find(&folder.path().join("cat"), &mut print_note).is_err());
    }

    #[test]
    fn each_format_is_decoded_or_named_with_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let white = RgbaImage::from_pixel(4, 4, Rgba([255; 4]));
        for extension in ["bmp", "gif", "ico", "pam", "qoi", "tga", "tiff", "webp"] {
            let path = folder.path().join("white").with_extension(extension);
            white.save(&path).unwrap();
            assert_eq!(PLAIN.pixels(&path).unwrap(), [1.0, 1.0, 2.0].repeat(4));
        }

        let path = folder.path().join("photo.avif");
        fs::write(&path, b"\0\0\0\x1cftypavif\0\0\0\0avifmif1miaf").unwrap();
        let error = PLAIN.batch::<Flex>(&[&path], &Default::default());
        let error = format!("{:#}", error.unwrap_err());
        assert!(
            error.contains("photo.avif") && error.contains("Avif is not supported"),
            "{error}"
        );
    }

    #[test]
    fn the_configuration_chooses_the_filter() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("edge.png");
        let edge = GrayImage::from_fn(2, 2, |x, _| Luma([[64, 192][x as usize]]));
        edge.save(&path).unwrap();
        let first_row = |entry: &str| -> Result<Vec<u8>> {
            let preparation: Preparation = serde_json::from_str(&format!(
                r#"{{{entry} "input_size": [3, 4, 4], "crop_pct": 1, "mean": [0, 0, 0], "std": [1, 1, 1]}}"#
            ))?;
            let reds = preparation.pixels(&path)?.into_iter().step_by(3).take(4);
            Ok(reds.map(|red| (red * 255.0).round() as u8).collect())
        };
        let by = |filter: &str| first_row(&format!(r#""interpolation": "{filter}","#));
        assert_eq!(by("nearest").unwrap(), [64, 64, 192, 192]);
        assert_eq!(by("bilinear").unwrap(), [64, 96, 160, 192]);
        // These two overshoot at an edge.
        assert!(by("bicubic").unwrap()[0] < 64);
        assert!(by("lanczos").unwrap()[0] < by("bicubic").unwrap()[0]);
        assert_eq!(first_row("").unwrap(), by("bicubic").unwrap());
        assert!(by("hamming").unwrap_err().to_string().contains("hamming"));
    }
}

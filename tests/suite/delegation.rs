//! Reads burn's sources and ours, to show that no method is left on a default by mistake: a
//! forgotten one compiles, and is silently slow or wrong.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use syn::{ImplItem, Item, Macro, TraitItem, Type};

use super::harness::Skippable;

trials! {
    every_method_of_the_inner_backend_is_implemented,
    every_gradient_of_burns_autodiff_is_kept,
}

/// For each trait, the methods that are implemented.
type Methods = BTreeMap<String, BTreeSet<String>>;

fn every_method_of_the_inner_backend_is_implemented() -> Skippable {
    let inner = implemented(&sources_of("burn-cubecl")?, "CubeBackend");
    let ours = implemented(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), "Jet");
    assert!(inner["FloatTensorOps"].contains("float_mean") && inner["Backend"].contains("sync"));

    let mut missing = Vec::new();
    // Their defaults are elementwise operations, which our graph fuses.
    let fused = ["float_sign", "int_sign", "float_is_nan", "float_is_inf"];
    let is_burns = |name: &String| {
        name.ends_with("Ops") || name.ends_with("Backend") && name != "FusionBackend"
    };
    for (name, methods) in inner.iter().filter(|(name, _)| is_burns(name)) {
        let own = ours
            .get(name)
            .unwrap_or_else(|| panic!("Jet does not implement {name}"));
        missing.extend(
            methods
                .difference(own)
                .filter(|name| !fused.contains(&&name[..])),
        );
    }
    assert!(missing.is_empty(), "left on the default: {missing:?}");
    Ok(())
}

fn every_gradient_of_burns_autodiff_is_kept() -> Skippable {
    let burn = implemented(&sources_of("burn-autodiff")?, "Autodiff");
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let [jet, ours] = ["Jet", "Autodiff"].map(|backend| implemented(&sources, backend));
    assert!(burn["ModuleOps"].contains("linear") && jet["IntTensorOps"].contains("int_add"));

    let mut missing = Vec::new();
    for name in [
        "Backend",
        "AutodiffBackend",
        "DistributedBackend",
        "FloatTensorOps",
        "ActivationOps",
        "ModuleOps",
        "QTensorOps",
    ] {
        // The default `neg` is a product, which our chains match.
        missing.extend(
            burn[name]
                .difference(&ours[name])
                .filter(|method| *method != "float_neg"),
        );
    }
    for name in ["IntTensorOps", "BoolTensorOps"] {
        let is_method = |token: &&String| token.starts_with("int_") || token.starts_with("bool_");
        missing.extend(jet[name].difference(&ours[name]).filter(is_method));
    }
    assert!(missing.is_empty(), "left on the default: {missing:?}");
    Ok(())
}

fn cargo(arguments: &[&str]) -> Result<String, &'static str> {
    let output = Command::new(env!("CARGO"))
        .args(arguments)
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .map_err(|_| "cargo and the sources are not on this machine")?;
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout).unwrap())
}

pub fn sources_of(package: &str) -> Result<PathBuf, &'static str> {
    // Without a platform, cargo would download the dependencies of every other.
    let version = cargo(&["-vV"])?;
    let host = version
        .lines()
        .find_map(|line| line.strip_prefix("host: "))
        .unwrap();
    let output = cargo(&["metadata", "--format-version=1", "--filter-platform", host])?;
    let metadata: serde_json::Value = serde_json::from_str(&output).unwrap();
    let mut packages = metadata["packages"].as_array().unwrap().iter();
    // burn's suite brings in an older release too, which is listed first.
    let found = packages
        .rfind(|candidate| candidate["name"] == package)
        .unwrap();
    Ok(Path::new(found["manifest_path"].as_str().unwrap()).with_file_name("src"))
}

pub fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| {
        if path.is_dir() {
            rust_files(&path)
        } else {
            vec![path]
        }
    });
    files
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .collect()
}

fn items(folder: &Path) -> Vec<Item> {
    let parse = |path| syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
    let files = rust_files(folder).into_iter().map(parse);
    files.flat_map(|file| file.items).collect()
}

/// The methods of the traits under `folder`.
pub fn declared(folder: &Path) -> Methods {
    let method = |member: &TraitItem| match member {
        TraitItem::Fn(method) => Some(method.sig.ident.to_string()),
        _ => None,
    };
    let methods = |item: Item| match item {
        Item::Trait(own) => Some((
            own.ident.to_string(),
            own.items.iter().filter_map(method).collect(),
        )),
        _ => None,
    };
    items(folder).into_iter().filter_map(methods).collect()
}

/// The methods in the trait implementations for `backend` under `folder`. For a macro, every name
/// that it is given counts, and so does every name in a shared list of signatures.
pub fn implemented(folder: &Path, backend: &str) -> Methods {
    let items = items(folder);
    let names_in = |call: &Macro| {
        let definition = items.iter().find_map(|item| match item {
            Item::Macro(item) if item.ident.as_ref() == call.path.get_ident() => Some(&item.mac),
            _ => None,
        });
        let text = format!("{} {}", call.tokens, definition.unwrap_or(call).tokens);
        Vec::from_iter(
            text.split(|c: char| !c.is_alphanumeric() && c != '_')
                .map(String::from),
        )
    };
    let mut methods = Methods::new();
    for item in &items {
        let Item::Impl(block) = item else { continue };
        let (Some((_, name, _)), Type::Path(target)) = (&block.trait_, &*block.self_ty) else {
            continue;
        };
        if target.path.segments[0].ident != backend {
            continue;
        }
        let names = methods
            .entry(name.segments.last().unwrap().ident.to_string())
            .or_default();
        for member in &block.items {
            match member {
                ImplItem::Fn(method) => names.extend([method.sig.ident.to_string()]),
                ImplItem::Macro(call) => names.extend(names_in(&call.mac)),
                _ => {}
            }
        }
    }
    methods
}

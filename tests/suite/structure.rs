//! The modules of `src` import one way.

use std::{fs, path::Path};

use syn::{Item, UseTree};

use super::{delegation::rust_files, harness::Skippable};

trials! {
    each_module_imports_only_from_those_before_it,
}

/// The first name of each path in `tree`.
fn roots(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => vec![path.ident.to_string()],
        UseTree::Name(name) => vec![name.ident.to_string()],
        UseTree::Rename(name) => vec![name.ident.to_string()],
        UseTree::Group(group) => group.items.iter().flat_map(roots).collect(),
        UseTree::Glob(_) => Vec::new(),
    }
}

/// The names that follow `crate::` in a file, less its tests and comments.
fn imports(text: &str) -> Vec<String> {
    let text = text.split("mod tests {").next().unwrap();
    let code = text.lines().filter(|line| !line.trim().starts_with("//"));
    let code = Vec::from_iter(code).join("\n");
    let after = code.split("crate::").skip(1);
    let names = after.flat_map(|rest| match rest.starts_with('{') {
        true => roots(&syn::parse_str(rest.split(';').next().unwrap()).unwrap()),
        false => Vec::from_iter(
            rest.split(|c: char| !c.is_alphanumeric() && c != '_')
                .take(1)
                .map(String::from),
        ),
    });
    names.collect()
}

fn each_module_imports_only_from_those_before_it() -> Skippable {
    let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let root = fs::read_to_string(sources.join("lib.rs"));
    let root = syn::parse_file(&root.map_err(|_| "the sources are not on this machine")?).unwrap();
    // Each module in order, with the names that the crate's root takes from it.
    let mut modules: Vec<Vec<String>> = Vec::new();
    for item in &root.items {
        match item {
            Item::Mod(module) => modules.push(vec![module.ident.to_string()]),
            Item::Use(export) => {
                let UseTree::Path(path) = &export.tree else {
                    continue;
                };
                let names = modules.iter_mut().find(|names| path.ident == names[0]);
                names.unwrap().extend(roots(&path.tree));
            }
            _ => {}
        }
    }
    let place = |name: &str| {
        modules
            .iter()
            .position(|names| names.iter().any(|own| own == name))
    };
    let (mut checked, mut wrong) = (0, Vec::new());
    for file in rust_files(&sources)
        .into_iter()
        .filter(|file| !file.ends_with("lib.rs"))
    {
        let folder = file.strip_prefix(&sources).unwrap().iter().next().unwrap();
        let own = place(folder.to_str().unwrap().trim_end_matches(".rs")).unwrap();
        for name in imports(&fs::read_to_string(&file).unwrap()) {
            checked += 1;
            if place(&name).is_none_or(|other| other > own) {
                wrong.push((file.clone(), name));
            }
        }
    }
    assert!(
        checked > 100 && wrong.is_empty(),
        "of {checked} imports: {wrong:?}"
    );
    Ok(())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The backend's `src/config.rs` then leaves out its kernel cache.
    println!("cargo::rustc-cfg=plugin");
    // Without symbolic links, git leaves each link's target as its text. A package holds a copy.
    if include_str!("src/config.rs").starts_with("../") {
        println!("cargo::rustc-cfg=unlinked");
    }
}

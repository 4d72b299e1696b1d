fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Without symbolic links, git leaves each link's target as its text. A package holds a copy.
    if include_str!("src/config.rs").starts_with("../") {
        println!("cargo::rustc-cfg=unlinked");
    }
}

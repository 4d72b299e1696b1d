fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=cubecl_0_11");
    // Without symbolic links, git leaves a file in the link's place. A package holds a copy.
    if !std::path::Path::new("src").is_dir() {
        println!("cargo::rustc-cfg=unlinked");
    }
}

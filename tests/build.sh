# build NAME: builds that test target, and prints the path of its program.
build() {
    cargo test --workspace --test "$1" --no-run --message-format=json-render-diagnostics |
        sed -n "s/.*\"executable\":\"\([^\"]*\/$1-[^\"]*\)\".*/\1/p"
}

"""Builds a folder that checks and times burn-jet on a machine without Rust or a network."""

import argparse
import lzma
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cargo
from table import BENCHES, ROOT

MOST_BYTES = 50_000_000
X86 = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": 6}]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", choices=["check", "bench", "plugin"], help="one job's programs, or the plugin's")
    add("--autotune", action="store_true", help="turn on burn's autotuning, as stock burn needs")
    return parser.parse_args()


def compressed(program: Path) -> Path:
    """The program without its symbols. It is kept beside the program, for the next bundle."""
    packed, draft = program.with_suffix(".xz"), program.with_suffix(".partial")
    if not packed.exists() or packed.stat().st_mtime < program.stat().st_mtime:
        subprocess.run(["strip", "-o", draft, program], check=True)
        draft.write_bytes(lzma.compress(draft.read_bytes(), filters=X86))
        draft.replace(packed)
    return packed


def pack(programs: dict[str, Path], commit: str, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        for name, packed in zip(programs, pool.map(compressed, programs.values()), strict=True):
            shutil.copy(packed, folder / f"{name}.xz")
    for path in [*BENCHES.glob("*.py"), *BENCHES.glob("*.tsv"), *ROOT.glob("gpu/*.py")]:
        shutil.copy(path, folder)
    (folder / "commit").write_text(commit)

    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{folder}: {size / 1e6:.1f} MB, of commit {commit}")
    if size > MOST_BYTES:
        raise SystemExit(f"that is over {MOST_BYTES / 1e6:.0f} MB: --only packs one job")


def main() -> None:
    options, commit = parse_options(), cargo.commit()
    programs: dict[str, Path] = {}
    if options.only == "plugin":
        programs["plugin"] = cargo.plugin_on_cuda("test", "wgpu")
    if options.only in (None, "check"):
        programs |= cargo.folded_test("cuda") | cargo.folded_test("burn_suite_cuda")
    if options.only in (None, "bench"):
        features = ["--features=autotune"] if options.autotune else []
        programs |= cargo.build("bench", "--bench=operators", *features)
    pack(programs, commit, ROOT / "target/gpu-bundle")


if __name__ == "__main__":
    main()

"""Builds the checkout's programs, and tells which commit they are of."""

import json
import re
import subprocess
from pathlib import Path

from table import ROOT


def build(*arguments: str) -> dict[str, Path]:
    """The programs that `cargo test` or `cargo bench` would run, by their targets' names."""
    return programs(*arguments, "--no-run")


def folded_test(name: str) -> dict[str, Path]:
    """A test's program with its identical functions merged by lld, which saves up to a fifth."""
    return programs("rustc", "--profile=test", f"--test={name}", "--", "-Clink-arg=-Wl,--icf=all")


def plugin_on_cuda(kind: str, name: str, *arguments: str) -> Path:
    """The plugin's `test` or `bench` of this name, without the LLVM that cubecl would download.

    Its feature `cuda` selects the other compiler. A first link tells which functions of LLVM are
    missing, and a second puts them at address 0, where a call would end the program.
    """

    def link(flag: str) -> Path:
        target = ["--manifest-path=plugin/Cargo.toml", f"--{kind}={name}", f"--profile={kind}"]
        flags = ["--features=cuda,burn/cuda", "--config=env.DOCS_RS='1'", *arguments]
        return programs("rustc", *target, *flags, "--", "-Cstrip=none", f"-Clink-arg={flag}")[name]

    draft = link("-Wl,--unresolved-symbols=ignore-all")
    missing = subprocess.check_output(["nm", "--undefined-only", draft], text=True)
    names = re.findall(r"U ((?:LLVM|cubecl_)\w+)", missing)
    return link(",".join(["-Wl,--icf=all", *(f"--defsym={name}=0" for name in names)]))


def programs(job: str, *arguments: str) -> dict[str, Path]:
    command = ["cargo", job, "--message-format=json-render-diagnostics", *arguments]
    try:
        built = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(f"cannot build: {error}") from None
    artifacts = map(json.loads, built.stdout.splitlines())
    return {
        it["target"]["name"]: Path(it["executable"]) for it in artifacts if it.get("executable")
    }


def commit() -> str:
    """The name ends in `-dirty` if a tracked file has changed. It is empty without a repository."""
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()

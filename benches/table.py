"""The table of cases and the CSV of results, as `operators/` also reads and writes them."""

import csv
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

BENCHES = Path(__file__).resolve().parent
ROOT = BENCHES.parent
CASES = BENCHES / "cases.tsv"
LAYERS = BENCHES / "layers.tsv"
# The sets of matmul.tsv, and the names of their families.
PRODUCTS = {
    "half": "matmul in bf16 and f16",
    "tf32": "matmul in TF32",
    "full": "matmul in full f32",
    "decoding": "matmul of 1 to 16 rows",
    "epilogue": "linear with GELU",
    "quantized": "the same, with weights of 8 bits",
}
# The same for attention.tsv.
ATTENTION = {
    "attention": "attention in bf16",
    "attention_gradients": "attention and its gradients in bf16",
    "attention_deterministic": "the same, against the deterministic mode",
    "attention_masks": "attention with a mask tensor",
    "attention_decoding": "attention of one query",
    "attention_f32": "attention in f32",
}
CACHE_DIR = ROOT / "target/bench-cache"

FILTER_HELP = (
    "run the cases that match any filter. A filter is terms joined by ':', which must all hold. "
    "A term is a set, op, dtype or shape; 'conv*' matches a prefix and '-f16' excludes"
)

PEERS = ("jet", "stock", "pytorch", "torch_compile")

# The exit code of a peer after a case that left the device unusable.
DEVICE_LOST = 3


class Case(NamedTuple):
    """A line of the table. The fields stay text, since together they are the key of a result."""

    set: str
    op: str
    dtype: str
    shape: str
    params: str

    def __str__(self) -> str:
        params = f" ({self.params})" if self.params else ""
        return f"{self.op} {self.dtype} [{self.shape}]{params}"

    @property
    def sizes(self) -> list[int]:
        return [int(size) for size in self.shape.split(",")]

    def matches(self, filter_: str) -> bool:
        return all(
            self._has(term.removeprefix("-")) != term.startswith("-") for term in filter_.split(":")
        )

    def _has(self, term: str) -> bool:
        fields = (self.set, self.op, self.dtype, self.shape)
        if term.endswith("*"):
            return any(field.startswith(term[:-1]) for field in fields)
        return term in fields


COLUMNS = (
    *Case._fields,
    "peer",
    # A peer that only compiles or only times says unchecked, and no such row is published.
    "status",  # ok; wrong: the result differs from the reference; failed: a panic or an error
    "time_us",  # the median time of a call
    "first_call_ms",  # includes whatever earlier cases of the run had not compiled or tuned
    "copy_share",  # inputs plus outputs over the time, as a share of copy_gb_s; from 96 MiB up
    "tflops",  # convolutions and matmul only
    "allocated_mib",  # what one call allocates, its outputs included; PyTorch's for networks only
    "copy_gb_s",  # a plain copy in the same process, bytes read plus bytes written
    "cache",  # cold, or kept from an earlier run
    "commit",  # of the checkout that was timed
    "date",  # of the run
    "gpu",
    "versions",
    "routes",  # jet only: the kernels of one call, and the reasons for its fallbacks
    "note",  # what was wrong, or what failed
)

Row = dict[str, str]


def case_of(row: Row) -> Case:
    return Case(*(row[field] for field in Case._fields))


def load_cases(path: Path) -> list[Case]:
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    rows = csv.DictReader(lines, delimiter="\t", restval="")
    return [
        Case(*fields) for row in rows for fields in itertools.product(*map(choices, case_of(row)))
    ]


def choices(field: str) -> Iterator[str]:
    """`1|16,3` stands for `1,3` and for `16,3`."""
    return map(",".join, itertools.product(*(item.split("|") for item in field.split(","))))


def published_cases() -> list[Case]:
    """Those that the docs give on CUDA, but for the layers, which take a run of their own."""
    names = ("cases", "steps", "matmul", "attention", "indexing")
    return [case for name in names for case in load_cases(BENCHES / f"{name}.tsv")]


def select(cases: Sequence[Case], filters: Sequence[str]) -> list[Case]:
    """The cases that match any filter, in the table's order; all of them if there is no filter."""
    for filter_ in filters:
        if not any(case.matches(filter_) for case in cases):
            raise SystemExit(f"no case matches the filter `{filter_}`")
    return [case for case in cases if not filters or any(map(case.matches, filters))]


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file, restval=""))


def merge(old: Sequence[Row], new: Sequence[Row], table: Sequence[Case]) -> list[Row]:
    """Replaces the rows that were run again, and sorts by the table; other rows come last."""
    rows = {(case_of(row), row["peer"]): row for row in (*old, *new)}
    places = {case: place for place, case in enumerate(table)}
    keys = sorted(rows, key=lambda key: (places.get(key[0], len(table)), PEERS.index(key[1])))
    return [rows[key] for key in keys]


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    """Replaces the file in one step, so that an interrupted run cannot lose earlier results."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.partial")
    with draft.open("w", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    draft.replace(path)

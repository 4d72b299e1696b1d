"""Results as Markdown: a table for each set, with the peers side by side."""

import statistics
from collections.abc import Iterable, Sequence

from table import Case, Row, case_of

TITLES = {
    "jet": "burn-jet",
    "stock": "stock burn",
    "pytorch": "PyTorch",
    "torch_compile": "torch.compile",
}


def render(rows: Sequence[Row], routes: bool, mean: bool) -> str:
    """Keeps the order of `rows`. With `routes`, adds the kernels that burn-jet took."""
    by_case: dict[Case, dict[str, Row]] = {}
    for row in rows:
        by_case.setdefault(case_of(row), {})[row["peer"]] = row

    sections = []
    for set_ in dict.fromkeys(case.set for case in by_case):
        results = {case: peers for case, peers in by_case.items() if case.set == set_}
        sections.append(f"### {set_}\n\n{table(results, routes, mean)}")
    machines = dict.fromkeys(
        f"- {TITLES[row['peer']]}: {row['gpu']}; {row['versions']}" for row in rows if row["gpu"]
    )
    faults = [
        f"- {TITLES[row['peer']]}, {case_of(row)}, {row['status']}: {row['note']}"
        for row in rows
        if row["status"] != "ok"
    ]
    legend = (
        "Times are in µs, with the share of a plain copy's bandwidth or with TFLOP/s. "
        "A ratio above 1 means that burn-jet is the faster."
    )
    return "\n\n".join(filter(None, [*sections, legend, "\n".join(machines), "\n".join(faults)]))


def summarise(rows: Sequence[Row]) -> str:
    """For each kind of convolution, the geometric mean of each rival's ratio, and the lowest."""
    ours = {case_of(row): row for row in rows if row["peer"] == "jet"}
    kinds: dict[tuple[str, ...], list[float]] = {}
    for row in rows:
        case = case_of(row)
        found = ratio(row, ours.get(case))
        if row["peer"] != "jet" and case.op.startswith("conv") and found:
            batch, channels = case.shape.split(",")[:2]
            dense = "stem" if int(channels) <= 4 else "dense"
            layers = dense if case.params.endswith(",1") else "grouped"
            kind = (TITLES[row["peer"]], layers, case.dtype, batch, case.op)
            kinds.setdefault(kind, []).append(float(found))
    lines = [["rival", "layers", "dtype", "batch", "op", "cases", "mean ratio", "lowest"]]
    lines.append(["---"] * 5 + ["---:"] * 3)
    for key, ratios in sorted(kinds.items()):
        mean = statistics.geometric_mean(ratios)
        lines.append([*key, str(len(ratios)), f"{mean:.2f}", f"{min(ratios):.2f}"])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def table(results: dict[Case, dict[str, Row]], routes: bool, mean: bool) -> str:
    peers = [peer for peer in TITLES if any(peer in found for found in results.values())]
    rivals = peers[1:] if "jet" in peers else []
    figures = [TITLES[peer] for peer in peers] + [f"{TITLES[peer]} / burn-jet" for peer in rivals]
    extra = ["kernels"] if routes else []
    lines = [["case", *figures, *extra], ["---", *["---:"] * len(figures), *["---"] * len(extra)]]
    for case, found in results.items():
        jet = found.get("jet")
        line = [str(case), *(cell(found.get(peer)) for peer in peers)]
        line += [ratio(found.get(peer), jet) for peer in rivals]
        if routes:
            line.append(jet["routes"].replace("|", r"\|") if jet else "")
        lines.append(line)
    if mean:
        means = [mean_ratio(results.values(), peer) for peer in rivals]
        lines.append(["geometric mean", *[""] * len(peers), *means, *[""] * len(extra)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def mean_ratio(results: Iterable[dict[str, Row]], rival: str) -> str:
    ratios = [ratio(found.get(rival), found.get("jet")) for found in results]
    known = [float(found) for found in ratios if found]
    return f"{statistics.geometric_mean(known):.2f}" if known else ""


def cell(row: Row | None) -> str:
    if row is None:
        return ""
    parts = []
    if row["time_us"]:
        time = float(row["time_us"])
        parts.append(f"{time:.1f}" if time < 100 else f"{time:.0f}")
    if row["copy_share"]:
        parts.append(f"({float(row['copy_share']):.0%})")
    if row["tflops"]:
        parts.append(f"({float(row['tflops']):.3g} TFLOP/s)")
    if row["status"] != "ok":
        parts.append(f"**{row['status']}**")
    return " ".join(parts)


def ratio(rival: Row | None, jet: Row | None) -> str:
    """Empty unless burn-jet's result is right: a wrong one wins nothing."""
    if rival is None or jet is None or jet["status"] != "ok" or not rival["time_us"]:
        return ""
    return f"{float(rival['time_us']) / float(jet['time_us']):.2f}"

"""Results as Markdown: a table for each set, with the peers side by side."""

import statistics
from collections.abc import Iterable, Sequence

from families import ORDER, family
from table import Case, Row, case_of

TITLES = {
    "jet": "burn-jet",
    "stock": "stock burn",
    "pytorch": "PyTorch",
    "torch_compile": "torch.compile",
}


def side_by_side(rows: Iterable[Row]) -> dict[Case, dict[str, Row]]:
    by_case: dict[Case, dict[str, Row]] = {}
    for row in rows:
        by_case.setdefault(case_of(row), {})[row["peer"]] = row
    return by_case


def markdown(lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def render(rows: Sequence[Row], routes: bool, mean: bool) -> str:
    """Keeps the order of `rows`. With `routes`, adds the kernels that burn-jet took."""
    by_case, sections = side_by_side(rows), []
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


def ratios_by_family(rows: Sequence[Row]) -> dict[tuple[str, str], dict[Case, float]]:
    """For each family and rival, in the tables' order, the rival's times over burn-jet's."""
    found: dict[tuple[str, str], dict[Case, float]] = {}
    for case, peers in side_by_side(rows).items():
        for rival in peers.keys() - {"jet"}:
            if ratio(peers[rival], peers.get("jet")):
                times = [float(peers[peer]["time_us"]) for peer in (rival, "jet")]
                found.setdefault((family(case), rival), {})[case] = times[0] / times[1]
    order = [(name, rival) for name in ORDER for rival in TITLES]
    return {key: found[key] for key in order if key in found}


def families(rows: Sequence[Row]) -> str:
    """The geometric mean and the worst case of each family, against each rival."""
    lines = [["Family", "Rival", "Cases", "Mean", "Worst", "Worst case"]]
    lines.append(["---", "---", "---:", "---:", "---:", "---"])
    last = ""
    for (name, rival), ratios in ratios_by_family(rows).items():
        worst, mean = (
            min(ratios, key=ratios.__getitem__),
            statistics.geometric_mean(ratios.values()),
        )
        figures = [str(len(ratios)), f"{mean:.2f}", f"{ratios[worst]:.2f}"]
        lines.append(["" if name == last else name, TITLES[rival], *figures, str(worst)])
        last = name
    return markdown(lines)


def kind_of_layer(case: Case) -> str:
    if case.sizes[1] <= 3 or not case.params.endswith(",1"):
        return "depthwise, grouped and stems"
    return "dense, TF32" if case.dtype == "f32" else "dense, 16 bits"


def summarise(rows: Sequence[Row]) -> str:
    """For each kind of convolution, each pass's mean ratio to a rival, and its lowest."""
    kinds: dict[tuple[str, str, int], dict[str, list[float]]] = {}
    for (name, rival), ratios in ratios_by_family(rows).items():
        for case, found in ratios.items() if name == "convolutions" else ():
            kind = (TITLES[rival], kind_of_layer(case), case.sizes[0])
            kinds.setdefault(kind, {}).setdefault(case.op, []).append(found)
    ops = sorted({op for passes in kinds.values() for op in passes})
    lines = [["Rival", "Layers", "Batch", "Count", *(f"`{op}`" for op in ops)]]
    lines.append(["---"] * 2 + ["---:"] * (2 + len(ops)))
    for key, passes in sorted(kinds.items()):
        cells = {
            op: f"{statistics.geometric_mean(xs):.2f} ({min(xs):.2f})" for op, xs in passes.items()
        }
        count = max(map(len, passes.values()))
        lines.append([*map(str, key), str(count), *(cells.get(op, "") for op in ops)])
    return markdown(lines)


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
    return markdown(lines)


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

"""Times the cases of cases.tsv on PyTorch, by the method and in the columns of `operators/`."""

import argparse
import contextlib
import csv
import math
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

import torch
import torch._inductor.compile_fx
from torch._dynamo import callback

import pytorch_workloads
from families import is_network
from pytorch_workloads import Function, Outputs, Workload
from table import CACHE_DIR, CASES, COLUMNS, DEVICE_LOST, FILTER_HELP, Case, Row, load_cases, select
from turns import Turns

# These are the constants of operators/timing.rs.
BATCH_MS = 10
MIN_CALLS = 3
MAX_CALLS = 512
MIN_BATCHES = 3
HEAVY_FLOPS = 2e10
HEATING_SECONDS = 0.06

# These three are those of operators/latency.rs.
IDLE_SECONDS = 0.002
WARM_UP_CALLS = 8
SINGLE_CALLS = 64

# A case that moves less than this is served partly from L2, so its bandwidth is not memory's.
CACHED_BYTES = 96 << 20
# The unused memory that a process may keep while another has the GPU.
KEPT_BYTES = 1 << 30

# In this order, so that a process holds only a case's inputs while it compiles.
PEERS = ("torch_compile", "pytorch")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--peers", nargs="+", choices=PEERS, default=["pytorch"], help="who runs each case")
    add("--turns", type=Path, metavar="DIR", help="shared by processes that take turns on the GPU")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for trying this script")
    add("--cases", type=Path, default=CASES, metavar="FILE", help="the table of cases")
    add("--filter", action="append", default=[], metavar="TERMS", help=FILTER_HELP)
    add("--skip", type=int, default=0, metavar="N", help="leave out the first N selected cases")
    add("--time-limit", type=int, metavar="SECONDS", help="end the process after this long")
    add("--memory", type=int, default=16384, metavar="MIB", help="bound on a batch's outputs")
    add("--batch-ms", type=int, default=BATCH_MS, metavar="MS", help="about how long a batch lasts")
    add("--keep-cache", action="store_true", help="let torch.compile reuse earlier runs' kernels")
    add("--cache-dir", type=Path, default=CACHE_DIR, metavar="DIR", help="where they are kept")
    add("--out", type=Path, metavar="FILE", help="the CSV to write, in place of standard output")
    return parser.parse_args()


class Bench:
    """It has the turn on the GPU, except between cases and while it compiles."""

    def __init__(self, options: argparse.Namespace, turns: Turns) -> None:
        self.device: str = options.device
        self.peers = [peer for peer in PEERS if peer in options.peers]
        self.memory: int = options.memory << 20
        self.batch_seconds: float = options.batch_ms / 1e3
        self.turns = turns
        # The seconds of its turns, by what they went to.
        self.spent: dict[str, float] = defaultdict(float)
        self.stage, self.since = "inputs", 0.0
        self.references: Outputs | None = None
        self.sync()
        self.take_turn()
        self.copy_bandwidth = self.measure_copy()
        self.give_up_turn()

    def take_turn(self) -> None:
        self.turns.take()
        self.since = time.perf_counter()

    def give_up_turn(self) -> None:
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > KEPT_BYTES:
            torch.cuda.empty_cache()
        self.begin(self.stage)
        self.turns.give_up()

    def begin(self, stage: str) -> None:
        """Ends the stage before, once the GPU has done its work."""
        with contextlib.suppress(RuntimeError):
            self.sync()
        now = time.perf_counter()
        self.spent[self.stage] += now - self.since
        self.stage, self.since = stage, now

    def sync(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def median_seconds(
        self, call: Callable[[], object], held_bytes: int, flops: float = 0
    ) -> float:
        def batch(calls: int) -> float:
            start = time.perf_counter()
            outputs = [call() for _ in range(calls)]
            self.sync()
            return (time.perf_counter() - start) / len(outputs)

        batch(2)
        wanted = max(MIN_CALLS, math.ceil(self.batch_seconds / batch(2)))
        calls = max(1, min(wanted, MAX_CALLS, self.memory // held_bytes))
        # The warm-up grows the memory pool to a whole batch.
        start = time.perf_counter()
        batch(calls)
        while flops >= HEAVY_FLOPS and time.perf_counter() - start < HEATING_SECONDS:
            batch(calls)

        end = time.perf_counter() + MIN_BATCHES * self.batch_seconds
        times: list[float] = []
        while len(times) < MIN_BATCHES or time.perf_counter() < end:
            times.append(batch(calls))
        return statistics.median_high(times)

    def median_latency(self, call: Callable[[], Outputs], pause: float) -> float:
        def once() -> float:
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            for output in call():
                output.cpu()
            return time.perf_counter() - start

        times = [once() for _ in range(WARM_UP_CALLS + SINGLE_CALLS)]
        return statistics.median_high(times[WARM_UP_CALLS:])

    def measure_copy(self) -> float:
        size = (256 if self.device == "cuda" else 4) << 20
        source = torch.rand(size // 4, device=self.device)
        with self.turns.alone():
            return 2 * size / self.median_seconds(source.clone, size)

    def machine(self) -> Row:
        gpu, versions = "CPU", f"torch {torch.__version__}"
        if self.device == "cuda":
            gpu = torch.cuda.get_device_name()
            versions += f"; CUDA {torch.version.cuda}; cuDNN {torch.backends.cudnn.version()}"
        return {"gpu": gpu, "versions": versions, "copy_gb_s": f"{self.copy_bandwidth / 1e9:.1f}"}

    def compiled(self, function: Function) -> Function:
        # Cases share functions, and after a few shapes of one dynamo would fall back to eager.
        torch.compiler.reset()

        def unless_tuning(step: Callable[[], None]) -> Function:
            tuning = callback.CallbackTrigger.TRITON_AUTOTUNING
            return lambda event: None if event.callback_trigger == tuning else step()

        callback.on_compile_start(unless_tuning(self.give_up_turn))
        callback.on_compile_end(unless_tuning(self.take_turn))
        compiled: Function = torch.compile(function, dynamic=False)
        return compiled

    def rows(self, case: Case, shared: Row) -> list[Row]:
        rows = [case._asdict() | shared | {"peer": peer} for peer in self.peers]
        self.take_turn()
        for row in rows:
            try:
                self.measure(case, row)
            except Exception as error:
                row["status"] = "failed"
                row["note"] = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        self.references = None
        self.give_up_turn()
        return rows

    def measure(self, case: Case, row: Row) -> None:
        """Fills `row` step by step, so that it keeps what was measured before a failure."""
        self.begin("inputs")
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = not case.op.endswith("_full")
        torch.use_deterministic_algorithms(case.set == "attention_deterministic")
        op, is_single, idle = case.op.partition("_read")
        compiler = self.compiled if row["peer"] == "torch_compile" else lambda function: function
        workload = pytorch_workloads.build(case._replace(op=op), self.device, compiler)

        self.begin("first calls of networks" if is_network(case) else "first calls")
        start = time.perf_counter() - self.turns.waited
        outputs = workload.call()
        self.sync()
        row["first_call_ms"] = f"{(time.perf_counter() - self.turns.waited - start) * 1e3:.1f}"

        self.begin("checks")
        row["note"] = faults(outputs, self.reference(case, workload), workload.tolerance)
        row["status"] = "wrong" if row["note"] else "ok"
        output_bytes = sum(output.nbytes for output in outputs)
        # A scalar loss can keep the storage of the unreduced one.
        held_bytes = sum(output.untyped_storage().nbytes() for output in outputs)
        del outputs

        self.begin("timing")
        with self.turns.alone():
            if is_single:
                seconds = self.median_latency(workload.call, IDLE_SECONDS if idle else 0)
            else:
                seconds = self.median_seconds(workload.call, held_bytes, workload.flops or 0)
        row["time_us"] = f"{seconds * 1e6:.2f}"
        if is_single:
            return
        if is_network(case) and self.device == "cuda":
            before = torch.cuda.memory_allocated()
            torch.cuda.reset_peak_memory_stats()
            workload.call()
            row["allocated_mib"] = f"{(torch.cuda.max_memory_allocated() - before) / 2**20:.2f}"
        if workload.flops:
            row["tflops"] = f"{workload.flops / seconds / 1e12:.3f}"
        if workload.input_bytes and (moved := workload.input_bytes + output_bytes) >= CACHED_BYTES:
            row["copy_share"] = f"{moved / seconds / self.copy_bandwidth:.3f}"

    def reference(self, case: Case, workload: Workload) -> Outputs:
        """The peers have the same inputs, but a network's reference starts from its own logits."""
        if self.references is None or is_network(case):
            # Without cuDNN, the reference shares no kernel with the result and needs no tuning.
            torch.backends.cudnn.enabled = False
            try:
                self.references = workload.reference()
            finally:
                torch.backends.cudnn.enabled = True
        return self.references

    def device_works(self) -> bool:
        """A CUDA fault makes every later launch fail."""
        try:
            return bool(torch.ones(1, device=self.device).add(1).item() == 2)
        except RuntimeError:
            return False


def faults(outputs: Outputs, references: Outputs, tolerance: float) -> str:
    """What is wrong with the last of `outputs`, which `references` stand for; empty if nothing."""
    found = []
    for index, reference in enumerate(references, len(outputs) - len(references)):
        output, want = outputs[index], reference.double()
        allowed = tolerance * (want.abs() + want.square().mean().sqrt())
        if not output.is_floating_point():
            allowed = torch.zeros_like(want)
        elif output.dtype == torch.float16:
            # The spacing of f16's subnormals does not shrink with them.
            allowed += 1.2e-7
        close = (output.double() - want).abs() <= allowed
        if misses := close.numel() - int(close.sum()):
            found.append(f"output {index}: {misses} of {close.numel()} elements differ")
    return "; ".join(found)


def exit_after(seconds: int) -> None:
    """One call can compile for minutes and cannot be interrupted, so the limit ends the process."""

    def stop() -> None:
        print(f"\nstopped at the time limit of {seconds} s", file=sys.stderr, flush=True)
        os._exit(0)

    timer = threading.Timer(seconds, stop)
    timer.daemon = True
    timer.start()


def run(bench: Bench, cases: list[Case], shared: Row, out: TextIO) -> int:
    writer = csv.DictWriter(out, COLUMNS, lineterminator="\n")
    writer.writeheader()
    for index, case in enumerate(cases, 1):
        rows = bench.rows(case, shared)
        for row in rows:
            outcome = f"{row['time_us']} us" if "time_us" in row else ""
            if row["status"] != "ok":
                outcome += f" {row['status'].upper()}: {row['note']}"
            print(f"[{index}/{len(cases)}] {row['peer']}: {case}: {outcome}", file=sys.stderr)
        writer.writerows(rows)
        out.flush()
        if any(row["status"] == "failed" for row in rows) and not bench.device_works():
            print("the device no longer works: resume with --skip", file=sys.stderr)
            return DEVICE_LOST
    spent = (f"{seconds:.1f} s for {stage}" for stage, seconds in bench.spent.items())
    print(f"had the GPU {', '.join(spent)}", file=sys.stderr)
    return 0


def main() -> int:
    options = parse_options()
    cases = select(load_cases(options.cases), options.filter)[options.skip :]
    if options.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("PyTorch finds no CUDA device")
    if options.time_limit is not None:
        exit_after(options.time_limit)

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = True
    # The deterministic mode would also fill each new tensor, which changes no result.
    torch.utils.deterministic.fill_uninitialized_memory = False
    # Handing each backward pass to another thread can take longer than its kernels.
    torch.autograd.set_multithreading_enabled(False)
    if "torch_compile" in options.peers:
        cache = options.cache_dir.resolve() / "torch_compile/inductor"
        if not options.keep_cache and cache.exists():
            shutil.rmtree(cache)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache)

    with contextlib.ExitStack() as stack:
        folder = options.turns or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(options, Turns(folder))
        shared = bench.machine() | {"cache": "kept" if options.keep_cache else "cold"}
        print("{gpu}: {versions}; copy {copy_gb_s} GB/s".format_map(shared), file=sys.stderr)
        out = stack.enter_context(options.out.open("w", newline="")) if options.out else sys.stdout
        return run(bench, cases, shared, out)


if __name__ == "__main__":
    sys.exit(main())

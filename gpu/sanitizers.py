"""Runs forced plans under compute-sanitizer, and the faults that its tools must find."""

import re

import process
from libtest import UNFINISHED, Outcome, Suite, outcomes
from process import Ending, Patience, Program

TOOLS = {
    "memcheck": ["--padding", "512"],
    # It reports when a stream is synchronised, but cubecl waits only for events.
    "racecheck": ["--force-synchronization-limit", "1"],
    # The tests read results whole, with the unwritten gaps between pitched rows.
    "initcheck": ["--check-api-memory-access", "no"],
}
OPTIONS = ["--error-exitcode", "99", "--print-limit", "3", "--target-processes", "application-only"]
# cubecl cuts its buffers from large pages, within which no sanitizer sees a stray access.
OWN_ALLOCATIONS = '[memory]\npersistent_memory = "enforced"\n'

# A test or two for each kind of kernel.
CHOSEN = [
    "plans::conv2d::wgmma::shape_0::Output::f16",
    "plans::conv2d::wgmma::shape_3::InputGradient::f32",
    "plans::conv2d::wgmma::shape_3::WeightGradient::bf16",
    "plans::conv2d::wgmma::shape_5::WeightGradient::f32",
    "plans::conv2d::wgmma::moments::f16",
    "plans::conv2d::tma::shape_2::WeightGradient::f32",
    "plans::conv2d::tensor_cores::shape_1::Output::f16",
    "plans::conv2d::tensor_cores::shape_1::WeightGradient::f16",
    "plans::conv2d::tiles_in_registers_give_every_pass::f16",
    "plans::conv2d::depthwise_blocks_give_every_pass::f16",
    "plans::conv2d::direct_blocks_give_every_pass::f32",
    "plans::matmul::wgmma_variants::NN::bf16",
    "plans::matmul::wgmma_variants::TN::f32",
    "plans::matmul::mma_variants::NN::bf16",
    "plans::matmul::cmma_variants::TN::f16",
    "plans::matmul::streamed::NN::f16",
    "plans::attention::masked::mma::bf16",
    "plans::attention::narrowed::wgmma::f16",
    "plans::attention::dropped::wgmma::bf16",
    "plans::attention::causal::plain::f32",
    "plans::reduce::every_plan_finds_the_first_extreme::f32",
    "plans::rows::every_plan_gives_a_variance_of_any_level",
    "plans::rows::every_plan_gives_softmax_and_its_totals::f16",
    "plans::map::every_plan_evaluates_mixed_layouts::f16",
    "plans::batch_norm::every_plan_gives_the_moments_and_the_products::f32",
    "plans::index::every_form_and_plan_agrees_with_the_reference::f32",
    "plans::index::sorts_agree_with_the_reference::f32",
    "plans::pool::windows_agree_with_the_reference::f16",
    "plans::pool::resizing_agrees_with_the_reference::f32",
]


def sanitized(suite: Suite, tool: str, test: str | None) -> tuple[Ending, str]:
    """Runs `test`, or else the kernel with the planted fault."""
    workshop, folder = suite.workshop, suite.workshop.folder(OWN_ALLOCATIONS)
    words = ["compute-sanitizer", "--tool", tool, *OPTIONS, *TOOLS[tool], str(suite.path)]
    variables = workshop.variables | ({} if test else {"BURN_JET_TEST_CHILD": tool})
    program = Program([*words, *(["--exact", test] if test else [])], variables, folder)
    outputs, began = (folder / "output", folder / "errors"), workshop.seconds()
    # A tool can slow a kernel down a great deal, so a long wait is not a hang.
    ending = process.run(program, Patience(workshop.patience.deadline), outputs)
    text = "\n".join(map(process.text_of, outputs))
    heading = f"{tool} on {test or 'its planted fault'} in {workshop.seconds() - began:.0f} s"
    workshop.log(f"{heading}; {ending.reason or 'out of time'}\n{text}")
    return ending, text


def findings(text: str) -> list[str]:
    return re.findall(r"={9} +(\S.*)", text)


def probe(suite: Suite, tool: str) -> Outcome:
    ending, text = sanitized(suite, tool, None)
    if any("reverse" in line for line in findings(text)):
        return Outcome("ok")
    note = f"it missed its planted fault; {ending.reason}: {'; '.join(findings(text))[:300]}"
    return Outcome("failed", note) if ending.reason else UNFINISHED


def check(suite: Suite, tool: str, test: str) -> Outcome:
    ending, text = sanitized(suite, tool, test)
    # A warning counts too.
    is_clean = any(re.match(r"[A-Z]+ SUMMARY: 0 ", line) for line in findings(text))
    outcome = outcomes(text).get(test)
    if ending.code == 0 and is_clean and outcome:
        return outcome
    if not ending.reason:
        return UNFINISHED
    return Outcome("failed", f"{ending.reason}: {'; '.join(findings(text)[1:])[:300]}")

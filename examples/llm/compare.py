"""Compares the output of `llm logits PROMPT`, on standard input, with `transformers` in f64."""

import argparse
import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt")
parser.add_argument("--model", default="openai-community/gpt2")
parser.add_argument("--tolerance", type=float, default=1e-4, help="as a share of the largest logit")
args = parser.parse_args()

tokens, rows = [], []
for line in map(json.loads, sys.stdin):
    tokens.append(line["token"])
    rows.append(torch.tensor(line["logits"], dtype=torch.float64))
if not tokens:
    sys.exit("error: no logits came on standard input")
if tokens != AutoTokenizer.from_pretrained(args.model).encode(args.prompt):
    sys.exit("error: the tokens differ")

model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float64)
with torch.no_grad():
    theirs = model(torch.tensor([tokens])).logits[0]
size, distance = theirs.abs().max(), (torch.stack(rows) - theirs).abs().max()
print(f"The logits of {len(tokens)} tokens reach {size:.1f}, and differ by at most {distance:.1e}.")
if not distance <= args.tolerance * size:
    sys.exit(f"error: that is more than {args.tolerance} of the largest")

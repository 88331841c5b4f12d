"""Continues a prompt with DistilGPT2, and checks the tokens against eager mode.

    python examples/pytorch/generate_text.py "The quick brown fox" --tokens 4

With a static cache there is one graph for the prompt and one for all later tokens, and both update
the cache in place.
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import raddle.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prompt", nargs="?", default="The capital of France is")
parser.add_argument("--tokens", type=int, default=4, help="how many to add")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForCausalLM.from_pretrained(options.model).to(device)
prompt = tokenizer(options.prompt, return_tensors="pt").to(device)


def generate() -> list[int]:
    tokens = model.generate(
        **prompt,
        max_new_tokens=options.tokens,
        do_sample=False,
        cache_implementation="static",
        disable_compile=True,  # Or transformers would call Inductor.
        pad_token_id=tokenizer.eos_token_id,
    )
    return list(tokens[0].tolist())


eager = generate()
model.forward = torch.compile(
    model.forward, backend="raddle", fullgraph=True, dynamic=False, options={"strict": True}
)
ours = generate()

print(repr(tokenizer.decode(ours)), raddle.torch.counters())
if ours != eager:
    raise SystemExit(f"eager mode gives {tokenizer.decode(eager)!r}")

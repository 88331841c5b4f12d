"""Embeds sentences with MiniLM, and checks the embeddings against eager mode.

python examples/pytorch/embed_sentences.py "A cat sleeps." "A kitten naps." "Rates rose."
"""

import argparse

import torch
from transformers import AutoModel, AutoTokenizer

import raddle.torch

SENTENCES = ["A cat sleeps on the sofa.", "A kitten is napping.", "Interest rates rose."]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sentences", nargs="*", default=SENTENCES)
parser.add_argument(
    "--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a name or a folder"
)
options = parser.parse_args()

device = "cuda" if torch.cuda.is_available() else "cpu"
tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModel.from_pretrained(options.model).to(device).requires_grad_(False)
batch = tokenizer(options.sentences, padding=True, truncation=True, return_tensors="pt").to(device)


def embed(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    states = model(input_ids=ids, attention_mask=mask).last_hidden_state
    return torch.nn.functional.normalize((states * mask[..., None]).sum(1))


compiled = torch.compile(embed, backend="raddle", fullgraph=True, options={"strict": True})
ours, eager = (call(batch.input_ids, batch.attention_mask) for call in (compiled, embed))

for sentence, similarity in zip(options.sentences, ours @ ours[0], strict=True):
    print(f"{similarity:6.3f}  {sentence}")
print(f"differs from eager by {(ours - eager).abs().max():.1e}", raddle.torch.counters())
torch.testing.assert_close(ours, eager, rtol=0, atol=1e-5)

"""Trains a small network on several GPUs or machines, each with data of its own.

    torchrun --nproc-per-node 2 examples/pytorch/train_distributed.py

With no GPU the ranks talk through gloo, and their kernels run on the simulator.
"""

import os

import torch
import torch.distributed as dist
from torch import nn

import raddle.torch

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
if on_gpu:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpu else "gloo")

torch.manual_seed(0)
teacher = torch.randn(16, 4, device=device)
network = nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.LayerNorm(64), nn.Linear(64, 4)).to(device)
model = torch.compile(nn.parallel.DistributedDataParallel(network), backend="raddle")
optimizer = torch.optim.AdamW(network.parameters(), lr=0.01)
update = torch.compile(optimizer.step, backend="raddle")

torch.manual_seed(1 + dist.get_rank())
for step in range(21):
    x = torch.randn(64, 16, device=device)
    loss = nn.functional.cross_entropy(model(x), (x @ teacher).argmax(1))
    optimizer.zero_grad()
    loss.backward()
    update()
    if step % 10 == 0 and dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.3f}")

weights = nn.utils.parameters_to_vector(network.parameters()).detach()
first = weights.clone()
dist.broadcast(first, 0)
dist.barrier()
if not torch.equal(weights, first):
    raise SystemExit("the ranks' weights have drifted apart")
if dist.get_rank() == 0:
    print(raddle.torch.counters())
dist.destroy_process_group()

"""What ptxas makes of the benchmarks' products, convolutions and attention at their full sizes."""

import importlib

import pytest
from harness import BUILD, ROOT

#: Being recursive, it cannot be inlined.
ELSEWHERE = ".func elsewhere() { membar.gl; call.uni elsewhere, (); ret; }"


@pytest.fixture
def product_loops(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("product_loops")


def find_faults(ptx, build):
    return importlib.import_module("main_loop").find_faults(ptx, build)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("family", ["matmul", "llama", "resnet"])
def test_ptxas_reports_no_loss(raddle, product_loops, family, arch):
    jobs = {name: job for name, job in product_loops.JOBS.items() if name.startswith(family)}
    assert len(jobs) >= 4
    faults = {
        name: find_faults(raddle.emit(job.program, "ptx", arch), BUILD)
        for name, job in jobs.items()
    }
    assert {name: lines for name, lines in faults.items() if lines} == {}


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("size", [64, 128, 256])
@pytest.mark.parametrize(("length", "causal"), [(1024, False), (16384, True)])
def test_ptxas_reports_no_loss_in_attention(raddle, product_loops, length, causal, size, arch):
    cases = importlib.import_module("cases.attention")
    program = cases.write_program(cases.count_heads(length, size), length, length, size, causal)
    assert find_faults(raddle.emit(program, "ptx", arch), BUILD) == []


@pytest.mark.parametrize(
    ("arch", "old", "new", "report"),
    [
        ("sm_80", ".maxntid 128,", ".maxntid 1024,", "spill"),
        ("sm_90", "wgmma.commit", "call.uni elsewhere, (); wgmma.commit", "serialized"),
        ("sm_90", ".maxntid", "//", "ignored"),
    ],
)
def test_each_loss_is_found(raddle, product_loops, arch, old, new, report):
    ptx = raddle.emit(product_loops.JOBS["matmul"].program, "ptx", arch)
    assert old in ptx
    spoiled = ptx.replace(old, new).replace(".address_size 64", ".address_size 64\n" + ELSEWHERE)
    assert any(report in line for line in find_faults(spoiled, BUILD))

"""A seeded sample of the random programs, and the tools around them."""

import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from fuzz import oracle, shrinking
from fuzz.campaign import check_seed, count_faults, describe
from fuzz.choices import Choices
from fuzz.planted import BUGS
from fuzz.programs import THEMES, from_seed, generate, seeds_of, theme_of
from harness import BUILD, assert_close


def sound_programs(theme, count):
    return [program for program in map(from_seed, seeds_of(theme, count)) if not program.may_fail]


@pytest.mark.parametrize("theme", THEMES)
def test_the_simulator_agrees_with_the_reference(theme):
    faults = [(seed, check_seed(seed)) for seed in seeds_of(theme, 50)]
    assert [describe(seed, fault) for seed, fault in faults if fault] == []


@pytest.mark.parametrize("theme", ["graphs", "loops"])
def test_structurizing_keeps_the_results_and_leaves_no_branch(raddle, theme):
    for program in sound_programs(theme, 12):
        structured = raddle.emit(program.text, "structured")
        assert not any(op in structured for op in ("cf.br", "cf.cond_br", "cf.switch"))
        wanted, got = (raddle.reference(p, *program.inputs) for p in (program.text, structured))
        for result, *pair in zip(program.results, got.results, wanted.results, strict=True):
            assert_close(*pair, result.tolerance)


def test_the_verifier_accepts_how_updates_are_bufferized():
    """It makes up its own arguments, so it gets programs whose extents any arguments fit."""
    programs = [
        program
        for program in sound_programs("updates", 600)
        if not any(re.search(r"\?|index", each.value.type) for each in program.arguments)
    ][:200]
    assert len(programs) == 200
    passes = ["input", "structurize", "check", "fuse", "verify-buffers"]
    done = subprocess.run(
        [BUILD / "bin" / "raddle-opt", "--split-input-file", *(f"--raddle-{p}" for p in passes)],
        input="// -----\n".join(program.text for program in programs),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr


def test_the_host_reads_the_device_only_where_it_says_why(raddle):
    for program in sound_programs("steered", 20):
        host = raddle.emit(program.text, "mapped").split("gpu.module")[0]
        assert host.count("memref.load") == host.count("raddle.wait")


def test_a_record_of_choices_replays_to_the_same_program():
    for seed in range(200):
        draw, theme = Choices(seed), THEMES[theme_of(seed)]
        assert generate(draw, theme).text == generate(Choices(draw.record), theme).text


def test_a_fault_shrinks_to_a_small_valid_program(monkeypatch):
    """The fault is that a loop holds a transposition."""
    fault = oracle.Fault("crash", "error: pretended")

    def pretend(program, arch, assemble):
        return fault if "linalg.transpose" in program.text.partition("scf.for ")[2] else None

    monkeypatch.setattr(shrinking, "check", pretend)
    programs = ((seed, from_seed(seed)) for seed in range(5000))
    seed = next(s for s, p in programs if pretend(p, "", False) and p.text.count("\n") > 100)
    small = shrinking.smallest(seed, fault, runs=1000)
    assert pretend(small, "", False) and small.text.count("\n") < 40
    assert oracle.check(small, "sm_90") is None


def test_a_wrong_value_is_a_mismatch(monkeypatch):
    run = oracle._run

    def spoil(folder, program, device, *flags):
        results = run(folder, program, device, *flags)
        if device == "sim":
            results[0].flat[0] += np.int32(1)
        return results

    monkeypatch.setattr(oracle, "_run", spoil)
    assert oracle.check(sound_programs("updates", 4)[0], "sm_80").kind == "mismatch"


def test_an_invalid_program_is_the_generators_fault():
    assert oracle.check(replace(from_seed(0), text="func.func"), "sm_80").kind == "invalid"


def test_a_campaign_goes_on_where_it_stopped(tmp_path, capsys):
    assert count_faults([0, 1], 1, tmp_path) == count_faults([0, 1, 2], 1, tmp_path) == 0
    assert "1 of 3 seeds are still to run" in capsys.readouterr().out


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.file)
def test_each_planted_bug_has_one_place(bug):
    assert bug.path.read_text().count(bug.old) == 1

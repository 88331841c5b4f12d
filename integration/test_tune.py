"""`raddle tune`: every candidate schedule's values, and the records that it writes."""

import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
import test_few_rows
import test_windows
from harness import BUILD, RaddleError, assert_close

FROZEN = Path(__file__).with_name("data") / "tuning-version-1.json"


def product(m, n, k, elements="f16 f16 f32", layout="mk,nk->mn", dynamic=""):
    sizes = {"m": m, "n": n, "k": k}
    shapes = [[sizes[axis] for axis in own] for own in layout.replace("->", ",").split(",")]
    return test_few_rows.product(*zip(shapes, elements.split(), strict=True), layout, dynamic)


SMALL = product(4, 96, 512)


def tune(raddle, program, *words, arch="sm_90"):
    words = "-o", "record.json", "--device", "sim", "--arch", arch, *words
    return raddle.succeed("tune", raddle.save(program), *words)


def try_all(raddle, program, *words, arch="sm_90"):
    """Checks each candidate against the reference, and returns those that had code of their own."""
    report = tune(raddle, program, "--verify", *words, arch=arch)
    assert "rejected" not in report, report
    tried = [line.strip().partition(":") for line in report.splitlines() if line.startswith("  ")]
    listed = raddle.succeed("tune", raddle.save(program), "--list", "--arch", arch).splitlines()
    assert {line.strip() for line in listed if line.startswith("  ")} <= {t[0] for t in tried}
    return [name for name, _, outcome in tried if "counts" in outcome]


def threads(raddle, program, *words, arch="sm_90"):
    table = raddle.succeed("compile", raddle.save(program), "--kernels", "--arch", arch, *words)
    return [(row.split()[0], int(row.split()[1])) for row in table.splitlines()[1:]]


@pytest.mark.parametrize("layout", ["mk,nk->mn", "mk,kn->mn"])
@pytest.mark.parametrize(
    ("rows", "elements"),
    [(1, "bf16 bf16 f32"), (13, "f16 i8 f32"), (7, "i8 i8 i32"), (3, "f32 f32 f32")],
)
def test_every_layout_of_few_rows(raddle, layout, rows, elements):
    tried = try_all(raddle, product(rows, 80, 2096, elements, layout), "--tolerance", 1e-4)
    assert sum(name.startswith("few_rows_layout") for name in tried) >= 7


@pytest.mark.parametrize(
    ("arch", "elements", "layout"),
    [
        ("sm_90", "f16 f16 f32", "mk,nk->mn"),
        ("sm_90", "bf16 bf16 f32", "km,kn->mn"),
        ("sm_90", "i8 i8 i32", "mk,nk->mn"),
        ("sm_80", "f16 f16 f32", "mk,kn->mn"),
        ("sm_80", "f32 f32 f32", "mk,kn->mn"),
    ],
)
def test_every_tile_of_a_product(raddle, arch, elements, layout):
    program = product(272, 264, 400, elements, layout)
    assert len(try_all(raddle, program, "--tolerance", 1e-4, arch=arch)) >= 3


@pytest.mark.parametrize(
    ("layout", "kind", "options"),
    [
        ("nhwc", "depthwise", {}),
        ("nchw", "depthwise", {"taps": 5}),
        ("nhwc", "max", {"stride": 2, "element": "f16"}),
    ],
)
def test_every_patch_of_windows(raddle, rng, layout, kind, options):
    program, _, _ = test_windows.make(rng, layout, kind, (1, 8, 17, 20), **options)
    assert sum(name.startswith("windows_patch") for name in try_all(raddle, program)) >= 3


def test_a_candidate_with_other_values_is_never_chosen(raddle):
    report = tune(raddle, product(4, 96, 512, "f32 f32 f32"), "--tolerance", 0)
    lines = [line for line in report.splitlines() if "rejected: result 0 differs" in line]
    assert any("few_rows use=0" in line for line in lines)
    assert '"use": 0' not in (raddle.scratch / "record.json").read_text()


def pin(raddle, **choices):
    """Tunes SMALL, and then puts these choices into its record."""
    tune(raddle, SMALL)
    path = raddle.scratch / "record.json"
    record = json.loads(path.read_text())
    (entry,) = record["fusions"].values()
    entry["choices"] = choices
    path.write_text(json.dumps(record))
    return path


TWO_WARPS = {"columns": 16, "splits": 1, "warps": 2}


def test_compile_and_run_follow_the_record(raddle):
    words = "--tuning", pin(raddle, few_rows_layout=TWO_WARPS)
    assert threads(raddle, SMALL) != [("few_rows", 64)]
    assert threads(raddle, SMALL, *words) == [("few_rows", 64)]
    run = "run", raddle.save(SMALL), "--device", "sim", "--random-inputs", "--verify"
    raddle.succeed(*run, *words, "--stats", "stats.json")
    assert json.loads((raddle.scratch / "stats.json").read_text())["threads"] == 96 // 16 * 64


def test_the_key_is_structure_shapes_and_target(raddle):
    words = "--tuning", pin(raddle, few_rows_layout=TWO_WARPS)
    renamed = "// Moved down.\n\n" + SMALL.replace("%x", "%tokens").replace("@main", "@layer")
    assert threads(raddle, renamed, *words) == [("few_rows", 64)]
    for other in product(5, 96, 512), product(4, 96, 512, "bf16 bf16 f32"):
        assert threads(raddle, other, *words) == threads(raddle, other)
    assert threads(raddle, SMALL, *words, arch="sm_80") == threads(raddle, SMALL, arch="sm_80")


@pytest.mark.parametrize(
    "encode", [bytes, lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")]
)
def test_a_record_of_version_1_is_still_followed(raddle, encode):
    (raddle.scratch / "old.json").write_bytes(encode(FROZEN.read_bytes()))
    assert threads(raddle, SMALL, "--tuning", "old.json") == [("few_rows", 64)]


def test_a_choice_that_is_not_offered_is_a_located_warning(raddle):
    record = pin(raddle, few_rows_layout=TWO_WARPS | {"warps": 999})
    done = raddle.command("compile", raddle.save(SMALL), "--kernels", "--tuning", record)
    assert done.returncode == 0
    assert "program.mlir:3:12: warning: the tuning record asks for" in done.stderr
    assert done.stdout == raddle.succeed("compile", raddle.save(SMALL), "--kernels")


def test_tuning_adds_to_a_record_and_spares_what_a_gpu_measured(raddle):
    record = raddle.scratch / "record.json"
    record.write_text(FROZEN.read_text().replace("simulator", "some GPU"))
    before = json.loads(record.read_text())["fusions"]
    assert "as a GPU measured them: 1" in tune(raddle, SMALL)
    tune(raddle, SMALL, arch="sm_80")
    after = json.loads(record.read_text())["fusions"]
    assert len(after) == 2
    assert after.items() >= before.items()


HEAD = '{"format": "raddle-tuning", "version": 1, "fusions": '


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD + '{"a": {"choi', "is damaged"),
        (HEAD + '{"a": {"choices": {"product": {"m": "64"}}}}}', "expected integer at record"),
        (HEAD + '{"a": {"choices": {"": {}}}}}', "a name is empty"),
        (HEAD + "[" * 100000, "is not a tuning record"),
        (HEAD + '{"\\"' + "]" * 100000 + '": ' + "[" * 100000, "is not a tuning record"),
        (HEAD + '{"a": {"choices": {"product": {"m": 9223372036854775808.0}}}}}', "too large"),
        ('{"format": "raddle-tuning", "version": 2, "other": []}', "has version 2"),
        ('{"format": "raddle-tuning", "fusions": {}}', "missing value at record.version"),
        ('{"launches": 1}', "is not a tuning record"),
        (SMALL, "is not a tuning record"),
        ((HEAD + "{}}").encode("utf-16").decode("latin-1"), "in UTF-8"),
    ],
    ids=range(11),
)
def test_a_bad_record_is_refused_and_kept(raddle, text, message):
    record = raddle.scratch / "record.json"
    record.write_text(text, "latin-1")
    for words in ["compile", "-o", "out.so", "--tuning"], ["tune", "--device", "sim", "-o"]:
        done = raddle.command(*words, "record.json", raddle.save(SMALL))
        assert (done.returncode, done.stdout) == (1, "")
        assert "error: 'record.json' " in done.stderr
        assert message in done.stderr
    assert record.read_text("latin-1") == text
    assert sorted(os.listdir(raddle.scratch)) == ["program.mlir", "record.json"]


def test_nothing_is_tried_if_the_record_cannot_be_written(raddle):
    done = raddle.command("tune", raddle.save(SMALL), "--device", "sim", "-o", "missing/r.json")
    assert (done.returncode, done.stdout) == (1, "")
    assert "cannot write 'missing/r.json'" in done.stderr
    with pytest.raises(RaddleError, match=r"cannot read 'none\.json'"):
        threads(raddle, SMALL, "--tuning", "none.json")


def test_the_simulator_says_that_it_measures_no_speed_and_a_terminal_gets_a_bar(raddle):
    ours, theirs = pty.openpty()
    command = [BUILD / "bin" / "raddle", "tune", raddle.save(SMALL), "--device", "sim", "-o", "r"]
    done = subprocess.run(command, cwd=raddle.scratch, stdout=subprocess.PIPE, stderr=theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert done.returncode == 0
    assert "ranks by counts and measures no speed" in shown
    assert "[......" in shown
    assert "[######" in shown
    assert b" us " not in done.stdout


def test_timing_by_events_with_the_simulator_as_the_driver(raddle, rng):
    """The times mean nothing, but the steps are those on a GPU."""
    (raddle.scratch / "libcuda.so.1").symlink_to(BUILD / "lib" / "libraddle_sim.so")
    program, arguments, want = test_few_rows.make(
        rng, "mk,nk->mn", {"m": 2, "n": 16, "k": 32}, "f16 f16 f32"
    )
    program = program.replace("f32>) ->", "f32> {bufferization.writable = true}) ->", 1)
    words = "tune", raddle.save(program), "--device", "cuda", "-o", "record.json"
    done = raddle.command(*words, LD_LIBRARY_PATH=str(raddle.scratch))
    assert done.returncode == 0, done.stderr
    assert " us against " in done.stdout
    assert "rejected" not in done.stdout
    raddle.succeed("compile", raddle.save(program), "--tuning", "record.json", "-o", "tuned.so")
    assert_close(raddle.run(raddle.scratch / "tuned.so", *arguments).result, want, 0)

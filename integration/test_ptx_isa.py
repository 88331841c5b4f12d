"""The instructions that Raddle emits against the audited list, ptxas and the simulator."""

import ctypes
import importlib
import re
import shutil
import subprocess

import pytest
from harness import BUILD, ROOT, Raddle
from test_device_control import SETTLE
from test_failed_checks import GATHERED_WEIGHTS
from test_products import Einsum
from test_rare_forms import atomic_updates

(PTXAS,) = re.findall(r"RADDLE_PTXAS:FILEPATH=(.*)", (BUILD / "CMakeCache.txt").read_text())
TARGETS = ["sm_80", "sm_90", "sm_90a"]
VERSIONS = ["7.0", "7.1", "7.3", "7.4", "7.5", "7.6", "7.7", "7.8", "8.0", "8.1", "8.3", "8.6"]
#: Each pair of a version and a target that ptxas takes.
HEADERS = [
    (version, target)
    for target, least in zip(TARGETS, ["7.0", "7.8", "8.0"], strict=True)
    for version in VERSIONS
    if version >= least
]

#: What the simulator has and Raddle does not emit, of PTX after 7.0.
OTHER_STATEMENTS = """
    mbarrier.test_wait.parity.shared.b64 %p1, [%r1], 0
    mbarrier.arrive.release.cta.shared.b64 %rd1, [%r1]
    mbarrier.arrive.relaxed.cta.shared.b64 %rd1, [%r1]
    mbarrier.expect_tx.shared.b64 [%r1], 16
    ld.global.L1::evict_last.b32 %r1, [%rd1]
    ld.global.L2::128B.b32 %r1, [%rd1]
    ld.global.L2::cache_hint.b32 %r1, [%rd1], %rd2
    ld.shared::cta.b32 %r1, [%r2]
    ld.param::entry.b32 %r1, [parameter]
    ld.acquire.cluster.global.b32 %r1, [%rd1]
    add.s16x2 %r1, %r2, %r3
    bmsk.wrap.b32 %r1, %r2, %r3
    szext.wrap.s32 %r1, %r2, %r3
    barrier.cta.sync 0
    barrier.cluster.wait.acquire
    mov.u32 %r1, %cluster_ctarank
    red.global.add.noftz.bf16 [%rd1], %rs1
    ex2.approx.ftz.bf16 %rs1, %rs2
    cvt.rn.tf32.f32 %r1, %r2
    cvt.rn.satfinite.f16.f32 %rs1, %r1
    cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%r1], [%rd1], 16, [%r2]
"""


def read_forms():
    text = (ROOT / "integration" / "data" / "ptx-forms.txt").read_text()
    text = text.replace("INT", "[su](16|32|64)").replace("BITS", "b(16|32|64)")
    return [line.split() for line in text.splitlines() if line and not line.startswith("#")]


FORMS = read_forms()


def find_need(opcode):
    return next(((v, target) for v, target, form in FORMS if re.fullmatch(form, opcode)), None)


def has(header, need):
    return header[0] >= need[0] and TARGETS.index(header[1]) >= TARGETS.index(need[1])


def elementwise(element, unary, binary, conversions):
    own = f"tensor<64x{element}>"
    ops = [(f"{op} %x : {own}", own) for op in unary.split()]
    ops += [(f"{op} %x, %y : {own}", own) for op in binary.split()]
    ops += [(f"{op} %x : {own} to tensor<64x{to}>", f"tensor<64x{to}>") for op, to in conversions]
    types = ", ".join(type_ for _, type_ in ops)
    lines = "\n".join(f"%r{i} = {op}" for i, (op, _) in enumerate(ops))
    return f"""func.func @main(%x: {own}, %y: {own}) -> ({types}) {{
      {lines}
      return {", ".join(f"%r{i}" for i in range(len(ops)))} : {types}
    }}"""


def list_programs():
    """Between them they have each schedule that uses instructions of its own."""
    attention = importlib.import_module("cases.attention")
    yield attention.write_program(2, 256, 256, 64, causal=True)
    yield importlib.import_module("cases.memory").softmax_program(131072)
    yield importlib.import_module("cases.products").PRODUCTS["matmul"].program
    yield importlib.import_module("cases.convolutions").CONVOLUTIONS["resnet_1_3x3"].program
    sizes = {"m": 128, "n": 128, "k": 256}
    yield Einsum("mk,nk->mn", sizes, ("i8", "i8", "i32")).program
    yield Einsum("mk,nk->mn", sizes, ("bf16", "bf16", "f32")).program
    yield Einsum("mk,nk->mn", sizes, ("f32", "f32", "f32"), product="{raddle.tf32}").program
    yield from (SETTLE, GATHERED_WEIGHTS, ROOT / "examples" / "mlp.mlir")
    yield from (atomic_updates("addf", "f32"), atomic_updates("maximumf", "f64"))
    for element in "f16", "bf16", "f32", "f64":
        yield elementwise(
            element,
            "arith.negf math.absf math.exp math.log math.sin math.sqrt math.rsqrt math.floor",
            "arith.addf arith.mulf arith.divf arith.maximumf arith.minnumf",
            [("arith.fptosi", "i32"), ("arith.fptoui", "i64")],
        )
    for element in "i16", "i64":
        yield elementwise(
            element,
            "math.absi math.ctlz math.ctpop",
            "arith.addi arith.muli arith.divsi arith.remui arith.maxsi arith.shli arith.shrui",
            [("arith.sitofp", "bf16"), ("arith.uitofp", "f64"), ("arith.trunci", "i8")],
        )


def list_statements(ptx):
    """Each without its guard, and on one line."""
    code = re.sub(r"//.*|^\s*\.(loc|file).*", "", ptx, flags=re.MULTILINE)
    start = r"(?<=[;{}:])\s*(?:@!?%?\w+\s+)?"
    return [" ".join(text.split()) for text in re.findall(start + r"([a-z][^;]*)(?=;)", code)]


@pytest.fixture(scope="module")
def modules(tmp_path_factory):
    raddle = Raddle(tmp_path_factory.mktemp("ptx"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        programs = list(list_programs())
    return [raddle.emit(each, "ptx", arch) for each in programs for arch in ("sm_80", "sm_90")]


def test_each_form_is_audited_and_declared(modules):
    for ptx in modules:
        (header,) = re.findall(r"^\.version (\S+)\n\.target (\w+)", ptx, re.MULTILINE)
        opcodes = {text.split()[0] for text in list_statements(ptx)}
        needs = {opcode: find_need(opcode) for opcode in opcodes}
        assert [opcode for opcode, need in needs.items() if not need] == []
        assert [opcode for opcode, need in needs.items() if not has(header, need)] == []
        # No driver is shut out for nothing.
        least = {"sm_80": "7.0", "sm_90a": "8.0"}[header[1]]
        assert header[0] == max(least, *(version for version, _ in needs.values()))


def test_the_programs_reach_each_line_of_the_list(modules):
    opcodes = {text.split()[0] for ptx in modules for text in list_statements(ptx)}
    assert [form for *_, form in FORMS if not any(re.fullmatch(form, op) for op in opcodes)] == []


def wrap(header, statements):
    """A module with statement i at line i + 3. None of them is reached."""
    kinds = {"p": "pred", "rs": "b16", "r": "b32", "rd": "b64"}
    names = sorted(set(re.findall(r"%(p|rs|r|rd)(\d+)", " ".join(statements))))
    registers = "".join(f".reg .{kinds[kind]} %{kind}{number};" for kind, number in names)
    return (
        f".version {header[0]} .target {header[1]} .address_size 64\n"
        ".extern .shared .align 16 .b8 __raddle_shared[];"
        f".visible .entry k(.param .align 64 .b8 parameter[128]) {{ {registers} ret;\n"
        + "".join(f"{text};\n" for text in statements)
        + "}"
    )


def find_samples(modules):
    """For each opcode, a statement that names nothing but what `wrap` declares."""
    samples = {}
    for text in (text for ptx in modules for text in list_statements(ptx)):
        text = re.sub(r"\bP1\b", "%p1", re.sub(r"\w+_param_\d+", "parameter", text))
        opcode, _, operands = text.partition(" ")
        known = r"%(p|rs|r|rd)\d+|parameter|__raddle_shared|\b\d\w*|\b_\b"
        if not re.search(r"\w", re.sub(known, "", operands)):
            samples.setdefault(opcode, text)
    return list(samples.values())


def find_refused(header, statements, folder):
    (folder / "k.ptx").write_text(wrap(header, statements))
    command = [PTXAS, "--gpu-name", header[1], "k.ptx"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    refused = {statements[int(line) - 3] for line in re.findall(r"line (\d+); error", done.stderr)}
    assert bool(refused) == bool(done.returncode), done.stderr
    # ptxas stops after some dozens of errors.
    rest = [text for text in statements if text not in refused]
    return refused and refused | find_refused(header, rest, folder)


def test_ptxas_and_the_simulator_agree_with_the_list(modules, tmp_path):
    # A copy, so that its faults stay apart from those of the Python package's simulator.
    simulator = ctypes.CDLL(shutil.copy(BUILD / "lib" / "libraddle_sim.so", tmp_path))
    context, module = ctypes.c_void_p(), ctypes.c_void_p()
    assert simulator.cuInit(0) == simulator.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert simulator.cuCtxSetCurrent(context) == 0

    def loads(ptx):
        simulator.raddleSimClearFault()
        failed = simulator.cuModuleLoadData(ctypes.byref(module), ptx.encode())
        return not failed and not simulator.cuModuleUnload(module)

    emitted = find_samples(modules)
    statements = emitted + [line.strip() for line in OTHER_STATEMENTS.strip().splitlines()]
    needs = {text: find_need(text.split()[0]) for text in emitted}
    faults = []
    for header in HEADERS:
        refused = find_refused(header, statements, tmp_path)
        for text in statements:
            assembles = text not in refused
            if loads(wrap(header, [text])) != assembles:
                faults.append(("the simulator", text, header, assembles))
            if text in needs and has(header, needs[text]) != assembles:
                faults.append(("the list", text, header, assembles))
    assert faults == []


def test_setmaxnreg_asks_for_no_more_than_the_block_starts_with(modules, tmp_path):
    """Otherwise it waits for ever. Only ptxas knows with how many registers a thread starts."""
    budgets = set()
    for ptx in (ptx for ptx in modules if "setmaxnreg" in ptx):
        (tmp_path / "k.ptx").write_text(ptx)
        command = [PTXAS, "--verbose", "--gpu-name", "sm_90a", "k.ptx"]
        log = subprocess.check_output(command, cwd=tmp_path, stderr=subprocess.STDOUT, text=True)
        starts = dict(re.findall(r"entry function '(\w+)'.*?Used (\d+) reg", log, re.DOTALL))
        for kernel in ptx.split(".entry ")[1:]:
            if counts := dict(re.findall(r"setmaxnreg\.(inc|dec)\S*\s+(\d+)", kernel)):
                assert ".maxntid 384," in kernel
                start = starts[kernel.partition("(")[0]]
                budgets.add((int(counts["dec"]), int(start), int(counts["inc"])))
    assert len(budgets) >= 2
    for producer, start, consumer in budgets:
        assert producer <= start <= consumer and producer + 2 * consumer <= 3 * start


def test_aligned_inline_ptx_is_convergent(raddle):
    code = raddle.emit(Einsum("mk,nk->mn", {"m": 128, "n": 128, "k": 256}).program, "llvm")
    groups = set(re.findall(r'asm sideeffect "wgmma.*\) (#\d+)', code))
    assert groups and all(f"attributes {group} = {{ convergent" in code for group in groups)

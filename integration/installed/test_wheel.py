"""The wheel, in a new environment outside the checkout. `./dev test-installed` runs these."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import BUILD, ROOT

TAG = f"cp{sys.version_info.major}{sys.version_info.minor}"
(WHEEL,) = BUILD.glob(f"dist/raddle-*-{TAG}-*.whl" if TAG == "cp311" else "dist/raddle-*-abi3-*")

#: Ops whose bytecode changed after MLIR 22, or that export in their own way.
SMALL_MODELS = """
import io, sys, torch, raddle
from torch_mlir import fx

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(24, 24), torch.nn.LayerNorm(24)
        self.register_buffer("mask", torch.rand(11, 11) > 0.5)

    def forward(self, x):
        y = torch.nn.functional.gelu(self.linear(self.norm(x)))
        scores = (y @ x.transpose(1, 2)).masked_fill(self.mask, -4.0).softmax(-1)
        return (scores @ y + x)[:, ::2].mean(1) + (x > 0).float().mean(1) + (x > 1).sum(1)

torch.manual_seed(0)
model, x = Block().eval(), torch.randn(3, 11, 24)
for dialect in ["linalg-on-tensors", "tosa"]:
    module, bytecode = fx.export_and_import(model, x, output_type=dialect), io.BytesIO()
    module.operation.write_bytecode(bytecode)
    for source in [str(module), bytecode.getvalue()]:
        got = raddle.compile(source)(x, device="sim")
        torch.testing.assert_close(got, model(x), rtol=1e-4, atol=1e-4)
"""

#: torch-mlir widens the operands of both, and compares the scores with -inf in f64.
HALF_PRECISION = """
import torch, raddle
from torch_mlir import fx

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(32, 32)

    def forward(self, q, k, v):
        context = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.linear(context)

torch.manual_seed(0)
model, inputs = Block().half(), torch.randn(3, 1, 2, 40, 32).half()
for dialect in ["linalg-on-tensors", "tosa"]:
    program = raddle.compile(str(fx.export_and_import(model, *inputs, output_type=dialect)))
    torch.testing.assert_close(program(*inputs, device="sim"), model(*inputs), rtol=0, atol=5e-3)
    assert program.run(*inputs, device="sim")[1].launches == 2
    assert program.explain().count("tensor cores") == 2
"""

#: Writes a module as torch-mlir's MLIR encodes it.
TO_BYTECODE = """
import sys
from torch_mlir import ir
with open("later.mlirbc", "wb") as file:
    ir.Module.parse(sys.argv[1], ir.Context()).operation.write_bytecode(file)
"""

#: Each of the three compiles with an LLVM of its own, before and after the others have.
SEVERAL_LLVMS = """
import raddle
raddle.compile("saxpy.mlir", cache=False)

import torch, torch_mlir.fx, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 32), 1.0)

source = triton.compiler.ASTSource(fill, {"x": "*fp32"})
assert ".entry fill" in triton.compile(source, target=GPUTarget("cuda", 80, 32)).asm["ptx"]
x = torch.randn(5, 7).bfloat16().T
module = torch_mlir.fx.export_and_import(torch.nn.ReLU(), x, output_type="linalg-on-tensors")
torch.testing.assert_close(raddle.compile(str(module))(x, device="sim"), x.relu())
"""


@dataclass
class Installation:
    folder: Path

    @property
    def packages(self):
        return next(self.folder.glob("venv/lib/python*/site-packages"))

    def run(self, *words, **environment):
        """With no compiler, or any other program, on the path."""
        done = subprocess.run(
            words,
            cwd=self.folder / "examples",
            env={"PATH": "", "HOME": str(self.folder), **environment},
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def python(self, *words):
        return self.run(self.folder / "venv" / "bin" / "python", *words)

    def python_with_torch(self, *words):
        python = BUILD / "torch-venv" / "bin" / "python"
        return self.run(python, *words, PYTHONPATH=self.packages, PATH=os.environ["PATH"])


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user's folder")
    shutil.copytree(ROOT / "examples", folder / "examples")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv" / "bin" / "python"]
    constraints = ["-c", ROOT / "requirements-dev.txt"]
    subprocess.run([*pip, "install", "-q", "--no-compile", *constraints, WHEEL], check=True)
    return Installation(folder)


def test_it_is_small_and_stands_alone(installation):
    assert WHEEL.stat().st_size < 40 << 20
    package = installation.packages / "raddle"
    assert (package / "py.typed").exists() and (package / "_native.pyi").exists()
    for binary in [package / "bin" / "raddle", *package.glob("_native*.so")]:
        needed = subprocess.check_output(["ldd", binary], text=True)
        assert f"{package}/" in needed
        assert not any(name in needed for name in ["LLVM", "MLIR", "not found", str(BUILD)])


def test_it_carries_the_licence(installation):
    (info,) = installation.packages.glob("raddle-*.dist-info")
    assert "License-Expression: Apache-2.0 WITH LLVM-exception" in (info / "METADATA").read_text()
    assert (info / "licenses" / "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_mlp_from_python(installation):
    assert "agrees with NumPy's" in installation.python("mlp.py", "--device", "sim")
    assert len(list(installation.folder.glob(".cache/raddle/*.so"))) >= 1


def test_mlp_from_the_command(installation):
    command = installation.folder / "venv" / "bin" / "raddle"
    output = installation.run(command, "run", "mlp.mlir", "--random-inputs", "--verify")
    assert "agrees with the reference" in output


def test_the_tools_are_those_of_nvidias_wheels(installation):
    """Without execute permission, the wheel's ptxas must be the one that fails."""
    ptxas = installation.packages / "nvidia" / "cu13" / "bin" / "ptxas"
    command = installation.folder / "venv" / "bin" / "raddle"
    ptxas.chmod(0o644)
    try:
        with pytest.raises(AssertionError, match="nvidia/cu13/bin/ptxas"):
            installation.python("-c", "import raddle; raddle.compile('saxpy.mlir', cache=False)")
        with pytest.raises(AssertionError, match="nvidia/cu13/bin/ptxas"):
            installation.run(command, "compile", "saxpy.mlir", "--kernels")
    finally:
        ptxas.chmod(0o755)


def test_torch_tensors(installation):
    assert "agree with PyTorch's" in installation.python_with_torch("torch_tensors.py")


def test_one_process_with_triton_and_torch_mlir(installation, tmp_path):
    (tmp_path / "llvms.py").write_text(SEVERAL_LLVMS)
    installation.python_with_torch(tmp_path / "llvms.py")


def test_torch_mlirs_linalg_and_tosa_as_text_and_bytecode(installation):
    installation.python_with_torch("-c", SMALL_MODELS)


def test_torch_mlirs_half_precision_reaches_the_tensor_cores(installation):
    installation.python_with_torch("-c", HALF_PRECISION)


def test_every_form_of_affine_map_in_later_bytecode(installation):
    maps = [
        "() -> ()",
        "(d0, d1) -> (d0, d1)",
        "(d0, d1, d2) -> (d2, d0, d1)",
        "(d0, d1, d2) -> (d2, d1)",
        "(d0, d1)[s0] -> (d0 * -3 + s0, d1 mod 5, d1 floordiv 2, d0 ceildiv 7, 0)",
    ]
    listed = ", ".join(f"affine_map<{text}>" for text in maps)
    program = f"module attributes {{my.maps = [{listed}]}} {{ func.func @main() {{ return }} }}"
    installation.python_with_torch("-c", TO_BYTECODE, program)
    command = installation.folder / "venv" / "bin" / "raddle"
    output = installation.run(command, "compile", "later.mlirbc", "--emit", "input")
    assert [line.partition(" = ")[2] for line in output.splitlines()[: len(maps)]] == [
        f"affine_map<{text}>" for text in maps
    ]


def test_resnet18(installation):
    words = ["resnet_from_torch_mlir.py", "--device", "sim"]
    assert "1000 scores agree with PyTorch's" in installation.python_with_torch(*words)

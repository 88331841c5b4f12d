"""`cmake --install`, and the examples on top of it. `./dev test-installed` runs these."""

import shutil
import subprocess

import pytest
from harness import BUILD, ROOT

BRANCH = """
func.func @main(%c: i1, %x: f32) -> f32 {
  cf.cond_br %c, ^negate, ^done(%x : f32)
^negate:
  %y = arith.negf %x : f32
  cf.br ^done(%y : f32)
^done(%r: f32):
  return %r : f32
}"""


def run(*words, status=0, **options):
    done = subprocess.run(words, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def get_setting(name):
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.partition("=")[2] for line in lines if line.startswith(f"{name}:"))


def install(folder, *words):
    """Moves the tree afterwards, since packages do."""
    run("cmake", "--install", BUILD, "--prefix", folder / "staged", *words)
    return (folder / "staged").rename(folder / "prefix")


def build(source, prefix):
    compilers = [f"-D{n}={get_setting(n)}" for n in ["CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER"]]
    run("cmake", "-S", source, "-B", source / "out", f"-DCMAKE_PREFIX_PATH={prefix}", *compilers)
    run("cmake", "--build", source / "out")
    return source / "out"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="module")
def examples(prefix):
    return build(shutil.copytree(ROOT / "examples", prefix.parent / "examples"), prefix)


def test_c(prefix, examples):
    simulator = prefix / "lib" / "libraddle_sim.so"
    assert run(examples / "call_from_c", examples / "saxpy.so", simulator) == "12 24 36 48\n"


def test_external_function(prefix, examples):
    simulator = prefix / "lib" / "libraddle_sim.so"
    assert run(examples / "external_sort", examples / "median.so", simulator) == "4\n"


def test_cpp(prefix, examples, tmp_path):
    compiler, simulator = examples / "compile_from_cpp", prefix / "lib" / "libraddle_sim.so"
    assert str(BUILD) not in run("ldd", compiler)
    # The artifact's path is an LLVM option, which must outlast the compilation.
    output = run(compiler, examples.parent / "saxpy.mlir", tmp_path / "a.so")
    assert "registers on sm_80" in output and "registers on sm_90" in output
    assert run(examples / "call_from_c", tmp_path / "a.so", simulator) == "12 24 36 48\n"

    (tmp_path / "branch.mlir").write_text(BRANCH)
    assert "cf.cond_br" not in run(compiler, tmp_path / "branch.mlir", tmp_path / "b.so")
    (tmp_path / "bad.mlir").write_text("func.func @main(%x: memref<4xf32>) { return }")
    output = run(compiler, tmp_path / "bad.mlir", tmp_path / "c.so", status=1)
    assert "my framework: " in output and 'bad.mlir":1:' in output and "cannot take" in output


def test_command(prefix):
    words = ["run", ROOT / "examples" / "saxpy.mlir", "--random-inputs", "--verify"]
    assert "agrees with the reference" in run(prefix / "bin" / "raddle", *words)


def test_plugin_runs_every_stage_in_stock_mlir_opt(prefix):
    plugin = prefix / "lib" / "libRaddlePlugin.so"
    stages = ["input", "structurize", "check", "fuse", "bufferize", "schedule", "map", "target"]
    output = run(
        f"{get_setting('MLIR_DIR')}/../../../bin/mlir-opt",
        f"--load-dialect-plugin={plugin}",
        f"--load-pass-plugin={plugin}",
        f"--pass-pipeline=builtin.module({','.join(f'raddle-{stage}' for stage in stages)})",
        ROOT / "examples" / "mlp.mlir",
    )
    assert "nvvm.kernel" in output and "linalg." not in output


def test_runtime_alone(tmp_path):
    prefix = install(tmp_path, "--component", "Runtime")
    runtime = prefix / "lib" / "libRaddleRuntime.so"
    assert runtime.stat().st_size < 1 << 20 and "LLVM" not in run("ldd", runtime)
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.25)
        project(Service C)
        find_package(Raddle REQUIRED COMPONENTS Runtime)
        add_executable(service {ROOT}/examples/call_from_c.c)
        target_link_libraries(service Raddle::Runtime)
        """
    )
    assert "usage" in run(build(tmp_path, prefix) / "service", status=2)

"""Writes the generated parts of docs/passes.md and docs/dialect.md, for `./dev docs`.

The descriptions come from TableGen, the order of passes from raddle-opt, and the examples from the
RUN lines of the lit tests.
"""

import argparse
import difflib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MARK = "<!-- ./dev docs writes the rest of this page. -->\n"
STAGES = ["Input", "Structurize", "Check", "Fuse", "Bufferize", "Schedule", "Map", "Target"]
#: raddle-opt shows a pipeline only if it is given something to run it on.
PROGRAM = "func.func @main() { return }"


def run(*words: str | Path) -> str:
    done = subprocess.run(words, input=PROGRAM, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"error: {words[0]} failed\n{done.stderr}")
    return done.stdout + done.stderr


def describe(build: Path, action: str, source: Path) -> dict[str, str]:
    """Returns mlir-tblgen's section on each pass or op of `source`, without its heading."""
    cache = (build / "CMakeCache.txt").read_text()
    (package,) = re.findall(r"^MLIR_DIR:\w+=(.*)", cache, re.M)
    llvm = Path(package).parents[2]
    text = run(llvm / "bin" / "mlir-tblgen", action, "-I", llvm / "include", source)
    _, *parts = re.split(r"^### `-?(\S+)`.*\n", text, flags=re.M)
    return dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def list_passes(build: Path, stage: str) -> list[str]:
    dump = run(build / "bin" / "raddle-opt", f"--raddle-{stage.lower()}", "--dump-pass-pipeline")
    return re.findall(r"raddle-[\w-]+", dump)


def find_examples(name: str, folder: str, stages: list[str]) -> list[Path]:
    """The test that is named after the pass, else the nearest that run it or one of its stages."""
    anywhere = sorted(ROOT.glob("test/*/*.mlir"))
    beside = [test for test in anywhere if test.parent.name == folder]

    def running(tests: list[Path], *flags: str) -> list[Path]:
        line = re.compile(rf"RUN:.*({'|'.join(flags)})(?![\w-])")
        return [test for test in tests if line.search(test.read_text())]

    # raddle-emit runs Target.
    pipelines = ["raddle-emit" if s == "Target" else f"--raddle-{s.lower()}" for s in stages]
    found = (
        [test for test in beside if f"raddle-{test.stem}" == name]
        or running(beside, f"--{name}", *pipelines)
        or running(anywhere, f"--{name}")
    )
    return found or sys.exit(f"error: no lit test runs {name}")


def write_passes(build: Path) -> list[str]:
    order = {stage: list_passes(build, stage) for stage in STAGES}
    table = ["| pipeline | its passes, in order |", "| --- | --- |"]
    for stage, names in order.items():
        links = ", ".join(f"[{name.removeprefix('raddle-')}](#{name})" for name in names)
        table.append(f"| `--raddle-{stage.lower()}` | {links} |")

    paragraphs = ["\n".join(table)]
    shared = {path.parent.name for path in ROOT.glob("pipeline/*/Passes.td")} - {*STAGES}
    for folder in [*STAGES, *sorted(shared)]:
        paragraphs.append(f"## {folder}")
        sections = describe(build, "-gen-pass-doc", ROOT / "pipeline" / folder / "Passes.td")
        for name, text in sections.items():
            tests = find_examples(name, folder, [s for s in STAGES if name in order[s]])
            links = ", ".join(f"[{test.name}](../{test.relative_to(ROOT)})" for test in tests)
            paragraphs += [f"### `{name}`", text, f"Examples: {links}"]
    return paragraphs


def write_ops(build: Path) -> list[str]:
    sections = describe(build, "-gen-op-doc", ROOT / "dialects" / "Raddle.td")
    return ["## Ops", *(f"### `{name}`\n\n{text}" for name, text in sections.items())]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="holds raddle-opt")
    parser.add_argument("--check", action="store_true", help="only show what is stale")
    options = parser.parse_args()

    is_stale = False
    for name, write in [("passes.md", write_passes), ("dialect.md", write_ops)]:
        page = ROOT / "docs" / name
        old = page.read_text()
        new = "\n\n".join([old[: old.index(MARK)] + MARK.rstrip(), *write(options.build)]) + "\n"
        if not options.check:
            page.write_text(new)
        elif new != old:
            is_stale = True
            print(f"docs/{name} is stale; run ./dev docs")
            sys.stdout.writelines(difflib.unified_diff(old.splitlines(True), new.splitlines(True)))
    return int(is_stale)


if __name__ == "__main__":
    sys.exit(main())

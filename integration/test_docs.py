"""The docs' examples run, their links lead somewhere, and their references are complete.

A page's blocks run in order, in a folder with `examples/` and with P.mlir and model.mlir, which
stand for the reader's program.

  console          Each `$ ` line runs, and what follows it must be in its output. `...` stands for
                   any text, or alone for any lines. Spaces and the numbers of values may differ.
  sh, or indented  Commands of `raddle`, `raddle-opt` and `mlir-opt-22` must succeed. A synopsis,
                   which has PROGRAM or a `[`, is passed over.
  mlir             A block that begins `// NAME.mlir` is saved for later commands. Any other with
                   `func.func @main` must agree with the reference.
  python           A block that begins with `import` must succeed.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest
from harness import BUILD, ROOT

import raddle as package

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = r"^(?P<margin> *)```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^(?P=margin)```$"
INDENTED = r"(?<=\n\n)(?P<indented>(?: {4}.*\n)+)"
BLOCK = re.compile(f"{FENCED}|{INDENTED}", re.M)
VERIFY = "raddle run block.mlir --random-inputs --verify"


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.stem)


def read(name):
    return (ROOT / name).read_text()


def list_steps(page):
    """Yields the files to write, the command to run, and the output that the page quotes."""
    for block in BLOCK.finditer(page.read_text()):
        language = "sh" if block["indented"] else block["language"]
        text = textwrap.dedent(block["indented"] or block["fenced"])
        if language == "console":
            for step in re.split(r"^\$ ", text, flags=re.M)[1:]:
                yield {}, *step.split("\n", 1)
        elif language == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                if re.match(r"(raddle|raddle-opt|mlir-opt-22) (?!.*(PROGRAM|\[))", line):
                    yield {}, line, ""
        elif language == "mlir" and (name := re.match(r"// (\w+\.mlir)", text)):
            yield {name[1]: text}, "true", ""
        elif language == "mlir" and "func.func @main" in text:
            yield {"block.mlir": text}, VERIFY, "...\nresult 0 agrees with the reference ..."
        elif language == "python" and text.startswith("import "):
            yield {"block.py": text}, f"'{sys.executable}' block.py", ""


def normalize(text):
    text = re.sub(r"(%[a-z]+?|%)_?\d+\b|(%(?:cst|alloc))\b", blank_number, text)
    return "".join(" ".join(line.split()) + "\n" for line in text.splitlines())


def blank_number(name):
    """%12, %arg1, %cst_2 and %rd3 are numbered by the printer, but %c128 names its value."""
    return name[0] if name[1] == "%c" else name[1] or name[2]


def find_missing(excerpt, output):
    """Returns the first run of lines in `excerpt` that does not come next in `output`."""
    output, position = normalize(output), 0
    for lines in re.split(r"^\.\.\.\n", normalize(excerpt), flags=re.M):
        pattern = re.compile("^" + ".*".join(map(re.escape, lines.split("..."))), re.M)
        if not (match := pattern.search(output, position)):
            return lines
        position = match.end()
    return None


@pytest.mark.parametrize(
    ("excerpt", "is_found"),
    [
        ("%7 = add  %c1\n...\nend ...", True),
        ("%0 = add %c2", False),
        ("%0 = add", False),
        ("%0 = add %c1\nend of it", False),
        ("end ...\n...\nmiddle", False),
    ],
)
def test_an_excerpt_must_be_true(excerpt, is_found):
    assert (find_missing(excerpt, "%0 = add %c1\nmiddle\nend of it\n") is None) == is_found


@each_page([page for page in PAGES if any(list_steps(page))])
def test_examples(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for name in ["P.mlir", "model.mlir"]:
        shutil.copy(ROOT / "examples" / "saxpy.mlir", tmp_path / name)
    environment = os.environ | {
        "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(BUILD / "python"),
        # The pages quote a machine with no GPU.
        "CUDA_VISIBLE_DEVICES": "",
    }
    for files, command, excerpt in list_steps(page):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        assert done.returncode == ("error:" in excerpt), f"{command}\n{done.stdout}"
        missing = find_missing(excerpt, done.stdout)
        assert missing is None, f"{command} does not print\n{missing}\nbut\n{done.stdout}"


def get_prose(page):
    return BLOCK.sub("", page.read_text())


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", get_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_links(page):
    prose = re.sub(r"`[^`]*`", "", get_prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        yield (page.parent / path).resolve() if path else page, anchor


@each_page(PAGES)
def test_what_it_names_exists(page):
    missing = [
        f"{target}#{anchor}"
        for target, anchor in list_links(page)
        if not target.exists() or (anchor and anchor not in list_anchors(target))
    ]
    folders = "benchmarks|dialects|examples|integration|pipeline|python|reference|runtime|simulator"
    text = page.read_text()
    paths = re.findall(rf"[` ]((?:{folders}|test|tools)/[\w./*-]*[\w/])", text)
    missing += [path for path in paths if not any(ROOT.glob(path))]
    commands = re.findall(r"^([a-z][\w-]*)\)", read("dev"), re.M)
    missing += [word for word in re.findall(r"\./dev ([a-z][\w-]*)", text) if word not in commands]
    assert missing == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {target for target, _ in list_links(PAGES[0])}


def test_the_generated_pages_are_fresh():
    command = [sys.executable, ROOT / "tools" / "docs" / "generate.py", "--check", "--build", BUILD]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_described(names, *pages):
    """Each of `names` stands in backquotes on one of the pages."""
    code = " ".join(re.findall(r"`([^`]*)`", "".join(get_prose(ROOT / "docs" / p) for p in pages)))
    assert names
    assert [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", code)] == []


def test_the_architecture_has_every_folder():
    sources = [*ROOT.glob("*/CMakeLists.txt"), *ROOT.glob("pipeline/*/**/*.cpp")]
    assert_described({source.parent.name for source in sources} - {"build"}, "architecture.md")


def test_every_flag_is_described(raddle):
    subcommands = re.findall(r"^  (\w+) +- ", raddle.succeed("--help"), re.M)
    assert_described(subcommands, "command.md")
    for subcommand in subcommands:
        options = raddle.succeed(subcommand, "--help").partition("Generic Options")[0]
        assert_described(re.findall(r"^ +=?(-*\w[\w-]*)\S* +- ", options, re.M), "command.md")


def test_every_function_of_the_c_api_is_described():
    header = read("runtime/raddle.h")
    assert_described(re.findall(r"\b(raddle[A-Z]\w+)\(", header), "runtime.md")
    assert_described(re.findall(r"(RADDLE_ERROR_\w+) =", header), "runtime.md")


def test_every_function_of_the_cpp_api_is_described():
    headers = "".join(read(f"pipeline/{h}.h") for h in ["Compiler", "Pipeline", "Target/Artifact"])
    assert_described(re.findall(r"^\w\S* (\w+)\(", headers, re.M), "cpp.md")


def test_every_name_of_the_python_package_is_described():
    classes = [package.Array, package.Device, package.LoadedProgram, package.Program]
    methods = [name for kind in classes for name in vars(kind) if not name.startswith("_")]
    assert_described(package.__all__ + methods, "python.md")

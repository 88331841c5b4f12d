"""Loops whose trips are short, and whose end only the device knows.

Each is written once more for NumPy, PyTorch and JAX, as a first state, a test and a step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from case import Array, Case, Loop, Result, benchmark, normal, wide

State = tuple[Any, ...]


class Text:
    """Writes a function. The axes of a tensor are letters, whose extents are given."""

    def __init__(self, **extents: int) -> None:
        self.extents, self.lines = extents, list[str]()
        self.values: dict[str, tuple[str, str]] = {}
        self.head: list[str] = []
        self.add("%zero = arith.constant 0.0 : f32", "%one = arith.constant 1.0 : f32")
        self.add("%lowest = arith.constant 0xFF800000 : f32", "%first = arith.constant 0 : i32")
        self.add("%c0 = arith.constant 0 : index", "%c1 = arith.constant 1 : index")

    def add(self, *lines: str) -> None:
        self.lines += lines

    def declare(self, name: str, axes: str, element: str = "f32") -> str:
        self.values[name] = axes, element
        return self.type(name)

    def type(self, name: str) -> str:
        axes, element = self.values[name]
        return f"tensor<{''.join(f'{self.extents[axis]}x' for axis in axes)}{element}>"

    def take(self, element: str = "f32", **arguments: str) -> None:
        self.head += [f"%{n}: {self.declare(n, axes, element)}" for n, axes in arguments.items()]

    def compute(self, result: str, inputs: str, body: str, start: str = "%zero") -> None:
        """`result` is "name:axes" or "name:axes:type", and so may be an input, to rename its axes.

        In `body`, whose ops are separated by semicolons, %_NAME is an element of an input and %_
        one of the result so far. The last op gives the next. Other axes are reduced.
        """
        name, axes, element = (*result.split(":"), "f32")[:3]
        kind = self.declare(name, axes, element)
        operands = [(i.split(":") + [self.values[i.split(":")[0]][0]])[:2] for i in inputs.split()]
        loops = list(dict.fromkeys(axes + "".join(axes for _, axes in operands)))
        maps = [axes for _, axes in operands] + [axes]
        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(axes)})>" for axes in maps]
        kinds = ['"parallel"' if loop in axes else '"reduction"' for loop in loops]
        names = [operand for operand, _ in operands]
        elements = [f"%_{n}: {self.values[n][1]}" for n in names] + [f"%_: {element}"]
        *steps, last = body.split(";")
        ins = f"ins({', '.join('%' + n for n in names)} : {', '.join(map(self.type, names))})"
        self.add(
            f"%{name}_start = tensor.splat {start} : {kind}",
            f"%{name} = linalg.generic {{indexing_maps = [{', '.join(maps)}],",
            f"  iterator_types = [{', '.join(kinds)}]}} {ins * bool(names)}",
            f"  outs(%{name}_start : {kind}) {{\n^bb0({', '.join(elements)}):",
            *steps,
            f"%next = {last}\nlinalg.yield %next : {element}\n}} -> {kind}",
        )

    def dot(self, result: str, inputs: str) -> None:
        lhs, rhs = (operand.split(":")[0] for operand in inputs.split())
        self.compute(
            result, inputs, f"%m = arith.mulf %_{lhs}, %_{rhs} : f32; arith.addf %_, %m : f32"
        )

    def find_best(self, name: str, axes: str, scores: str) -> None:
        """The last place along the reduced axis at which `scores` is greatest."""
        self.compute(
            f"{name}_top:{axes}", scores, f"arith.maximumf %_, %_{scores} : f32", "%lowest"
        )
        body = f"""%i = linalg.index {len(axes)} : index; %at = arith.index_cast %i : index to i32;
            %is = arith.cmpf oeq, %_{scores}, %_{name}_top : f32;
            %pos = arith.select %is, %at, %first : i32;
            arith.maxsi %_, %pos : i32"""
        self.compute(f"{name}:{axes}:i32", f"{scores} {name}_top", body, "%first")

    def extract(self, name: str) -> None:
        self.add(f"%{name}_value = tensor.extract %{name}[] : {self.type(name)}")

    def open_while(self, scalars: str, test: str, **tensors: str) -> None:
        """`tensors` maps each carried name to its first value; `scalars` lists name=first:type."""
        parts = [scalar.replace("=", ":").split(":") for scalar in scalars.split()]
        for name, first in tensors.items():
            self.values[name] = self.values[first]
            parts.append([name, first, self.type(first)])
        self.carried = ", ".join(kind for *_, kind in parts)
        names = ", ".join(f"%{name}" for name, *_ in parts)
        starts = ", ".join(f"%{name} = %{first}" for name, first, _ in parts)
        self.add(
            f"{names.replace('%', '%final_')} = scf.while ({starts})",
            f"  : ({self.carried}) -> ({self.carried}) {{",
            *test.split(";"),
            f"scf.condition(%go) {names} : {self.carried}\n}} do {{",
            f"^bb0({', '.join(f'%{name}: {kind}' for name, _, kind in parts)}):",
        )

    def finish(self, yielded: str, result: str) -> str:
        self.add(f"scf.yield {', '.join('%' + n for n in yielded.split())} : {self.carried}\n}}")
        self.add(f"return %final_{result} : {self.type(result)}")
        head = f"func.func @main({', '.join(self.head)}) -> {self.type(result)} {{"
        return "\n".join([head, *self.lines, "}"])


def make_case(
    text: str,
    arguments: Sequence[Array],
    tolerance: float,
    start: Callable[..., State],
    goes_on: Callable[..., Any],
    step: Callable[..., State],
) -> Case:
    """The result is the first part of the last state."""
    exact = [wide(a) if a.dtype.kind == "f" else a for a in arguments]
    state, trips = start(np, *exact), 0
    while goes_on(state):
        state, trips = step(np, state, *exact), trips + 1
    dtype = np.float32 if state[0].dtype.kind == "f" else np.int32
    result = Result(state[0].shape, dtype, lambda rows: state[0][rows])
    loop = Loop(trips, start, goes_on, step)
    return Case(text, arguments, [result], tolerance, loop.run, loop=loop)


def pad(xp: Any, u: Any) -> Any:
    return xp.nn.functional.pad(u, (1, 1, 1, 1)) if xp.__name__ == "torch" else xp.pad(u, 1)


@benchmark
def jacobi(full: bool) -> Case:
    """Sweeps of u = b + 0.22 (the sum of the four neighbours), until no element moves by 0.001."""
    n = 512 if full else 64
    t = Text(i=n, j=n, p=n + 2)
    t.take(b="ij")
    t.add("%tolerance = arith.constant 1.0e-3 : f32", "%pull = arith.constant 0.22 : f32")
    t.open_while("change=one:f32", "%go = arith.cmpf ogt, %change, %tolerance : f32", u="b")
    grid, padded = t.type("u"), t.declare("padded", "pp")
    t.add("%padded = tensor.pad %u low[1, 1] high[1, 1] {\n^bb0(%i: index, %j: index):")
    t.add(f"tensor.yield %zero : f32\n}} : {grid} to {padded}")
    for name, corner in {"n": "0, 1", "s": "2, 1", "w": "1, 0", "e": "1, 2"}.items():
        window = f"[{corner}] [{n}, {n}] [1, 1] : {padded} to {t.declare(name, 'ij')}"
        t.add(f"%{name} = tensor.extract_slice %padded{window}")
    body = """%v = arith.addf %_n, %_s : f32; %h = arith.addf %_w, %_e : f32;
        %a = arith.addf %v, %h : f32; %m = arith.mulf %a, %pull : f32; arith.addf %_b, %m : f32"""
    t.compute("new:ij", "b n s w e", body)
    body = "%d = arith.subf %_new, %_u : f32; %a = math.absf %d : f32; arith.maximumf %_, %a : f32"
    t.compute("moved:", "new u", body)
    t.extract("moved")

    def step(xp: Any, state: State, b: Any) -> State:
        p = pad(xp, state[0])
        new = b + 0.22 * (p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:])
        return new, abs(new - state[0]).max()

    text = t.finish("moved_value new", "u")
    return make_case(
        text, [normal(n, n)], 2e-3, lambda xp, b: (b, abs(b).max()), lambda s: s[1] > 1e-3, step
    )


@benchmark
def conjugate_gradients(full: bool) -> Case:
    """Solves a dense, positive definite system until the residual's square is below 10^-6."""
    n = 1024 if full else 128
    t = Text(i=n, j=n)
    t.take(a="ij", b="i")
    t.add("%tolerance = arith.constant 1.0e-6 : f32")
    t.compute("origin:i", "", "arith.addf %zero, %zero : f32")
    t.compute("size:", "b", "%m = arith.mulf %_b, %_b : f32; arith.addf %_, %m : f32")
    t.extract("size")
    test = "%go = arith.cmpf ogt, %rr, %tolerance : f32"
    t.open_while("rr=size_value:f32", test, x="origin", r="b", p="b")
    t.dot("q:i", "a p:j")
    t.dot("pq:", "p q")
    t.extract("pq")
    t.add("%alpha = arith.divf %rr, %pq_value : f32")
    t.compute("x1:i", "x p", "%m = arith.mulf %alpha, %_p : f32; arith.addf %_x, %m : f32")
    t.compute("r1:i", "r q", "%m = arith.mulf %alpha, %_q : f32; arith.subf %_r, %m : f32")
    t.compute("rr1:", "r1", "%m = arith.mulf %_r1, %_r1 : f32; arith.addf %_, %m : f32")
    t.extract("rr1")
    t.add("%beta = arith.divf %rr1_value, %rr : f32")
    t.compute("p1:i", "r1 p", "%m = arith.mulf %beta, %_p : f32; arith.addf %_r1, %m : f32")

    def step(xp: Any, state: State, a: Any, b: Any) -> State:
        x, r, p, rr = state
        q = a @ p
        alpha = rr / (p @ q)
        r = r - alpha * q
        return x + alpha * p, r, r + (r @ r) / rr * p, r @ r

    root = normal(n, n, scale=n**-0.5)
    arguments = [root @ root.T + np.float32(0.05) * np.eye(n, dtype=np.float32), normal(n)]
    text = t.finish("rr1_value x1 r1 p1", "x")
    return make_case(
        text, arguments, 5e-3, lambda xp, a, b: (0 * b, b, b, b @ b), lambda s: s[3] > 1e-6, step
    )


@benchmark
def k_means(full: bool) -> Case:
    """Lloyd's method, until no centre moves. The points are the same on every run."""
    points, centres, depth = (8192, 8, 16) if full else (512, 4, 16)
    t = Text(i=points, k=centres, d=depth)
    t.take(x="id", guess="kd")
    t.add("%tolerance = arith.constant 1.0e-5 : f32")
    t.open_while("change=one:f32", "%go = arith.cmpf ogt, %change, %tolerance : f32", c="guess")
    body = "%e = arith.subf %_x, %_c : f32; %m = arith.mulf %e, %e : f32; arith.subf %_, %m : f32"
    t.compute("near:ik", "x c", body)
    t.find_best("label", "i", "near")
    belongs = """%k = linalg.index 0 : index; %n = arith.index_cast %k : index to i32;
        %is = arith.cmpi eq, %n, %_label : i32;"""
    add = "%t = arith.select %is, {}, %zero : f32; arith.addf %_, %t : f32".format
    t.compute("sum:kd", "label x", belongs + add("%_x"))
    t.compute("count:k", "label", belongs + add("%one"))
    body = "%n = arith.maximumf %_count, %one : f32; arith.divf %_sum, %n : f32"
    t.compute("new:kd", "sum count", body)
    body = "%e = arith.subf %_new, %_c : f32; %a = math.absf %e : f32; arith.maximumf %_, %a : f32"
    t.compute("moved:", "new c", body)
    t.extract("moved")

    def step(xp: Any, state: State, x: Any, guess: Any) -> State:
        label = ((x[:, None] - state[0]) ** 2).sum(-1).argmin(1)
        member = xp.where(label == xp.arange(centres)[:, None], 1.0, 0.0)
        new = member @ x / member.sum(1).clip(1)[:, None]
        return new, abs(new - state[0]).max()

    rng = np.random.default_rng(0)
    homes = rng.standard_normal((centres, depth))[rng.integers(centres, size=points)]
    x = (0.8 * homes + rng.standard_normal((points, depth))).astype(np.float32)
    text, arguments = t.finish("moved_value new", "c"), [x, x[:centres].copy()]
    return make_case(
        text, arguments, 2e-2, lambda xp, x, c: (c, abs(c).max()), lambda s: s[1] > 1e-5, step
    )


@benchmark
def greedy_decoding(full: bool) -> Case:
    """A recurrent layer picks each next token, until token 0 or a limit. The weights are fixed."""
    width, words, limit = (256, 2048, 128) if full else (64, 256, 16)
    t = Text(i=width, j=width, v=words, t=limit)
    t.take(embedding="vi", w="ij", head="vi")
    t.add(f"%limit = arith.constant {limit} : index", "%begin = arith.constant 1 : i32")
    t.compute("calm:i", "", "arith.addf %zero, %zero : f32")
    t.compute("blank:t:i32", "", "arith.addi %first, %first : i32", "%first")
    test = """%room = arith.cmpi slt, %n, %limit : index;
        %more = arith.cmpi ne, %token, %first : i32;
        %go = arith.andi %room, %more : i1"""
    t.open_while("n=c0:index token=begin:i32", test, text="blank", h="calm")
    row = f"[%row, 0] [1, {width}] [1, 1] : {t.type('embedding')} to {t.declare('word', 'i')}"
    t.add("%row = arith.index_cast %token : i32 to index")
    t.add(f"%word = tensor.extract_slice %embedding{row}")
    t.dot("memory:i", "w h:j")
    t.compute("h1:i", "memory word", "%s = arith.addf %_memory, %_word : f32; math.tanh %s : f32")
    t.dot("logits:v", "head h1")
    t.find_best("pick", "", "logits")
    t.extract("pick")
    t.add(f"%text1 = tensor.insert %pick_value into %text[%n] : {t.type('text')}")
    t.add("%n1 = arith.addi %n, %c1 : index")

    def start(xp: Any, embedding: Any, w: Any, head: Any) -> State:
        zero = xp.arange(1).sum()
        return 0 * xp.arange(limit), 0 * w[0], zero, zero + 1

    def step(xp: Any, state: State, embedding: Any, w: Any, head: Any) -> State:
        text, h, n, token = state
        h = xp.tanh(w @ h + embedding[token[None]][0])
        token = (head @ h).argmax()
        return xp.where(xp.arange(limit) == n, token, text), h, n + 1, token

    rng = np.random.default_rng(0)
    shapes = [((words, width), 1.0), ((width, width), 0.5 * width**-0.5), ((words, width), 1.0)]
    arguments = [(rng.standard_normal(shape) * scale).astype(np.float32) for shape, scale in shapes]
    text = t.finish("n1 pick_value text1 h1", "text")
    return make_case(text, arguments, 0, start, lambda s: (s[2] < limit) & (s[3] != 0), step)


@benchmark
def ragged_lstm(full: bool) -> Case:
    """An LSTM over sequences of several lengths, for as many steps as the longest has."""
    batch, width, longest = (64, 256, 128) if full else (32, 64, 12)
    t = Text(b=batch, h=width, k=width, g=4 * width, t=longest)
    t.take(inputs="tbg", w="kg")
    t.take("i32", lengths="b")
    t.compute("calm:bh", "", "arith.addf %zero, %zero : f32")
    t.compute("steps::i32", "lengths", "arith.maxsi %_, %_lengths : i32", "%first")
    t.extract("steps")
    t.add("%end = arith.index_cast %steps_value : i32 to index")
    t.open_while("n=c0:index", "%go = arith.cmpi slt, %n, %end : index", h="calm", c="calm")
    window = f"[%n, 0, 0] [1, {batch}, {4 * width}] [1, 1, 1] : {t.type('inputs')}"
    t.add(f"%x = tensor.extract_slice %inputs{window} to {t.declare('x', 'bg')}")
    t.add("%now = arith.index_cast %n : index to i32", "%n1 = arith.addi %n, %c1 : index")
    t.dot("recalled:bg", "h:bk w")
    t.compute("gates:bg", "recalled x", "arith.addf %_recalled, %_x : f32")
    for number, name in enumerate("ifzo"):
        window = f"[0, {number * width}] [{batch}, {width}] [1, 1] : {t.type('gates')}"
        t.add(f"%{name} = tensor.extract_slice %gates{window} to {t.declare(name, 'bh')}")
    sigmoid = """%n{0} = arith.negf %_{0} : f32; %e{0} = math.exp %n{0} : f32;
        %d{0} = arith.addf %one, %e{0} : f32; %s{0} = arith.divf %one, %d{0} : f32;""".format
    keep = "%on = arith.cmpi slt, %now, %_lengths : i32; arith.select %on, %new, %_{} : f32".format
    body = """%tz = math.tanh %_z : f32; %a = arith.mulf %sf, %_c : f32;
        %b = arith.mulf %si, %tz : f32; %new = arith.addf %a, %b : f32;"""
    t.compute("cell:bh", "i f z c lengths", sigmoid("i") + sigmoid("f") + body + keep("c"))
    body = "%tc = math.tanh %_cell : f32; %new = arith.mulf %so, %tc : f32;"
    t.compute("out:bh", "o cell h lengths", sigmoid("o") + body + keep("h"))

    def start(xp: Any, inputs: Any, w: Any, lengths: Any) -> State:
        calm = 0 * inputs[0, :, :width]
        return calm, calm, 0 * lengths.max(), lengths.max()

    def step(xp: Any, state: State, inputs: Any, w: Any, lengths: Any) -> State:
        h, c, n, end = state
        gates = h @ w + inputs[n[None]][0]
        i, f, z, o = (gates[:, k * width : (k + 1) * width] for k in range(4))
        on = (n < lengths)[:, None]
        c = xp.where(on, c / (1 + xp.exp(-f)) + xp.tanh(z) / (1 + xp.exp(-i)), c)
        return xp.where(on, xp.tanh(c) / (1 + xp.exp(-o)), h), c, n + 1, end

    lengths = np.random.default_rng().integers(1, longest + 1, batch, np.int32)
    arguments = [normal(longest, batch, 4 * width), normal(width, 4 * width, scale=width**-0.5)]
    text = t.finish("n1 out cell", "h")
    return make_case(text, [*arguments, lengths], 1e-3, start, lambda s: s[2] < s[3], step)

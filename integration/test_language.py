"""Every op and element type of the input language, compiled, against the reference.

Ops of one kind share a program, since a compilation costs more than a run.
"""

# Long lists of op names read best as words.
# ruff: noqa: SIM905

import itertools
import re
import shlex

import numpy as np
import pytest
from harness import BF16, ROOT, assert_close, from_bf16, to_bf16

DTYPES = {
    **{"i1": "?", "i8": "i1", "i16": "i2", "i32": "i4", "i64": "i8", "index": "i8", "ui8": "u1"},
    **{"f16": "f2", "bf16": BF16, "f32": "f4", "f64": "f8"},
}
INTEGERS = ["i8", "i16", "i32", "i64"]
#: A few units in the last place: libdevice's functions are not correctly rounded.
FLOATS = {"f16": 2e-3, "bf16": 2e-2, "f32": 2e-6, "f64": 1e-14}


def typed(values, element):
    with np.errstate(all="ignore"):
        return to_bf16(values) if element == "bf16" else np.asarray(values).astype(DTYPES[element])


class Program:
    """Builds a function that returns the results of many ops, and names those that differ."""

    def __init__(self, shapes="static"):
        self.dynamic = shapes == "dynamic"
        self.parameters, self.arguments, self.lines, self.results = [], [], [], []

    def tensor(self, shape, element):
        return f"tensor<{''.join('?x' if self.dynamic else f'{n}x' for n in shape)}{element}>"

    def argument(self, values, element, type_=None):
        values = typed(values, element)
        type_ = type_ or self.tensor(values.shape, element)
        self.parameters.append(f"%a{len(self.arguments)}: {type_}")
        self.arguments.append(values)
        return f"%a{len(self.arguments) - 1}", type_

    def value(self, text, count=1):
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name}{f':{count}' if count > 1 else ''} = {text}")
        return name

    def result(self, text, *types):
        name = self.value(text, len(types))
        self.results += [(f"{name}#{i}", type_, text) for i, type_ in enumerate(types)]

    def compare(self, raddle, assert_same):
        names, types, texts = zip(*self.results, strict=True)
        text = "\n".join(
            [
                f"func.func @main({', '.join(self.parameters)}) -> ({', '.join(types)}) {{",
                *self.lines,
                f"return {', '.join(names)} : {', '.join(types)}\n}}",
            ]
        )
        wanted = raddle.reference(text, *self.arguments).results
        got = raddle.run(text, *self.arguments).results
        faults = []
        for op, a, b in zip(texts, got, wanted, strict=True):
            try:
                assert_same(a, b)
            except AssertionError as error:
                faults.append(f"{op}\n{error}")
        if faults:
            pytest.fail("\n\n".join(faults))


def each_within(tolerance):
    """Holds each element to its own size, down to the smallest normal number."""

    def assert_same(got, want):
        if want.dtype == BF16:
            got, want = from_bf16(got), from_bf16(want)
        if want.dtype.kind != "f":
            return np.testing.assert_array_equal(got, want, strict=True)
        floor = tolerance * float(np.finfo(want.dtype).tiny)
        return np.testing.assert_allclose(got.astype(float), want.astype(float), tolerance, floor)

    return assert_same


def all_within(tolerance):
    return lambda got, want: assert_close(got, want, tolerance)


class Elementwise(Program):
    """Applies scalar ops in kernels, to tensors; or on the host, to a few of their elements."""

    def __init__(self, place):
        super().__init__()
        self.place = place

    def operand(self, values, element):
        if self.place == "kernel":
            return [self.argument(values, element, f"tensor<?x{element}>")[0]]
        return [self.argument(value, element, element)[0] for value in values[-4:]]

    def apply(self, op, operands, signature, *results):
        """In `signature`, each element type is in braces."""
        wrap = "tensor<?x{}>" if self.place == "kernel" else "{}"
        signature = re.sub(r"\{(\w+)\}", lambda match: wrap.format(match[1]), signature)
        for names in zip(*operands, strict=True):
            self.result(f"{op} {', '.join(names)} {signature}", *map(wrap.format, results))


places = pytest.mark.parametrize("place", ["kernel", "host"])


@places
@pytest.mark.parametrize("element", FLOATS)
def test_float_ops(raddle, rng, place, element):
    special = [0.0, 1, -1, 0.5, -2.5, 1e-6, 1e-40, 60000, np.inf, -np.inf, np.nan]
    pairs = [*itertools.product(special, repeat=2), *(3 * rng.standard_normal((200, 2)))]
    pairs += [(np.nan, 2), (-1.75, 3), (0.3, -0.7), (2.5, 1.25)]
    program = Elementwise(place)
    x, y = (program.operand(column, element) for column in np.transpose(pairs))
    n = program.operand(rng.integers(-4, 5, len(pairs)), "i32")
    same = f": {{{element}}}"

    unary = """absf acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1
        floor log log10 log1p log2 round roundeven rsqrt sin sinh sqrt tan tanh trunc"""
    for op in ["arith.negf", *(f"math.{name}" for name in unary.split())]:
        program.apply(op, [x], same, element)
    for op in "addf subf mulf divf remf maximumf minimumf maxnumf minnumf".split():
        program.apply(f"arith.{op}", [x, y], same, element)
    for op in ["atan2", "copysign", "powf"]:
        program.apply(f"math.{op}", [x, y], same, element)
    for op in ["isfinite", "isinf", "isnan", "isnormal"]:
        program.apply(f"math.{op}", [x], same, "i1")
    for predicate in "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split():
        program.apply(f"arith.cmpf {predicate},", [x, y], same, "i1")
    program.apply("math.fma", [x, y, x], same, element)
    program.apply("math.sincos", [x], same, element, element)
    program.apply("math.fpowi", [x, n], f"{same}, {{i32}}", element)
    program.compare(raddle, each_within(FLOATS[element]))


@places
@pytest.mark.parametrize("element", [*INTEGERS, "index"])
def test_integer_ops(raddle, rng, place, element):
    limits = np.iinfo(DTYPES[element])
    special = [0, 1, -1, 2, -7, limits.max, limits.min]
    pairs = [*itertools.product(special, repeat=2), *rng.integers(limits.min, limits.max, (99, 2))]
    a, b = np.transpose([*pairs, (limits.min, 3), (-9, -4), (limits.max, -2), (0, 5)])
    program = Elementwise(place)
    x, y = program.operand(a, element), program.operand(b, element)
    defined = (b != 0) & ((a != limits.min) | (b != -1))
    divisor = program.operand(np.where(defined, b, 3), element)
    shift = program.operand(b % limits.bits, element)
    same = f": {{{element}}}"

    for op in "addi subi muli andi ori xori maxsi minsi maxui minui".split():
        program.apply(f"arith.{op}", [x, y], same, element)
    for op in "divsi divui ceildivsi ceildivui floordivsi remsi remui".split():
        program.apply(f"arith.{op}", [x, divisor], same, element)
    for op in ["shli", "shrsi", "shrui"]:
        program.apply(f"arith.{op}", [x, shift], same, element)
    for predicate in "eq ne slt sle sgt sge ult ule ugt uge".split():
        program.apply(f"arith.cmpi {predicate},", [x, y], same, "i1")
    for op in ["absi", "ctlz", "cttz", "ctpop"]:
        program.apply(f"math.{op}", [x], same, element)
    program.apply("math.ipowi", [x, shift], same, element)
    program.apply("arith.mulsi_extended", [x, y], same, element, element)
    program.apply("arith.mului_extended", [x, y], same, element, element)
    program.apply("arith.addui_extended", [x, y], f"{same}, {{i1}}", element, "i1")
    program.compare(raddle, each_within(0))


@places
def test_bool_ops(raddle, place):
    program = Elementwise(place)
    x, y = program.operand([0, 0, 1, 1] * 9, "i1"), program.operand([0, 1, 0, 1] * 9, "i1")
    for op in "addi subi muli andi ori xori maxsi minsi maxui minui".split():
        program.apply(f"arith.{op}", [x, y], ": {i1}", "i1")
    for predicate in "eq ne slt sle sgt sge ult ule ugt uge".split():
        program.apply(f"arith.cmpi {predicate},", [x, y], ": {i1}", "i1")
    program.apply("arith.select", [x, y, x], ": {i1}, {i1}", "i1")
    program.compare(raddle, each_within(0))


@places
@pytest.mark.parametrize("source", ["i1", *INTEGERS, "index", *FLOATS])
def test_conversions(raddle, rng, place, source):
    program = Elementwise(place)

    def convert(op, operand, target, mode=""):
        program.apply(f"arith.{op}", [operand], f"{mode} : {{{source}}} to {{{target}}}", target)

    def width(element):
        return 1 if element == "i1" else 8 * np.dtype(DTYPES[element]).itemsize

    if source in FLOATS:
        # The last lies just above a tie in f16 and in bf16, and is a tie after rounding to f32.
        values = [*np.exp(10 * rng.standard_normal(99)), np.nan, -np.inf, -1e-7]
        x = program.operand([*values, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40], source)
        signed, unsigned = (program.operand(rng.uniform(n, 120, 99), source) for n in (-120, 0))
        for target in INTEGERS:
            convert("fptosi", signed, target)
            convert("fptoui", unsigned, target)
        for op, sign in ("fptosi", -1), ("fptoui", 1):
            convert(op, program.operand(sign * np.array([0, 0.5, 1, 1.5] * 9), source), "i1")
        for target in FLOATS:
            if width(target) > width(source):
                convert("extf", x, target)
            if width(target) < width(source):
                for mode in ["", "downward", "upward", "toward_zero", "to_nearest_even"]:
                    convert("truncf", x, target, mode)
        convert("bitcast", signed, f"i{width(source)}")
    else:
        values = rng.integers(-(2**63), 2**63, 99) >> rng.integers(0, 64, 99)
        x = program.operand([*values, 0, -1, 2**60 + 2**36 + 1, 2**30 + 2**22 + 1], source)
        for target in ["i1", *INTEGERS] if source == "index" else ["index"]:
            convert("index_cast", x, target)
            convert("index_castui", x, target)
        for target in [] if source == "index" else ["i1", *INTEGERS, *FLOATS]:
            if target in FLOATS:
                ops = ["sitofp", "uitofp"]
            else:
                ops = ["extsi", "extui"] if width(target) > width(source) else ["trunci"]
            for op in ops if target != source else []:
                convert(op, x, target)
    program.compare(raddle, each_within(0))


def add_linalg(program, rng, op, shapes, element, accumulator, attributes=""):
    """`shapes` is like "2x3 3x4 -> 2x4". A "z" is a zero point."""
    ins, out = shapes.split("->")

    def operand(shape, element):
        if shape == "z":
            return program.argument(rng.integers(-9, 9), "i32", "i32")
        extents = [int(extent) for extent in shape.split("x") if extent.strip()]
        return program.argument(rng.uniform(1, 9, extents) * rng.choice([-1, 1], extents), element)

    names, types = zip(*(operand(shape, element) for shape in ins.split()), strict=True)
    init, type_ = operand(out, accumulator)
    operands = f"ins({', '.join(names)} : {', '.join(types)}) outs({init} : {type_})"
    if op in ("transpose", "broadcast"):
        program.result(f"linalg.{op} {operands} {attributes}", type_)
    else:
        program.result(f"linalg.{op} {attributes} {operands} -> {type_}", type_)


PRODUCTS = {
    "dot": "37 37 -> ",
    "matvec": "19x37 37 -> 19",
    "vecmat": "37 37x21 -> 21",
    "matmul": "19x37 37x21 -> 19x21",
    "batch_matvec": "3x19x37 3x37 -> 3x19",
    "batch_vecmat": "3x37 3x37x21 -> 3x21",
    "batch_matmul": "3x19x37 3x37x21 -> 3x19x21",
    "batch_reduce_matmul": "3x19x37 3x37x21 -> 19x21",
    "mmt4d": "3x5x8x4 2x5x6x4 -> 3x2x8x6",
    "batch_mmt4d": "2x3x5x8x4 2x2x5x6x4 -> 2x3x2x8x6",
}


@pytest.mark.parametrize(
    ("element", "accumulator"), [("f32", "f32"), ("f16", "f32"), ("bf16", "f32"), ("i8", "i32")]
)
def test_linalg_products(raddle, rng, element, accumulator):
    program = Program()
    for op, operands in PRODUCTS.items():
        add_linalg(program, rng, op, operands, element, accumulator)
    for op, loops, maps, operands in [
        ("matmul", "m, n, k", ["k, m", "n, k", "m, n"], "37x19 21x37 -> 19x21"),
        ("matmul", "m, n, k", ["k", "k, n", "m, n"], "37 37x21 -> 19x21"),
        ("contract", "m, n, k, j", ["j, m, k", "k, n, j", "n, m"], "3x19x8 8x21x3 -> 21x19"),
    ]:
        listed = ", ".join(f"affine_map<({loops}) -> ({results})>" for results in maps)
        add_linalg(program, rng, op, operands, element, accumulator, f"indexing_maps = [{listed}]")
    if element == "i8":
        for op in ["matmul", "batch_matmul"]:
            operands = PRODUCTS[op].replace("->", "z z ->")
            add_linalg(program, rng, f"quantized_{op}", operands, element, accumulator)
        unsigned = "{cast = #linalg.type_fn<cast_unsigned>}"
        add_linalg(program, rng, "matmul", PRODUCTS["matmul"], element, accumulator, unsigned)
    program.compare(raddle, all_within(1e-5))


def add_windowed(program, rng, op, element, accumulator):
    """A convolution or pooling, whose name spells the layouts of its image and its filter."""
    image, *rest = re.findall(r"_([ncdhwfgm]{2,})(?=_|$)", op)
    spatial = [axis for axis in image if axis in "dhw"]
    window = rest[0] if rest else spatial
    result = image.replace("c", "f") if op.startswith("conv") else image + "m" * ("m" in window)
    sizes = {"n": 2, "c": 5, "f": 6, "g": 2, "m": 2}
    extents = [{"d": 7, "h": 9, "w": 12}, {"d": 2, "h": 2, "w": 3}, {"d": 3, "h": 4, "w": 4}]
    shapes = [
        "x".join(str((sizes | own)[axis]) for axis in layout)
        for layout, own in zip([image, window, result], extents, strict=True)
    ]
    two = f"dense<2> : tensor<{len(spatial)}xi64>"
    operands = f"{shapes[0]} {shapes[1]} {'z z' * op.endswith('_q')} -> {shapes[2]}"
    attributes = f"{{strides = {two}, dilations = {two}}}"
    add_linalg(program, rng, op, operands, element, accumulator, attributes)


def test_linalg_convolutions(raddle, rng):
    program, element, accumulator = Program(), "f16", "f32"
    layouts = """1d_ncw_fcw 1d_nwc_wcf 2d_nchw_fchw 2d_ngchw_fgchw 2d_ngchw_gfchw 2d_nhwc_fhwc
        2d_nhwc_hwcf 2d_nhwgc_gfhwc 3d_ncdhw_fcdhw 3d_ndhwc_dhwcf"""
    depthwise = """1d_ncw_cw 1d_nwc_wc 1d_nwc_wcm 2d_nchw_chw 2d_nhwc_hwc 2d_nhwc_hwcm
        3d_ncdhw_cdhw 3d_ndhwc_dhwc 3d_ndhwc_dhwcm"""
    for prefix, names in [("conv", layouts), ("depthwise_conv", depthwise)]:
        for name in names.split():
            add_windowed(program, rng, f"{prefix}_{name}", element, accumulator)
    for rank, operands in enumerate(["9 3 -> 7", "9x8 3x2 -> 7x7", "9x8x5 3x2x4 -> 7x7x2"], 1):
        add_linalg(program, rng, f"conv_{rank}d", operands, element, accumulator)
    program.compare(raddle, all_within(1e-5))


def test_linalg_contractions_with_dynamic_shapes(raddle, rng):
    program = Program("dynamic")
    add_windowed(program, rng, "conv_2d_nchw_fchw", "f16", "f32")
    add_linalg(program, rng, "batch_reduce_matmul", PRODUCTS["batch_reduce_matmul"], "f64", "f64")
    program.compare(raddle, all_within(1e-5))


def test_linalg_quantized_convolutions(raddle, rng):
    program = Program()
    for op in """conv_2d_nchw_fchw conv_2d_ngchw_gfchw conv_2d_nhwc_fhwc conv_2d_nhwc_hwcf
            conv_2d_nhwgc_gfhwc conv_3d_ndhwc_dhwcf depthwise_conv_2d_nhwc_hwc
            depthwise_conv_2d_nhwc_hwcm""".split():
        add_windowed(program, rng, f"{op}_q", "i8", "i32")
    program.compare(raddle, all_within(0))


@pytest.mark.parametrize(("element", "shapes"), [("f32", "dynamic"), ("i16", "static")])
def test_linalg_pooling(raddle, rng, element, shapes):
    program = Program(shapes)
    for layout in ["ncw", "nchw", "nwc", "nhwc", "ndhwc"]:
        kinds = ["sum", "max", *["min"] * layout.endswith("c")]
        if element == "i16" and layout in ("nwc", "nhwc"):
            kinds += ["max_unsigned", "min_unsigned"]
        for kind in kinds:
            add_windowed(program, rng, f"pooling_{layout}_{kind}", element, element)
    program.compare(raddle, all_within(1e-5))


@pytest.mark.parametrize(("element", "shapes"), [("f32", "dynamic"), ("bf16", "static")])
def test_linalg_elementwise(raddle, rng, element, shapes):
    program = Program(shapes)
    unary = "abs ceil copy erf exp floor log negf reciprocal round rsqrt sqrt square tanh".split()
    for op in unary:
        add_linalg(program, rng, op, "5x7 -> 5x7", element, element)
    for op in "add div max min mul powf sub".split():
        add_linalg(program, rng, op, "5x7 5x7 -> 5x7", element, element)
    for op, operands, attributes in [
        ("elementwise", "5x7 5x7 -> 5x7", "kind = #linalg.elementwise_kind<sub>"),
        ("transpose", "3x5x7 -> 7x3x5", "permutation = [2, 0, 1]"),
        ("broadcast", "5 -> 3x5x7", "dimensions = [0, 2]"),
        ("softmax", "5x7x3 -> 5x7x3", "dimension(1)"),
    ]:
        add_linalg(program, rng, op, operands, element, element, attributes)
    add_linalg(program, rng, "div_unsigned", "5x7 5x7 -> 5x7", "i8", "i8")
    add_linalg(program, rng, "copy", "5x7 -> 5x7", "i8", element)

    flags, flags_type = program.argument(rng.integers(2, size=(5, 7)), "i1")
    (x, type_), (y, _) = (program.argument(rng.normal(size=(5, 7)), element) for _ in "xy")
    out = f"outs({x} : {type_}) -> {type_}"
    program.result(
        f"linalg.select ins({flags}, {x}, {y} : {flags_type}, {type_}, {type_}) {out}", type_
    )
    low, high = (program.argument(value, "f64", "f64")[0] for value in (1, 3))
    seed, _ = program.argument(42, "i32", "i32")
    program.result(f"linalg.fill_rng_2d ins({low}, {high}, {seed} : f64, f64, i32) {out}", type_)
    program.compare(raddle, all_within(FLOATS[element]))


@pytest.mark.parametrize(("element", "rows"), [("i1", 7), ("bf16", 7), ("index", 7), ("f32", 0)])
def test_data_movement_with_dynamic_shapes(raddle, rng, element, rows):
    program = Program("dynamic")
    vector, matrix, cube, tiles = (program.tensor([0] * rank, element) for rank in range(1, 5))

    def draw(*shape):
        return program.argument(rng.integers(-1, 99, shape) * rng.integers(2, size=shape), element)[
            0
        ]

    x, part, wide, packed = (
        draw(rows, 12),
        draw(rows, 3),
        draw(rows, 5),
        draw(4, -(-rows // 2), 3, 2),
    )
    value = program.argument(1, element, element)[0]
    m, two, three, four = (program.argument(n, "index", "index")[0] for n in (rows, 2, 3, 4))
    shape = program.argument([12, rows], "i32", "tensor<2xi32>")[0]
    points, points_type = program.argument([[11], [0], [5]], "i16", "tensor<3x1xi16>")
    columns = f"tensor<3x?x{element}>"
    tiling = f"outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [{three}, {two}]"
    window = f"[0, {two}] [{m}, {three}] [1, {four}]"
    split = f"[[0], [1, 2]] output_shape [{m}, {three}, {four}]"
    gather = f"{x}[{points}] gather_dims([1]) : ({matrix}, {points_type}) -> {columns}"
    moved = program.argument(rng.integers(2, size=(3, rows)), element, columns)[0]

    for text, type_ in [
        (f"tensor.splat {value}[{m}, {two}] : {matrix}", matrix),
        (f"tensor.collapse_shape {x} [[0, 1]] : {matrix} into {vector}", vector),
        (f"tensor.expand_shape {x} {split} : {matrix} into {cube}", cube),
        (f"tensor.reshape {x}({shape}) : ({matrix}, tensor<2xi32>) -> {matrix}", matrix),
        (f"tensor.concat dim(1) {x}, {wide} : ({matrix}, {matrix}) -> {matrix}", matrix),
        (f"tensor.extract_slice {x}{window} : {matrix} to {matrix}", matrix),
        (f"tensor.insert_slice {part} into {x}{window} : {matrix} into {matrix}", matrix),
        (f"tensor.gather {gather}", columns),
        (
            f"tensor.scatter {moved} into {x}[{points}] scatter_dims([1]) unique"
            f" : ({columns}, {matrix}, {points_type}) -> {matrix}",
            matrix,
        ),
        (
            f"tensor.pad {x} low[{two}, 0] high[1, {three}] {{ ^bb0(%i: index, %j: index):"
            f" tensor.yield {value} : {element} }} : {matrix} to {matrix}",
            matrix,
        ),
        (
            f"tensor.generate {m} {{ ^bb0(%i: index): %y = tensor.extract {x}[%i, %i] : {matrix}"
            f" tensor.yield %y : {element} }} : {vector}",
            vector,
        ),
        (
            f"linalg.pack {x} padding_value({value} : {element}) {tiling} into {packed}"
            f" : {matrix} -> {tiles}",
            tiles,
        ),
        (f"linalg.unpack {packed} {tiling} into {x} : {tiles} -> {matrix}", matrix),
        (f"bufferization.alloc_tensor() copy({x}) : {matrix}", matrix),
    ]:
        program.result(text, type_)
    program.compare(raddle, each_within(0))


def add_tosa(program, rng, line):
    """`line` is "op operand... {attributes} -> result".

    An operand is a type, for a random argument; `LOW..HIGH:type` bounds its values; `VALUES=type`
    is a constant; and a bare list is a shape.
    """
    op, operands, attributes, result = re.fullmatch(
        r"(\w+) ([^{]*)(\{.*\})? ?-> (.*)", line
    ).groups()
    pairs = []
    for operand in operands.split():
        if operand.endswith("]"):
            rank = operand.count(",") + 1
            type_, values = f"!tosa.shape<{rank}>", f"dense<{operand}> : tensor<{rank}xindex>"
            name = program.value(f"tosa.const_shape {{values = {values}}} : () -> {type_}")
        elif "=" in operand:
            values, shape = operand.split("=")
            type_ = f"tensor<{shape}>"
            attribute = f"values = dense<{values}> : {type_}"
            name = program.value(f'"tosa.const"() {{{attribute}}} : () -> {type_}')
        else:
            bounds, _, shape = operand.rpartition(":")
            *extents, element = shape.split("x")
            low, high = map(int, (bounds or "-9..9").split(".."))
            values = rng.uniform(low, high, [int(extent) for extent in extents])
            name, type_ = program.argument(values > 0 if element == "i1" else values, element)
        pairs.append((name, type_))
    names, types = (", ".join(column) for column in zip(*pairs, strict=True))
    results = [f"tensor<{shape}>" for shape in result.split()]
    signature = f"({types}) -> ({', '.join(results)})"
    program.result(f"tosa.{op} {names} {attributes or ''} : {signature}", *results)


def windows(rank, pad):
    stride, dilation = (", ".join([n] * rank) for n in "21")
    return (
        f"pad = array<i64: {pad}>, stride = array<i64: {stride}>, dilation = array<i64: {dilation}>"
    )


CONV_2D = windows(2, "1, 1, 1, 1")
POOL = "kernel = array<i64: 3, 3>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 2, 2>"
RESCALE = "scale32 = true, per_channel = false, input_unsigned = false, rounding_mode ="
ZEROS = "0.0=1xf32 0.0=1xf32"
TOSA = {
    "float": [
        *(f"{op} 5x7xf32 -> 5x7xf32" for op in "abs ceil cos erf exp floor identity".split()),
        *(f"{op} 5x7xf32 -> 5x7xf32" for op in "log reciprocal rsqrt sigmoid sin tanh".split()),
        *(f"{op} 5x1xf32 1x7xf32 -> 5x7xf32" for op in "add sub maximum minimum pow".split()),
        *(f"{op} 5x1xf32 5x7xf32 -> 5x7xi1" for op in "equal greater greater_equal".split()),
        "mul 5x7xf16 1x7xf16 0=1xi8 -> 5x7xf16",
        f"negate 5x7xf32 {ZEROS} -> 5x7xf32",
        "clamp 5x7xf32 {min_val = -1.0 : f32, max_val = 6.0 : f32} -> 5x7xf32",
        "select 5x1xi1 5x7xf32 1x7xf32 -> 5x7xf32",
        *(f"cast -300..300:35xf32 -> 35x{element}" for element in ["i8", "i32", "f16", "bf16"]),
    ],
    "integer": [
        *(f"{op} 5x7xi32 -> 5x7xi32" for op in "abs bitwise_not clz".split()),
        *(f"bitwise_{op} 5x1xi16 5x7xi16 -> 5x7xi16" for op in ["and", "or", "xor"]),
        *(f"logical_{op} 5x1xi1 5x7xi1 -> 5x7xi1" for op in ["and", "or", "xor"]),
        *(f"logical_{op}_shift 35xi8 0..8:35xi8 -> 35xi8" for op in ["left", "right"]),
        "logical_not 35xi1 -> 35xi1",
        "arithmetic_right_shift 35xi32 0..5:35xi32 {round = true} -> 35xi32",
        "intdiv 35xi32 1..5:35xi32 -> 35xi32",
        "mul 35xi32 35xi32 2=1xi8 -> 35xi32",
        "negate 35xi8 3=1xi8 -5=1xi8 -> 35xi8",
        "table 35xi8 256xi8 -> 35xi8",
        "table -30000..30000:35xi16 513xi16 -> 35xi32",
        *(f"cast 35xi8 -> 35x{element}" for element in ["i1", "i32", "f32"]),
        "rescale -999..999:35xi32 1518500250=1xi32 33=1xi8 0=1xi32 -3=1xi8 "
        f"{{{RESCALE} DOUBLE_ROUND, output_unsigned = false}} -> 35xi8",
        "rescale 35xi8 1073741824=1xi32 30=1xi8 0=1xi8 128=1xui8 "
        f"{{{RESCALE} SINGLE_ROUND, output_unsigned = true}} -> 35xui8",
    ],
    "reduction": [
        *(
            f"reduce_{op} 5x7x{element} {{axis = 1 : i32}} -> 5x1x{element}"
            for op in ["max", "min", "product", "sum"]
            for element in ["f32", "i32"]
        ),
        *(f"reduce_{op} 2x17xi1 {{axis = 0 : i32}} -> 1x17xi1" for op in ["all", "any"]),
        "argmax 5x70xf32 {axis = 1 : i32} -> 5xi32",
        "argmax 70x5xi8 {axis = 0 : i32} -> 5xi32",
    ],
    "layout": [
        "concat 5x7xf32 5x2xf32 {axis = 1 : i32} -> 5x9xf32",
        "pad 5x7xf32 [1,2,0,3] 1.5=1xf32 -> 8x10xf32",
        "reshape 6x7xf32 [2,21] -> 2x21xf32",
        "reverse 5x7xf32 {axis = 1 : i32} -> 5x7xf32",
        "slice 5x7xf32 [1,2] [3,4] -> 3x4xf32",
        "tile 5x7xf32 [2,3] -> 10x21xf32",
        "transpose 3x5x7xf32 {perms = array<i32: 2, 0, 1>} -> 7x3x5xf32",
        "gather 2x5x7xf32 0..5:2x9xi32 -> 2x9x7xf32",
        "scatter 2x5x7xf32 [[4,0],[1,3]]=2x2xi32 2x2x7xf32 -> 2x5x7xf32",
        *(
            f"resize 1x5x7x3xf32 [2,1,2,1] [0,0] [0,0] {{mode = {mode}}} -> 1x9x13x3xf32"
            for mode in ["BILINEAR", "NEAREST_NEIGHBOR"]
        ),
    ],
    "network": [
        f"matmul 2x5x7xf32 2x7x9xf32 {ZEROS} -> 2x5x9xf32",
        "matmul 2x5x7xi8 2x7x9xi8 3=1xi8 -2=1xi8 -> 2x5x9xi32",
        f"conv2d 2x9x7x5xf32 6x3x3x5xf32 6xf32 {ZEROS} {{{CONV_2D}, acc_type = f32}}"
        " -> 2x5x4x6xf32",
        f"conv2d 2x9x7x5xi8 6x3x3x5xi8 6xi32 3=1xi8 0=1xi8 {{{CONV_2D}, acc_type = i32}}"
        " -> 2x5x4x6xi32",
        f"conv3d 1x5x5x5x2xf32 3x3x3x3x2xf32 3xf32 {ZEROS}"
        f" {{{windows(3, '1, 1, 1, 1, 1, 1')}, acc_type = f32}} -> 1x3x3x3x3xf32",
        f"depthwise_conv2d 2x9x7x5xf32 3x3x5x2xf32 10xf32 {ZEROS} {{{CONV_2D}, acc_type = f32}}"
        " -> 2x5x4x10xf32",
        f"transpose_conv2d 1x4x4x2xf32 3x3x3x2xf32 3xf32 {ZEROS} {{acc_type = f32,"
        " out_pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>} -> 1x9x9x3xf32",
        f"max_pool2d 2x9x7x5xf32 {{{POOL}}} -> 2x5x4x5xf32",
        f"avg_pool2d 2x9x7x5xf32 {ZEROS} {{{POOL}, acc_type = f32}} -> 2x5x4x5xf32",
        f"avg_pool2d 2x9x7x5xi8 1=1xi8 2=1xi8 {{{POOL}, acc_type = i32}} -> 2x5x4x5xi8",
        "fft2d 2x4x8xf32 2x4x8xf32 {inverse = false} -> 2x4x8xf32 2x4x8xf32",
        "rfft2d 2x4x8xf32 -> 2x4x5xf32 2x4x5xf32",
    ],
}


@pytest.mark.parametrize("group", TOSA)
def test_tosa(raddle, rng, group):
    program = Program()
    for line in TOSA[group]:
        add_tosa(program, rng, line)
    program.compare(raddle, all_within(1e-5))


def list_reference_tests(names, pattern):
    """The calls in test/reference, which cover control flow, tensor, affine, index and memref."""
    for name in names:
        path = ROOT / "test" / "reference" / f"{name}.mlir"
        for words in re.findall(pattern, path.read_text()):
            yield pytest.param(path, shlex.split(words), id=words)


@pytest.mark.parametrize(
    ("path", "words"),
    list(
        list_reference_tests(
            ["control", "floats", "integers", "tensors"],
            # One overflows a division, one tests the interpreter's speed, one forbids an FMA.
            r"RUN: %\{run\} (?!division|long_loop|fused)(.*?) \|",
        )
    ),
)
def test_program_of_the_reference(raddle, path, words):
    raddle.succeed("run", path, "--device", "sim", "--verify", "--entry", *words)


@pytest.mark.parametrize(
    ("path", "words"), list(list_reference_tests(["failures"], r"RUN: %\{fail\} (.*?) 2>&1"))
)
def test_failure_of_the_reference(raddle, path, words):
    places = []
    for device in ["reference", "sim"]:
        done = raddle.command("run", path, "--device", device, "--random-inputs", "--entry", *words)
        assert done.returncode == 1, done.stderr
        places.append(re.findall(r"failures.mlir:\d+:\d+: error", done.stderr))
    assert places[1] and set(places[1]) <= set(places[0])

"""Where tensors live: values, copies and peak memory on the simulator, and `raddle explain`."""

import json
from html.parser import HTMLParser

import numpy as np
import pytest

N = 4096
BYTES = 4 * N

# t[i] += 3 * t[n - 1 - i], which cannot be done in place.
MIRROR = """
!vec = tensor<?xi32>
func.func private @mirror(%t: !vec) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %three = arith.constant 3 : i32
  %n = tensor.dim %t, %c0 : !vec
  %last = arith.subi %n, %c1 : index
  %r = linalg.map ins(%t : !vec) outs(%t : !vec) (%own: i32, %out: i32) {
    %i = linalg.index 0 : index
    %j = arith.subi %last, %i : index
    %other = tensor.extract %t[%j] : !vec
    %term = arith.muli %other, %three : i32
    %sum = arith.addi %own, %term : i32
    linalg.yield %sum : i32
  }
  return %r : !vec
}
"""

PATCHED = """// <script>alert("é")</script>
func.func @main(%t: tensor<256xi32> {bufferization.writable = true}, %v: i32, %i: index)
    -> (tensor<256xi32>, tensor<256xi32>) {
  %new = tensor.insert %v into %t[%i] : tensor<256xi32>
  return %t, %new : tensor<256xi32>, tensor<256xi32>
}
"""


def integers(rng, *shape):
    return rng.integers(-999, 999, shape, np.int32)


def loop(body, attributes=""):
    return f"""{MIRROR}
    func.func @main(%x: !vec {attributes}, %trips: index) -> !vec {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %trip = %c0 to %trips step %c1 iter_args(%t = %x) -> !vec {{
        {body}
        scf.yield %next : !vec
      }}
      return %r : !vec
    }}"""


@pytest.mark.parametrize("trips", [0, 3, 4])
@pytest.mark.parametrize("writable", [False, True])
def test_a_loop_swaps_two_buffers(raddle, rng, trips, writable):
    step = "%next = func.call @mirror(%t) : (!vec) -> !vec"
    want = x = integers(rng, N)
    run = raddle.run(loop(step, "{bufferization.writable = true}" * writable), x, trips)
    for _ in range(trips):
        want = want + 3 * want[::-1]
    np.testing.assert_array_equal(run.result, want)
    assert run.stats["copy_bytes"] == (BYTES if trips == 0 and not writable else 0)
    # The spare buffer, and the word that the loop's grid barriers count in.
    assert run.stats["temp_bytes"] <= BYTES + 16


def test_a_growing_tensor_frees_its_past(raddle, rng):
    step = """%new = func.call @mirror(%x) : (!vec) -> !vec
              %next = tensor.concat dim(0) %t, %new : (!vec, !vec) -> !vec"""
    x = integers(rng, N)
    run = raddle.run(loop(step), x, 9)
    np.testing.assert_array_equal(run.result, np.concatenate([x, *[x + 3 * x[::-1]] * 9]))
    # The last but one is made from the one before it.
    assert run.stats["temp_bytes"] <= (8 + 9) * BYTES


def test_temporaries_share_the_arena(raddle, rng):
    calls = "\n".join(f"%t{k + 1} = call @mirror(%t{k}) : (!vec) -> !vec" for k in range(16))
    program = f"{MIRROR} func.func @main(%t0: !vec) -> !vec {{ {calls} return %t16 : !vec }}"
    run = raddle.compare(program, integers(rng, N))
    assert run.stats["launches"] > 3
    assert run.stats["temp_bytes"] <= 2 * BYTES


def test_a_window_is_checked_before_it_is_computed_in(raddle, rng):
    program = """func.func @main(%t: tensor<64xi32> {bufferization.writable = true},
                                 %x: tensor<32xi32>, %at: index) -> tensor<64xi32> {
      %new = arith.addi %x, %x : tensor<32xi32>
      %r = tensor.insert_slice %new into %t[%at] [32] [1] : tensor<32xi32> into tensor<64xi32>
      return %r : tensor<64xi32>
    }"""
    t, x = integers(rng, 64), integers(rng, 32)
    assert raddle.compare(program, t, x, 32).stats["copy_bytes"] == 0
    message = raddle.error(program, t, x, 33)
    assert "program.mlir:4" in message
    assert "raddle-sim" not in message


# Each iteration keeps running sums in its own row, by way of the whole tensor.
ROW_SUMS = """
!grid = tensor<?x?xi32>
func.func @main(%x: !grid ATTRIBUTES) -> !grid {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !grid
  %n = tensor.dim %x, %c1 : !grid
  %r = scf.forall (%i) in (%m) shared_outs(%out = %x) -> !grid {
    %all = scf.for %j = %c1 to %n step %c1 iter_args(%t = %out) -> !grid {
      %k = arith.subi %j, %c1 : index
      %left = tensor.extract %t[%i, %k] : !grid
      %own = tensor.extract %t[%i, %j] : !grid
      %sum = arith.addi %left, %own : i32
      %next = tensor.insert %sum into %t[%i, %j] : !grid
      scf.yield %next : !grid
    }
    %row = tensor.extract_slice %all[%i, 0] [1, %n] [1, 1] : !grid to tensor<?xi32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %out[%i, 0] [1, %n] [1, 1] : tensor<?xi32> into !grid
    }
  }
  return %r : !grid
}"""


@pytest.mark.parametrize("attributes", ["", "{bufferization.writable = true}"])
def test_an_iteration_updates_its_own_row_in_place(raddle, rng, attributes):
    x = integers(rng, 96, 64)
    run = raddle.run(ROW_SUMS.replace("ATTRIBUTES", attributes), x)
    np.testing.assert_array_equal(run.result, x.cumsum(axis=1))
    assert run.stats["temp_bytes"] == 0


def test_an_iteration_reads_the_old_row_of_another(raddle, rng):
    program = """!grid = tensor<9x8xi32>
    func.func @main(%x: !grid {bufferization.writable = true}, %v: i32) -> !grid {
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %r = scf.forall (%i) in (8) shared_outs(%out = %x) -> !grid {
        %below = arith.addi %i, %c1 : index
        %marked = tensor.insert %v into %out[%i, %c1] : !grid
        %old = tensor.extract %marked[%below, %c1] : !grid
        %all = tensor.insert %old into %marked[%i, %c2] : !grid
        %row = tensor.extract_slice %all[%i, 0] [1, 8] [1, 1] : !grid to tensor<8xi32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %row into %out[%i, 0] [1, 8] [1, 1]
              : tensor<8xi32> into !grid
        }
      }
      return %r : !grid
    }"""
    x = integers(rng, 9, 8)
    want = x.copy()
    want[:8, 1], want[:8, 2] = 7, x[1:, 1]
    np.testing.assert_array_equal(raddle.run(program, x, np.int32(7)).result, want)


def test_a_memref_of_the_program_becomes_the_result(raddle, rng):
    program = """!vec = tensor<64xi32>
    func.func @main(%x: !vec) -> !vec {
      %buffer = memref.alloc() : memref<64xi32>
      scf.forall (%i) in (64) {
        %v = tensor.extract %x[%i] : !vec
        %twice = arith.addi %v, %v : i32
        memref.store %twice, %buffer[%i] : memref<64xi32>
      }
      %r = bufferization.to_tensor %buffer restrict : memref<64xi32> to !vec
      memref.dealloc %buffer : memref<64xi32>
      return %r : !vec
    }"""
    x = integers(rng, 64)
    run = raddle.run(program, x)
    np.testing.assert_array_equal(run.result, 2 * x)
    assert run.stats["copy_bytes"] == run.stats["temp_bytes"] == 0


def test_explain_names_the_write_and_the_read(raddle):
    path = raddle.save(PATCHED)
    (copy,) = json.loads(raddle.succeed("explain", path, "--json"))["copies"]
    assert (copy["kind"], copy["write_line"], copy["read_line"]) == ("read-later", 4, 5)
    assert copy["size"]["bytes"] == 1024
    text = raddle.succeed("explain", path)
    assert "program.mlir:4: %new = tensor.insert" in text
    assert copy["remedy"] in text


def test_explain_quotes_its_own_lines_whatever_the_locations(raddle):
    lines = PATCHED.split("\n")
    lines[3] += ' loc("model.py":2:1)'
    text = raddle.succeed("explain", raddle.save("\n".join(lines)))
    assert "program.mlir:4: %new = tensor.insert" in text


def test_explain_predicts_the_peak(raddle, rng):
    calls = "\n".join(f"%t{k + 1} = call @mirror(%t{k}) : (!vec) -> !vec" for k in range(16))
    program = f"{MIRROR} func.func @main(%t0: !vec) -> !vec {{ {calls} return %t16 : !vec }}"
    path = raddle.save(program.replace("tensor<?xi32>", f"tensor<{N}xi32>"))
    report = json.loads(raddle.succeed("explain", path, "--json"))
    run = raddle.run(path, integers(rng, N))
    assert report["peak"]["bytes"] == run.stats["temp_bytes"] > 0
    assert len(report["steps"]) == run.stats["launches"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.ids, self.text = set(), set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links |= {value for name, value in attrs if name in ("href", "src")}
        self.ids |= {f"#{value}" for name, value in attrs if name == "id"}

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_keeps_text_as_text(raddle):
    path = raddle.scratch / "<b>.mlir"
    path.write_bytes(b"\xef\xbb\xbf" + PATCHED.replace("\n", "\r\n").encode())
    raddle.succeed("explain", path, "--html", "page.html")
    page = Page((raddle.scratch / "page.html").read_text())
    assert PATCHED.splitlines()[0] in page.text
    assert "<b>.mlir" in page.text
    assert "svg" in page.tags
    assert "script" not in page.tags
    assert {"#L4", "#L5"} <= page.links <= page.ids


def test_a_refused_program_leaves_no_page(raddle):
    done = raddle.command("explain", raddle.save("func.func @main("), "--html", "page.html")
    assert done.returncode == 1
    assert not (raddle.scratch / "page.html").exists()

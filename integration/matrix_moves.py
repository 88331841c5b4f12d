"""Chains of ops that move a matrix's elements, as MLIR and as NumPy."""

import numpy as np
from test_schedules import tensor


class Moves:
    """Starts from the value `%name`, which holds `array`."""

    def __init__(self, name, array, element):
        self.value, self.array, self.element, self.text = f"%{name}", array, element, ""

    @property
    def type(self):
        return tensor(self.array.shape, self.element)

    def add(self, array, op, before="", element=None):
        """In `op` and in the op `before` it, RESULT is the new type and EXTRA the earlier value."""
        self.array, self.element, self.value = array, element or self.element, f"{self.value}_"
        lines = f"EXTRA = {before}\n" * bool(before) + f"{self.value} = {op}\n"
        self.text += lines.replace("RESULT", self.type).replace("EXTRA", f"{self.value}extra")

    def cast(self, op, element):
        self.add(self.array, f"{op} {self.value} : {self.type} to RESULT", element=element)

    def transpose(self):
        op = f"linalg.transpose ins({self.value} : {self.type}) outs(EXTRA : RESULT)"
        self.add(self.array.T, f"{op} permutation = [1, 0]", "tensor.empty() : RESULT")

    def slice(self, top, left, step=1, rows=None):
        part = self.array[top:, left::step][:rows]
        window = f"[{top}, {left}] {list(part.shape)} [1, {step}]"
        self.add(part, f"tensor.extract_slice {self.value}{window} : {self.type} to RESULT")

    def pad(self, low, high):
        zero = "0" if self.element[0] == "i" else "0.0"
        body = "{ ^bb0(%i: index, %j: index): tensor.yield EXTRA : " + self.element + " }"
        self.add(
            np.pad(self.array, list(zip(low, high, strict=True))),
            f"tensor.pad {self.value} low{low} high{high} {body} : {self.type} to RESULT",
            f"arith.constant {zero} : {self.element}",
        )

    def pad_to_rows(self, rows):
        """Pads or cuts."""
        if rows > len(self.array):
            self.pad([0, 0], [rows - len(self.array), 0])
        else:
            self.slice(0, 0, rows=rows)

    def swap_extents(self):
        shape = list(self.array.shape[::-1])
        flat = f"tensor.collapse_shape {self.value} [[0, 1]] : {self.type} into RESULT"
        self.add(self.array.ravel(), flat)
        op = f"tensor.expand_shape {self.value} [[0, 1]] output_shape {shape}"
        self.add(self.array.reshape(shape), f"{op} : {self.type} into RESULT")

    def add_random(self, rng, count):
        has_stepped = False
        for kind in rng.integers(0, 4, count):
            first, second = rng.integers(0, 3, (2, 2)).tolist()
            if kind == 0:
                self.transpose()
            elif kind == 1:
                self.slice(*first, step=1 if has_stepped else 2)
                has_stepped = True
            elif kind == 2:
                self.pad(first, second)
            else:
                self.swap_extents()

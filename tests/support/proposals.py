"""Proposals for tests. They were written for the tests, and stand for no model's work."""

import json
import re
from pathlib import Path

from sdtvm.llm import prompt
from sdtvm.llm.proposal import KINDS


def reply(code, kind="strategy", name="mine", idea="An idea."):
    return json.dumps({"idea": idea, "kind": kind, "name": name, "code": code})


def taught(page="row_wise"):
    """The examples in the model's instructions, by kind."""
    text = Path(prompt.__file__).with_name(f"instructions_{page}.md").read_text()
    kinds = KINDS if page == "row_wise" else ("primitive", "strategy")
    return dict(zip(kinds, re.findall(r"```python\n(.*?)```", text, re.DOTALL), strict=True))


def plain(before="", base="row_split", body="pass"):
    """The base's first plan and nothing new, after the statements `before`."""
    return f"""
from sdtvm.strategy import *
{before}
class Proposed(refinement_of({base!r})):
    def plans(self, task):
        return [next(iter(super().plans(task)))]

    {body}
"""


_BY_ROWS = """
import numpy as np
from tvm import tirx
from sdtvm.strategy import *

class Proposed(Direct):
    def plans(self, task):
        return [Plan(self.name, Settings(), Tiling(32))]

    def formats(self, plan):
        return [Csr(32)]

    def write_block(self, frame, plan, target):
        starts, columns = frame.array("starts"), frame.array("columns")
        rows, column = frame.size("row_count"), frame.tile

        def native(body, *numbers):
            parameters = ", ".join(f"float p{{place}}" for place in range(len(numbers)))
            source = "__device__" * target.is_gpu + " float mine(" + parameters + ") {{" + body + "}}"
            return Intrinsic("mine", source)("float32", *(number.astype("float32") for number in numbers))

        for slot in [frame.slot] if target.is_gpu else emit.loop("slot", 0, 32):
            row = emit.let("row", frame.block * 32 + slot)
            with emit.when({takes}):
                total = emit.Variable("total", frame.identity)
                for entry in emit.loop("entry", starts[row], starts[row + 1]):
                    a, x = frame.values[entry], frame.X[columns[entry], column]
                    {inner}
                Y, own = frame.Y, total.value
                {store}
"""


def by_rows(
    takes="row < rows",
    inner="total.value = frame.fold(total.value, a, x)",
    store="frame.store(row, column, own)",
):
    """A sound kernel with a thread for each element of Y, for any target, unless a piece is replaced."""
    return _BY_ROWS.format(takes=takes, inner=inner, store=store)


SLOW = """
from sdtvm.strategy import *

class Slow(refinement_of("row_split")):
    name = "slow"

    def plans(self, task):
        return [next(iter(super().plans(task)))]

    def rewrite(self, func, plan, target):
        nap = Intrinsic("nap", "#include <unistd.h>\\nvoid nap(void) { usleep(20000); }")
        return func.with_body(ir.seq(emit.record(lambda: emit.do(nap("void"))), func.body))
"""
"""A library strategy that any sound proposal beats, however busy the machine."""

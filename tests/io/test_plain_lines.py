import random
import re

import pytest

from sdtvm.io.plain_lines import are_plain

PATTERNS = {"u": r"\d+", "i": r"-?\d+", "f": r"-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"}
NUMBERS = {"u": ["7", "123456"], "i": ["-3", "40"], "f": ["1", "-2.", ".5", "1.25e-3", "-6E+10", "3e5"]}


@pytest.mark.parametrize("kinds", ["uu", "uui", "uuf", "uuff", "f"])
def test_it_agrees_with_a_regular_expression(kinds):
    plain = re.compile(r"[ \t]*(" + r"[ \t]+".join(PATTERNS[kind] for kind in kinds) + r")?[ \t]*\r?")
    rng, verdicts = random.Random(0), set()
    for _ in range(1000):
        lines = [" ".join(rng.choice(NUMBERS[kind]) for kind in kinds) for _ in range(rng.randint(1, 20))]
        characters = list("\n".join(lines))
        for _ in range(rng.randint(0, 2)):
            place = rng.randrange(len(characters))
            characters[place : place + rng.randint(0, 1)] = rng.choice("0 \t\r\n.eED+-,%\0/:")
        text = "".join(characters)
        expected = all(plain.fullmatch(line) for line in text.split("\n"))
        assert are_plain(text.encode() + b"\n", kinds) == expected, repr(text)
        verdicts.add(expected)
    assert verdicts == {True, False}


@pytest.mark.parametrize("digits", [63, 64, 65, 128, 200])
def test_a_long_number_hides_no_fault(digits):
    assert not are_plain(b"1\n" + b"1" * digits + b"x\n2\n", "f")

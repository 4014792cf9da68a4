"""Messages that hold the arguments of their remedies."""

import pickle

import pytest

from sdtvm.cli.remedies import with_options
from sdtvm.errors import InputError
from sdtvm.errors.remedies import argument, message_of


@pytest.mark.parametrize(
    ("name", "value", "in_python", "in_a_shell"),
    [
        ("overwrite", True, "overwrite=True", "--overwrite"),
        ("dtype", "float64", 'dtype="float64"', "--dtype float64"),
        ("columns", None, "columns=", "--columns"),
        ("columns", (0, 1, "größe"), 'columns=(0, 1, "größe")', "--columns '0,1,größe'"),
        ("columns", (0, 1, "a, b"), 'columns=(0, 1, "a, b")', "--columns '0,1,\"a, b\"'"),
        ("variable", '$(a "b")', 'variable="$(a \\"b\\")"', "--variable '$(a \"b\")'"),
    ],
)
def test_an_argument_has_two_spellings(name, value, in_python, in_a_shell):
    message = "pass " + argument(name, value) + " then"
    assert (message, with_options(message)) == (f"pass {in_python} then", f"pass {in_a_shell} then")


def test_arguments_survive_a_prefix_and_pickling():
    cause = InputError("pass " + argument("dtype", "float64") + ", or " + argument("dtype", "float32"))
    error = pickle.loads(pickle.dumps(InputError('dtype="a".mtx: ' + message_of(cause))))
    text = 'dtype="a".mtx: pass dtype="float64", or dtype="float32"'
    assert (str(error), error.args, repr(error)) == (text, (text,), repr(InputError(text)))
    assert with_options(message_of(error)) == 'dtype="a".mtx: pass --dtype float64, or --dtype float32'


@pytest.mark.parametrize("error", [InputError(), InputError("overwrite=True"), OSError(2, "no", "columns=")])
def test_any_other_error_is_shown_as_it_is(error):
    assert with_options(message_of(error)) == str(error)

import dataclasses
import pickle

import pytest

import sdtvm
from sdtvm.strategy import Plan, Settings
from tests.support.plans import three_parts


def test_a_plan_is_frozen_hashable_data():
    plan = three_parts()
    assert {plan: 1}[Plan.from_json(plan.to_json())] == {plan: 1}[pickle.loads(pickle.dumps(plan))] == 1
    assert plan != three_parts(vector=2)
    assert hash(Settings(a=1, b=2)) == hash(Settings(b=2, a=1))
    with pytest.raises(dataclasses.FrozenInstanceError):
        plan.strategy = "lanes"
    with pytest.raises(AttributeError):
        plan.representation.run = 4


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"strategy": "lanes"}',
        *(
            three_parts().to_json().replace(*change)
            for change in [("32", "33"), ('"ahead": false', '"ahead": "no"')]
        ),
    ],
)
def test_other_text_is_refused(text):
    with pytest.raises(sdtvm.InputError, match="not a Plan"):
        Plan.from_json(text)

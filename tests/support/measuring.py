"""The measuring loop in this process, on a task that came as a measuring process gets it."""

from sdtvm.measure.description import Description
from sdtvm.measure.loop import Measurer


def measurer_for(task, folder):
    Description.of(task).save(folder / "task")
    return Measurer.open(Description.load(folder / "task"))

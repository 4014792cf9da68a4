"""The three places where a test can run a kernel."""

from dataclasses import dataclass

import pytest

import sdtvm


def has_gpu():
    from sdtvm.machine.target import as_target

    return as_target(None).is_gpu


def stand_in(monkeypatch, open_device):
    """Kernels run on what this opens. Their matrices stay on the host, even where there is a real GPU."""
    monkeypatch.setattr("sdtvm.kernel.recipe.open_device", open_device)
    monkeypatch.setattr("sdtvm.task.present_gpu", lambda *_: None)


@dataclass(frozen=True)
class Backend:
    target: str
    is_emulated: bool = False

    def activate(self, monkeypatch):
        if self.is_emulated:
            from tests.support.emulator import EmulatedGpu

            stand_in(monkeypatch, lambda *_: EmulatedGpu())
        elif self.target == "cuda" and not has_gpu():
            pytest.skip("needs a GPU")
        return self

    def build(self, op, A, **options):
        return sdtvm.build(op, A, target=self.target, **options)

    def results(self, kernel, *operands):
        """The product twice over. The emulator runs the second with blocks and threads in reverse order."""
        first = kernel(*operands)
        if self.is_emulated:
            kernel._device.backwards = not kernel._device.backwards
        return first, kernel(*operands)


BACKENDS = {
    "cpu": Backend("llvm"),
    "emulated": Backend("cuda -arch=sm_90", is_emulated=True),
    "real_gpu": Backend("cuda"),
}

"""The commands that serve the search: measuring for others, training its models, adding a strategy."""

from __future__ import annotations

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from sdtvm.cli.cache_files import WEIGHTS
from sdtvm.cli.options import JsonOption, OverwriteOption, TargetOption
from sdtvm.cli.output import require_output, show, working
from sdtvm.errors import Error, InputError
from sdtvm.errors.text import escaped
from sdtvm.storage.outputs import require_replaceable


def serve(
    key: Annotated[str, typer.Option(help="What clients ask the tracker for. One for each kind of device.")],
    tracker: Annotated[str, typer.Option(help="The TVM RPC tracker, as host:port.")] = "127.0.0.1:9190",
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
) -> None:
    """Measure candidates for tuning sessions elsewhere. They need the secret in the file that it names."""
    from sdtvm.measure.rpc import serve as server
    from sdtvm.measure.rpc.tracker import Address

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%X")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server.serve(Address.parse(tracker), key, host, port)


def collect(
    out: Annotated[Path, typer.Argument(dir_okay=False, help="A .jsonl file. An existing one is resumed.")],
    matrices: Annotated[
        Path | None,
        typer.Option(exists=True, file_okay=False, help=".mtx and .npz files, a subfolder a family."),
    ] = None,
    generated: Annotated[bool, typer.Option(help="Measure the generated families too.")] = True,
    target: TargetOption = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Processes that compile and pack.")] = None,
    timeout: Annotated[float | None, typer.Option(min=0, help="Stop after so many seconds.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Time the plans of many tasks on this machine, to train on."""
    from sdtvm.machine.devices import require_device
    from sdtvm.machine.target import as_target
    from sdtvm.tuning import collect as collector

    require_device(machine := as_target(target))
    orders = collector.orders(matrices, machine, generated)
    counts = {"measured": 0, "skipped": 0}
    for order, outcome in collector.collect(orders, machine, out, jobs, timeout):
        counts["skipped" if isinstance(outcome, Error) else "measured"] += 1
        result = f"skipped: {outcome}" if isinstance(outcome, Error) else f"{len(outcome.timings)} plans"
        line = escaped(f"{order.matrix} {order.options}: {result}")
        print(line, file=sys.stderr if as_json else sys.stdout, flush=True)
    if as_json:
        show(as_json, {"measurements": str(out)} | counts, [])


def train(
    measurements: Annotated[list[Path], typer.Argument(help="Files from `collect`, plain or .xz.")],
    out: Annotated[Path | None, typer.Option(help="By default the cache, where builds find them.")] = None,
    overwrite: OverwriteOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit the energy model and the XGBoost model to measurements."""
    from sdtvm.cost_model import training
    from sdtvm.cost_model.measurements import read_measurements
    from sdtvm.cost_model.weights import own_weights_path

    if out:
        out = require_output(out, *measurements)
    tasks = [task for path in measurements for task in read_measurements(path)]
    if not tasks:
        raise InputError("these files hold no measured task; run `sdtvm collect` first")
    require_replaceable(path := out or own_weights_path(tasks[0].limits), WEIGHTS, overwrite)
    with working("training"):
        weights = training.train(tasks)
    weights.save(path)
    result = {"weights": str(path), "trained_on": weights.trained_on}
    show(as_json, result, [f"wrote {path}, trained on {weights.trained_on}"])


def adopt(
    file: Annotated[Path, typer.Argument(help="A strategy file. It is Python, and runs with your rights.")],
    as_json: JsonOption = False,
) -> None:
    """Add a strategy to those that every later session tries."""
    from sdtvm import strategy

    path = strategy.adopt(file)
    show(as_json, {"strategy": str(path)}, [f"adopted as {path}; delete that file to undo it"])

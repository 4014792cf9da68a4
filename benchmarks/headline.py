"""The manual's headline, from the files that the speed and SpGEMM benchmarks have written."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.product_report import product_report
from benchmarks.products import ProductResult
from benchmarks.report import report
from benchmarks.results import describe
from benchmarks.speed import Result
from sdtvm.errors import InputError

_COMMON = "gpu", "cusparse", "dtype", "precision", "assume_finite"
"""The settings in which files must agree for their figures to share a mean."""


@dataclass(frozen=True)
class Headline:
    results: list[Result]
    products: list[ProductResult]
    """They have their own tables, and no part in the mean or the plot."""
    settings: list[dict[str, Any]]
    """One for each file."""

    @property
    def baseline(self) -> str:
        setting = self.settings[0]
        if "cusparse" not in setting:
            return f"the best baseline, {setting['cpu']}"
        return f"the best algorithm of cuSPARSE {setting['cusparse']}, {setting['gpu']}"

    @property
    def tables(self) -> str:
        sections = ["".join(f"- {describe(setting)}\n" for setting in self.settings)]
        sections += [report(self.results)] if self.results else []
        sections += ["## SpGEMM\n", product_report(self.products)] if self.products else []
        return "\n".join(sections)


def read_headline(files: Sequence[Path]) -> Headline:
    """A later file's task replaces an earlier one's, so that a run can be finished in parts."""
    results: dict[tuple[str, int], Result] = {}
    products: dict[str, ProductResult] = {}
    settings = []
    for file in files:
        try:
            content = json.loads(file.read_text())
            settings.append(content["setting"])
            for fields in content["results"]:
                if "k" in fields:
                    results[fields["matrix"], fields["k"]] = Result(**fields)
                else:
                    products[fields["matrix"]] = ProductResult.from_json(fields)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{file} is not from this version's speed or spgemm; run that again") from error
    for name in _COMMON:
        if len(found := {str(setting[name]) for setting in settings if name in setting}) > 1:
            raise InputError(
                f"the files differ in their {name}: {' and '.join(sorted(found))}; name those of one"
            )
    return Headline(
        [results[key] for key in sorted(results)], [products[key] for key in sorted(products)], settings
    )

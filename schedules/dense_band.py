"""SpGEMM with a dense accumulator over each row's band of columns, for meshes and for full results."""

from collections.abc import Iterator

from sdtvm.strategy import Plan, SpgemmStrategy, SpgemmTask, spgemm_plans
from sdtvm.strategy import accumulators as use


class DenseBand(SpgemmStrategy):
    name = "dense_band"
    packs_on_device = True

    def promise(self, task: SpgemmTask) -> float:
        totals = task.product.totals
        return 0.1 if totals.window <= 4 * totals.products else 0.02

    def plans(self, task: SpgemmTask) -> Iterator[Plan]:
        return spgemm_plans(task, self.name, without=("ways", "merged_products", "sweep", "slack"))

    def finders(self, plan: Plan) -> list[use.Finder]:
        return [use.Masks()]

    def placers(self, plan: Plan) -> list[use.Placer]:
        return [use.Band()]

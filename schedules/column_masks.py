"""SpGEMM after HSMU-SpGEMM: masks give each row's sorted columns, and a column's rank gives its slot."""

from collections.abc import Iterator

from sdtvm.strategy import Plan, SpgemmStrategy, SpgemmTask, spgemm_plans
from sdtvm.strategy import accumulators as use


class ColumnMasks(SpgemmStrategy):
    name = "column_masks"
    packs_on_device = True

    def promise(self, task: SpgemmTask) -> float:
        return 0.1

    def plans(self, task: SpgemmTask) -> Iterator[Plan]:
        return spgemm_plans(task, self.name, without=("ways", "merged_products"))

    def finders(self, plan: Plan) -> list[use.Finder]:
        return [use.TieredMasks(), use.Masks()]

    def placers(self, plan: Plan) -> list[use.Placer]:
        return [use.Rank(), use.Search()]

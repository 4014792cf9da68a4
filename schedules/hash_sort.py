"""SpGEMM with a hash table and a sort, whose cost does not depend on how far apart the columns lie."""

from collections.abc import Iterator

from sdtvm.strategy import Plan, SpgemmStrategy, SpgemmTask, spgemm_plans
from sdtvm.strategy import accumulators as use


class HashSort(SpgemmStrategy):
    name = "hash_sort"
    packs_on_device = True

    def promise(self, task: SpgemmTask) -> float:
        totals = task.product.totals
        return 0.1 if totals.window_words > 32 * totals.mask_products else 0.02

    def plans(self, task: SpgemmTask) -> Iterator[Plan]:
        return spgemm_plans(task, self.name, without=("ways", "merged_products", "sweep", "slack"))

    def finders(self, plan: Plan) -> list[use.Finder]:
        return [use.HashTable(), use.Masks()]

    def placers(self, plan: Plan) -> list[use.Placer]:
        return [use.Search()]

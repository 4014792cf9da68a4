"""SpGEMM's values from a map of the products, for a structure that is filled again and again."""

from collections.abc import Iterator
from dataclasses import replace

from sdtvm.strategy import Plan, Refusal, Settings, SpgemmStrategy, SpgemmTask, map_share, spgemm_plans
from sdtvm.strategy import accumulators as use

_LEAST_SHARE = 0.5  # of the products; a mapped one takes about half the time


class ProductMap(SpgemmStrategy):
    """The accumulators find the columns, and add up the rows whose map would be too large."""

    name = "product_map"
    packs_on_device = True

    def promise(self, task: SpgemmTask) -> float:
        return 2.0 if task.mode == "values" and task.target.is_gpu else 0.0

    def plans(self, task: SpgemmTask) -> Iterator[Plan]:
        product, entries = task.product, max(task.product.A.pattern.nnz, 1)
        if (share := map_share(task)) < _LEAST_SHARE:
            raise Refusal(f"the workspace has room to map only about {share:.0%} of the products")
        if (length := product.totals.products / entries) > 256 and product.compression > 3:
            raise Refusal(
                f"rows of B hold {length:,.0f} entries and overlap much, so a dense accumulator is faster"
            )
        plan = next(spgemm_plans(task, self.name, without=("ways", "merged_products")))
        for threads in (128, 64):
            yield replace(plan, representation=Settings(**plan.representation, map_threads=threads))

    def finders(self, plan: Plan) -> list[use.Finder]:
        return [use.TieredMasks(), use.HashTable(), use.Masks()]

    def placers(self, plan: Plan) -> list[use.Placer]:
        return [use.Band(), use.Rank(), use.Search()]

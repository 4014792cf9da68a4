"""SpGEMM with every accumulator: each row gets the cheapest that holds it."""

from sdtvm.strategy import Plan, SpgemmStrategy, SpgemmTask
from sdtvm.strategy import accumulators as use


class MixedBins(SpgemmStrategy):
    name = "mixed_bins"
    packs_on_device = True

    def promise(self, task: SpgemmTask) -> float:
        return 1.0

    def finders(self, plan: Plan) -> list[use.Finder]:
        return [use.Merge(plan.representation.ways), use.TieredMasks(), use.HashTable(), use.Masks()]

    def placers(self, plan: Plan) -> list[use.Placer]:
        return [use.Merge(plan.representation.ways), use.Band(), use.Rank(), use.Search()]

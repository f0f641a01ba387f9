"""A run's `quant` settings as the recipe that makes its quantizers."""

from w2l.config import QuantConfig
from w2l.errors import InputError
from w2l.quant.conversion.recipe import Recipe
from w2l.schema import did_you_mean

SAMPLE_EVERY = 4  # neighbouring frames are alike, so a quarter of them describes a range well
SHARED = ("per_channel", "products_only", "keep_float", "bits", "rule")
WIDTHS = ("weight_bits", "pointwise_bits", "activation_bits", "edge_bits")


class Quantizers(Recipe):
    def __init__(self, config: QuantConfig) -> None:
        super().__init__(
            **{key: getattr(config, key) for key in (*SHARED, *WIDTHS)},
            # A saved range means what it meant only on the grid that it was trained for.
            all_codes_up_to=4 if config.pointwise_bits else 2 if config.budget_bytes else 0,
            settings={"initial_range": (0.0, 1.0), "local_weight": config.local_weight},
            sample_every=SAMPLE_EVERY,
        )
        self.config = config

    def check_names(self) -> None:
        for name in self.bits.keys() - self.names:
            raise InputError(
                f"quant.bits names {name}, which the model lacks; {did_you_mean(name, self.names)}"
            )

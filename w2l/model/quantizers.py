"""Makes each quantizer with the bit width and rule that the config gives it."""

from w2l.config import QuantConfig
from w2l.errors import InputError
from w2l.quant import FakeQuant
from w2l.schema import did_you_mean

SAMPLE_EVERY = 4  # neighbouring frames are alike, so a quarter of them describes a range well


class Quantizers:
    """Names are `layer.tensor`, and `config.bits` may name either the whole or the layer."""

    def __init__(self, config: QuantConfig) -> None:
        self.config = config
        self.names: set[str] = set()

    def weights(self, name: str, edge: bool = False) -> FakeQuant:
        bits = self.config.edge_bits if edge else self.config.weight_bits
        return self._make(name, bits, per_channel=self.config.per_channel, sample_every=1)

    def activation(self, name: str, edge: bool = False) -> FakeQuant:
        bits = self.config.edge_bits if edge else self.config.activation_bits
        return self._make(name, bits, per_channel=False, sample_every=SAMPLE_EVERY)

    def _make(self, name: str, bits: int, per_channel: bool, sample_every: int) -> FakeQuant:
        config, layer = self.config, name.rpartition(".")[0] or name
        self.names |= {name, layer}
        quantizer = FakeQuant(
            bits=config.bits.get(name, config.bits.get(layer, bits)),
            rule=config.rule,
            initial_range=(0.0, 1.0),
            per_channel=per_channel,
            local_weight=config.local_weight,
            sample_every=sample_every,
            name=name,
        )
        quantizer.pinned = False  # 0..1 only holds the place until `quant.init` has had its say
        return quantizer

    def check_all_bits_were_used(self) -> None:
        for name in self.config.bits.keys() - self.names:
            raise InputError(
                f"quant.bits names {name}, which the model lacks; {did_you_mean(name, self.names)}"
            )

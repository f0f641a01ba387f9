"""From a scheme and the user's choices by name to quantizers, for `quantize` and runs alike."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from w2l.errors import InputError
from w2l.quant.layers.fake_quant import FakeQuant
from w2l.schema import did_you_mean

SCHEMES: dict[str, dict[str, Any]] = {
    "u8": {},
    "int8": {"per_channel": True},
    "w4": {"per_channel": True, "pointwise_bits": 4},
    "w2": {"per_channel": True, "pointwise_bits": 2},
    "w8a8": {"per_channel": True, "products_only": True},
    "dynamic": {"dynamic": True},
    "dynamic_w4": {"dynamic": True, "pointwise_bits": 4},
    "dynamic_w2": {"dynamic": True, "pointwise_bits": 2},
    "auto": {},
}


@dataclass(eq=False)
class Recipe:
    """Quantizers are named `layer.tensor`. An `edge` one is for the input, the output, or the first
    or last kernel."""

    scheme: str = "u8"
    dynamic: bool = False  # only weights have grids, and XNNPACK quantizes each frame as it runs
    budget_bytes: int | None = None  # which a dynamic scheme meets by mixing widths
    per_channel: bool = False  # int8 weights with a range for each channel, in place of uint8
    products_only: bool = False  # all but convolutions and dense layers stays in float
    weight_bits: int = 8
    pointwise_bits: int | None = None  # for dense layers and 1x1 convolutions, if they differ
    activation_bits: int = 8
    edge_bits: int = 8
    all_codes_up_to: int = 4  # weights of at most so many bits also take their lowest code
    bits: Mapping[str, int] = field(default_factory=dict)  # a layer's name stands for its weights
    rule: str = "learned"
    rules: Mapping[str, str] = field(default_factory=dict)  # a layer's name stands for all of it
    keep_float: Collection[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # for every FakeQuant
    sample_every: int = 1  # of the frames that an activation's range is judged by
    names: set[str] = field(default_factory=set)  # of what it has made, and of their layers
    _weighted: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, scheme: str, **choices: Any) -> "Recipe":
        if scheme not in SCHEMES:
            raise InputError(f"there is no scheme {scheme}; {did_you_mean(scheme, SCHEMES)}")
        return cls(scheme, **SCHEMES[scheme] | choices)

    def under(self, scheme: str) -> "Recipe":
        """The user's choices, with another scheme."""
        choices = ("bits", "rule", "rules", "keep_float", "budget_bytes")
        return Recipe.of(scheme, **{key: getattr(self, key) for key in choices})

    @property
    def is_narrow(self) -> bool:
        return bool(self.pointwise_bits or self.budget_bytes or min([8, *self.bits.values()]) < 8)

    @property
    def names_a_range(self) -> bool:
        return bool(self.bits or self.rules or self.rule != "learned")

    def weights(
        self, name: str, edge: bool = False, pointwise: bool = False, per_channel: bool = False
    ) -> FakeQuant:
        self._weighted.add(layer := _layer_of(name))
        usual = self.edge_bits if edge else (pointwise and self.pointwise_bits) or self.weight_bits
        bits = self.bits.get(name, self.bits.get(layer, usual))
        all_codes = bits <= self.all_codes_up_to
        return self._make(
            name, bits, per_channel=self.per_channel or per_channel, all_codes=all_codes
        )

    def activation(self, name: str, edge: bool = False) -> FakeQuant:
        bits, layer = self.edge_bits if edge else self.activation_bits, _layer_of(name)
        if layer not in self._weighted:
            bits = self.bits.get(layer, bits)
        return self._make(name, self.bits.get(name, bits), sample_every=self.sample_every)

    def _make(self, name: str, bits: int, **options: Any) -> FakeQuant:
        self.names |= {name, _layer_of(name)}
        rule = self.rules.get(name, self.rules.get(_layer_of(name), self.rule))
        quantizer = FakeQuant(bits, rule, name=name, **self.settings, **options)
        quantizer.pinned = False  # a start in `settings` only holds the place
        return quantizer

    def check_names(self) -> None:
        for name in {*self.bits, *self.rules} - self.names:
            raise InputError(
                f"no layer with a range is named {name}; {did_you_mean(name, self.names)}"
            )


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0] or name

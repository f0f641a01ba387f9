"""How many bits each kernel gets under a dynamic scheme."""

from w2l.errors import InputError
from w2l.graph.front_end import before_logarithms
from w2l.graph.kinds import PRODUCTS
from w2l.graph.records import Graph, Op
from w2l.quant.conversion.recipe import Recipe
from w2l.readers.float_file import data_in
from w2l.schema import did_you_mean

FEW = 4096  # weights; a convolution that computes in float anyway keeps so few as they are

Widths = dict[Op, int]  # the products that it leaves out stay in float


def names_of(op: Op) -> list[str]:
    """The most particular first."""
    return [f"{op.origin.name}.weights", op.origin.name, *reversed(op.origin.within)]


def widths_for(graph: Graph, recipe: Recipe) -> Widths:
    """Only dense layers go below 8 bits, and neither the first nor the last one does."""
    known = {name for op in graph.ops for name in names_of(op)} | {"input", "output"}
    for name in {*recipe.keep_float, *recipe.bits} - known:
        raise InputError(f"no layer is named {name}; {did_you_mean(name, known)}")
    products, data = [op for op in graph.ops if op.kind in PRODUCTS], data_in(graph)
    on_data, widths = [op for op in products if op.output in data], {}
    unrounded = before_logarithms(graph)
    for op in products:
        small = op.kind == "conv" and (
            op.options["kernel"].size < FEW or op.inputs[0].shape[-1] == 1
        )
        if small or op.output in unrounded or {*names_of(op)} & {*recipe.keep_float}:
            continue
        narrow = op.kind == "dense" and op not in (on_data[:1] + on_data[-1:])
        chosen = [recipe.bits[name] for name in names_of(op) if name in recipe.bits]
        widths[op] = (*chosen, recipe.pointwise_bits or 8 if narrow else 8)[0]
        if widths[op] not in ((8, 4, 2) if op.kind == "dense" else (8,)):
            raise InputError(
                f"{op.origin.name} cannot have {widths[op]} bits; a dense layer or a 1-D convolution "
                "takes 8, 4 or 2, and any other only 8"
            )
    return widths

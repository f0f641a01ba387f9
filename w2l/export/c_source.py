"""A model file and its tables as C source, for `c/include/w2l.h`, so that a chip parses no JSON."""

import textwrap
from collections.abc import Iterable

import numpy as np

from w2l.errors import InputError
from w2l.runtime.model.file import ModelFile, op_name, unpack
from w2l.runtime.model.network import Network
from w2l.schema import version_needed

# TFLite Micro's resolver names its methods for the ops in CamelCase, but for these.
IRREGULAR = {"Conv2d": "Conv2D", "Pool2d": "Pool2D", "Matmul": "MatMul", "Cumsum": "CumSum"}


def _array(kind: str, name: str, values: Iterable[str], shared: bool = False) -> str:
    body = textwrap.indent(textwrap.fill(", ".join(values) or "0", 96), "    ")
    return f"{'' if shared else 'static '}const {kind} {name} = {{\n{body}\n}};\n"


def _float(value: float) -> str:
    return f"{np.format_float_scientific(np.float32(value), trim='0')}f"


def _string(text: str) -> str:
    """Every byte in octal, so that no letter can mean anything to the compiler."""
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode()) + '"'


def c_source(file: ModelFile, name: str, arena_bytes: int | None) -> dict[str, str]:
    """The header and the source, by suffix."""
    front_end = file.metadata.front_end
    if version_needed(file.metadata) > 1 or front_end.fft_size & (front_end.fft_size - 1):
        raise InputError(
            "the C library lacks this front end, or a blank that is not last; export it with "
            "export=int8_stream export.chunk_frames=4, and write the client from docs/porting.md"
        )
    return {".h": _header(file, name, arena_bytes), ".c": _source(file, name)}


def _header(file: ModelFile, name: str, arena_bytes: int | None) -> str:
    model, guard = unpack(file.content), name.upper()
    ops = sorted({op_name(model, operator) for operator in model.subgraphs[0].operators})
    calls = ", ".join(f"(resolver).Add{op.title().replace('_', '')}()" for op in ops)
    for regular, irregular in IRREGULAR.items():
        calls = calls.replace(regular, irregular)
    arena = f"#define {guard}_ARENA_BYTES {arena_bytes} /* on a 64-bit host */\n" * bool(
        arena_bytes
    )
    return f"""/* Written by w2l export. */
#ifndef {guard}_H
#define {guard}_H

#include "w2l.h"

/* For a tflite::MicroMutableOpResolver<{guard}_OP_COUNT>: {", ".join(ops)}. */
#define {guard}_OP_COUNT {len(ops)}
#define {guard}_ADD_OPS(resolver) ({calls})
{arena}
#ifdef __cplusplus
extern "C" {{
#endif
extern const w2l_model {name}_model;
extern const uint8_t {name}_tflite[{len(file.content)}];
#ifdef __cplusplus
}}
#endif
#endif
"""


def _source(file: ModelFile, name: str) -> str:
    metadata, front_end, network = file.metadata, file.metadata.front_end, Network(file)
    bands = front_end.mel_bands
    floats = {
        "window": front_end.window,
        "band_weights": [weight for band in bands for weight in band.weights],
        "dct": [value for row in front_end.dct for value in row],
        "mean": front_end.mean,
        "deviation": front_end.deviation,
    }
    tables = {key: ("w2l_real", map(_float, values)) for key, values in floats.items()} | {
        "first_bins": ("uint16_t", (str(band.first_bin) for band in bands)),
        "band_lengths": ("uint16_t", (str(len(band.weights)) for band in bands)),
        "letters": ("char *const", map(_string, metadata.alphabet)),
        "states": ("w2l_state", (f"{{{s.size},{s.flat[0]}}}" for s in network.initial_state)),
    }
    fields = {key: getattr(front_end, key) for key in ("sample_rate", "hop", "fft_size")}
    geometry = ("stride", "look_ahead", "receptive_field", "chunk_frames")
    fields |= {key: getattr(metadata, key) for key in geometry} | {key: key for key in tables}
    fields |= vars(file.word_shift) | {
        "window_length": len(front_end.window),
        "bands": len(bands),
        "floor": _float(front_end.floor),
        "cepstra": len(front_end.dct),
        "classes": len(metadata.alphabet) + 1,
        "space": metadata.alphabet.index(" "),
        "input": f"{{{_float(network.input_scale)},{network.input_zero}}}",
        "output": f"{{{_float(network.output_scale)},{network.output_zero}}}",
        "state_count": len(network.initial_state),
    }
    flatbuffer = f"{name}_tflite[] __attribute__((aligned(16)))"
    parts = [
        f'/* Written by w2l export. */\n#include "{name}.h"\n',
        *(_array(kind, f"{key}[]", values) for key, (kind, values) in tables.items()),
        _array("w2l_model", f"{name}_model", (f".{k}={v}" for k, v in fields.items()), shared=True),
        _array("uint8_t", flatbuffer, map(str, file.content), shared=True),
    ]
    return "\n".join(parts)

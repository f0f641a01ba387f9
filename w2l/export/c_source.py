"""A model file as C source. A speech file has its tables too, for `c/include/w2l.h`."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from w2l.errors import InputError
from w2l.runtime.model.file import ModelFile, op_name, unpack
from w2l.runtime.model.network import Network, Runner
from w2l.schema import version_needed

# TFLite Micro's resolver names its methods for the ops in CamelCase, but for these.
IRREGULAR = {"Conv2d": "Conv2D", "Pool2d": "Pool2D", "Matmul": "MatMul", "Cumsum": "CumSum"}
IRREGULAR |= {"Padv2": "PadV2"}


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
    declared = f'#include "w2l.h"\n\nextern const w2l_model {name}_model;\n'
    return _files(file.content, name, arena_bytes, declared, _tables(file, name))


def identifier(stem: str) -> str:
    """A file's name as C can take it."""
    if not re.fullmatch(r"[\w .+-]+", stem):
        raise InputError(f"{stem}.c is no name for C source; use letters, digits and _")
    return re.sub(r"^(?=\d)", "model_", re.sub(r"\W", "_", stem, flags=re.ASCII))


def of_any_file(
    content: bytes, stem: str, arena_bytes: int | None, golden: Sequence[Any]
) -> dict[str, str]:
    """It needs no library of w2l's. `golden` has pairs of inputs and outputs."""
    name, runner, arrays = identifier(stem), Runner(content), []
    declared = [f"#define {name.upper()}_GOLDEN_COUNT {len(golden)}"]
    for side, (kind, ends) in enumerate((("input", runner.inputs), ("output", runner.outputs))):
        declared.append(f"\n#define {name.upper()}_{kind.upper()}_COUNT {len(ends)}")
        for place, (key, end) in enumerate(zip(runner.names()[side], ends, strict=True)):
            (scale, zero), macro = end["quantization"], f"{name}_{kind}{place}".upper()
            size, values = int(np.prod(end["shape"])), [pair[side][place] for pair in golden]
            ctype, spelt = ("float", _float) if not scale else (f"{end['dtype'].__name__}_t", str)
            array = f"{name}_golden_{kind}{place}[{len(golden)} * {macro}_SIZE]"
            declared += [
                f"/* {re.sub(r'[^A-Za-z0-9_]', '_', key)}: {ctype} {end['shape'].tolist()} */",
                f"#define {macro}_SIZE {size}",
                *[f"#define {macro}_SCALE {_float(scale)}"] * bool(scale),
                *[f"#define {macro}_ZERO_POINT ({zero})"] * bool(scale),
                f"extern const {ctype} {array};",
            ]
            arrays.append(_array(ctype, array, map(spelt, np.ravel(values)), shared=True))
    return _files(content, stem, arena_bytes, "\n".join(declared) + "\n", arrays)


def _files(
    content: bytes, stem: str, arena_bytes: int | None, declared: str, arrays: Sequence[str]
) -> dict[str, str]:
    name = identifier(stem)
    flatbuffer = f"{name}_tflite[] __attribute__((aligned(16)))"
    parts = [f'/* Written by w2l. */\n#include "{stem}.h"\n', *arrays]
    parts.append(_array("uint8_t", flatbuffer, map(str, content), shared=True))
    return {".h": _header(content, name, arena_bytes, declared), ".c": "\n".join(parts)}


def _header(content: bytes, name: str, arena_bytes: int | None, declared: str) -> str:
    model, guard = unpack(content), name.upper()
    ops = sorted({op_name(model, operator) for operator in model.subgraphs[0].operators})
    calls = ", ".join(f"(resolver).Add{op.title().replace('_', '')}()" for op in ops)
    for regular, irregular in IRREGULAR.items():
        calls = calls.replace(regular, irregular)
    arena = f"#define {guard}_ARENA_BYTES {arena_bytes} /* on a 64-bit host */\n" * bool(
        arena_bytes
    )
    return f"""/* Written by w2l. */
#ifndef {guard}_MODEL_H
#define {guard}_MODEL_H

#include <stdint.h>

/* For a tflite::MicroMutableOpResolver<{guard}_OP_COUNT>: {", ".join(ops)}. */
#define {guard}_OP_COUNT {len(ops)}
#define {guard}_ADD_OPS(resolver) ({calls})
{arena}
#ifdef __cplusplus
extern "C" {{
#endif
{declared}
extern const uint8_t {name}_tflite[{len(content)}];
#ifdef __cplusplus
}}
#endif
#endif
"""


def _tables(file: ModelFile, name: str) -> list[str]:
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
    return [
        *(_array(kind, f"{key}[]", values) for key, (kind, values) in tables.items()),
        _array("w2l_model", f"{name}_model", (f".{k}={v}" for k, v in fields.items()), shared=True),
    ]

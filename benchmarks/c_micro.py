"""The C library on an emulated Cortex-M4, with TFLite Micro on the host, and under the fuzzer."""

import ctypes
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import arguments
from w2l.assets import asset
from w2l.export.c_source import c_source
from w2l.runtime import Recognizer
from w2l.runtime.model.file import ModelFile
from w2l.runtime.model.inspection import inspect
from w2l.runtime.model.network import Network
from w2l.targets import micro
from w2l.targets.remote import RemoteInterpreter

C = Path(__file__).resolve().parent.parent / "c"
QEMU = "qemu-system-arm -M mps2-an386 -nographic -semihosting -icount shift=0"
Tensors = ctypes.POINTER(ctypes.POINTER(ctypes.c_uint8))
RunNetwork = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, Tensors, Tensors)
OnFinal = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.POINTER(ctypes.c_char_p))


class Options(ctypes.Structure):
    _fields_ = [("network", RunNetwork), ("on_final", OnFinal), ("defaults", ctypes.c_byte * 56)]


def golden() -> dict[str, Any]:
    return dict(json.loads(asset("models/an4_micro.golden.json").read_text()))


def write_c_source(folder: Path, file: ModelFile) -> None:
    for suffix, text in c_source(file, "micro", None).items():
        (folder / f"micro{suffix}").write_text(text)


def on_cortex_m4(folder: Path) -> dict[str, Any]:
    write_c_source(folder, ModelFile.read("an4_micro"))
    vectors = golden()
    for name, kind in (("pcm", "<i2"), ("input_codes", "u1"), ("output_codes", "u1")):
        np.array(vectors[name], kind).tofile(folder / name)
    subprocess.run(
        ["make", "-s", "-C", C, "cortex-m4", f"BUILD={folder}", f"MICRO={folder}"], check=True
    )
    command = f"{QEMU} -kernel cortex-m4.elf"
    out = subprocess.check_output(
        command.split(), cwd=folder, stdin=subprocess.DEVNULL, timeout=120
    )
    return dict(json.loads(out)) | {"seconds": len(vectors["pcm"]) / 16000}


def with_tflite_micro(folder: Path) -> list[str]:
    """The generated tables and the library, with TFLite Micro's Python wheel as the callback."""
    file = ModelFile.read("an4_micro")
    write_c_source(folder, file)
    sources = [*C.glob("src/*.c"), folder / "micro.c"]
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-I{C}/include", *sources, "-lm", "-o", folder / "w2l.so"],
        check=True,
    )
    library, finals = ctypes.CDLL(str(folder / "w2l.so")), []
    content = bytes((ctypes.c_uint8 * len(file.content)).in_dll(library, "micro_tflite"))
    shapes = [tuple(tensor["shape"]) for tensor in Network(file).runner.inputs]
    with RemoteInterpreter(micro.environment(), content) as interpreter:

        def run(user: Any, frames: int, inputs: Any, outputs: Any) -> int:
            given = [np.ctypeslib.as_array(inputs[i], shape) for i, shape in enumerate(shapes)]
            for index, result in enumerate(interpreter(given)):
                ctypes.memmove(outputs[index], result.tobytes(), result.size)
            return 0

        options = Options(
            RunNetwork(run), OnFinal(lambda user, text: finals.append(text[0].decode()))
        )
        model, memory = ctypes.c_int.in_dll(library, "micro_model"), (ctypes.c_double * 8192)()
        library.w2l_start(
            ctypes.byref(model), ctypes.byref(options), memory, ctypes.c_size_t(65536)
        )
        pcm = np.array(golden()["pcm"], np.int16)
        library.w2l_feed(memory, pcm.tobytes(), ctypes.c_size_t(len(pcm)))
        library.w2l_finish(memory)
    return finals


def fuzz(folder: Path, runs: int = -1, seconds: int = 0) -> int:
    """It starts from a small model file's metadata, a WAV header and two grammars."""
    subprocess.run(["make", "-s", "-C", C, "fuzz", f"BUILD={folder}"], check=True)
    fields = json.loads(ModelFile.read("an4").metadata.to_json()) | {"alphabet": ' a"é😀'}
    band = {"first_bin": 2, "weights": [0.5, 1]}
    fields["front_end"] |= {
        "hop": 16,
        "fft_size": 32,
        "window": [0.5] * 20,
        "mel_bands": [band] * 2,
    }
    fields["front_end"] |= {"dct": [[1, 2]], "mean": [0], "deviation": [1]}
    text = json.dumps(fields, separators=(",", ":")).encode()
    (seeds := folder / "seeds").mkdir()
    (seeds / "model").write_bytes(b"....TFL3" + len(text).to_bytes(4, "little") + text)
    header = b"RIFF....WAVEfmt \x10\0\0\0\1\0\2\0\x80\x3e\0\0......\x10\0data\x10\0\0\0"
    (seeds / "wav").write_bytes(header + bytes(16) + b"LISTw2l-crc32:")
    intent = {"data": [{"sentences": ["go [to] {1..3:room}"], "slots": {"fast": True}}]}
    both = Recognizer("an4", intents={"intents": {"Go": intent}}, wake="wake up")
    for name, grammar in (("intents", both.phrases), ("wake", both.wake)):
        (seeds / name).write_bytes(grammar.to_bytes() if grammar else b"")
    limits = [
        f"-runs={runs}",
        f"-max_total_time={seconds}",
        "-seed=1",
        "-rss_limit_mb=0",  # its peak would count the memory of the parent, too
        "-malloc_limit_mb=2048",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    return subprocess.run([folder / "fuzz", seeds, *limits], cwd=folder, check=False).returncode


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("--fuzz", type=int, metavar="SECONDS", help="only fuzz")
    seconds, file = parser.parse_args().fuzz, ModelFile.read("an4_micro")
    with tempfile.TemporaryDirectory() as name:
        if seconds:
            raise SystemExit(fuzz(Path(name), seconds=seconds))
        found = on_cortex_m4(Path(name))
        flags = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-O2", "-c"]
        subprocess.run(
            ["arm-none-eabi-gcc", *flags, f"-I{C}/include", *C.glob("src/*.c"), "micro.c"],
            cwd=name,
            check=True,
        )
        subprocess.run("arm-none-eabi-size *.o", shell=True, cwd=name, check=True)
        print(found, f"\n{found['instructions'] / found['seconds']:,.0f} instructions for a second")
        print(f"TFLite Micro on this host: {with_tflite_micro(Path(name))}")
    print(f"{len(file.content):,} bytes, with an arena of {micro.arena_bytes(file.content)}")
    print(f"{inspect(file).multiply_adds_per_second:,} multiply-adds a second")


if __name__ == "__main__":
    main()

"""Write the compiler's flags for the installed LiteRT into a file: `python litert_flags.py OUT`."""

import importlib.metadata
import sys
from pathlib import Path

VERSION = "2.4.1"  # linux/litert.c declares this release's C API


def main(out: str) -> None:
    found = next(iter(importlib.metadata.distributions(name="ai-edge-litert")), None)
    if found is None or found.version != VERSION:
        sys.exit(f"error: w2l-c needs ai-edge-litert {VERSION}; run make setup")
    library = Path(str(found.locate_file("ai_edge_litert/libLiteRt.so"))).resolve()
    flags = [f"-DLITERT_BYTES={library.stat().st_size}", f'-DLITERT_VERSION="{VERSION}"']
    flags += [f"-L{library.parent}", f"-Wl,-rpath,{library.parent}", "-lLiteRt"]
    Path(out).write_text("".join(f"'{flag}'\n" for flag in flags))


if __name__ == "__main__":
    main(sys.argv[1])

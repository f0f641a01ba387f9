"""`w2l grammar`."""

import json
import re
from argparse import Namespace
from pathlib import Path

from w2l.errors import InputError
from w2l.files import write_atomically
from w2l.runtime import Recognizer


def run(options: Namespace) -> int:
    out = Path(options.out)
    if out.is_file() and not out.read_bytes().startswith((b"w2lG", b"/* Written by w2l grammar")):
        raise InputError(f"{out}: it exists, and is no grammar; choose another name for OUT")
    given = {key: getattr(options, key) for key in ("phrases", "intents", "wake")}
    recognizer = Recognizer(options.model, **given)
    grammar = recognizer.phrases or recognizer.wake
    assert grammar
    content = grammar.to_bytes()
    write_atomically(out, _c_source(content, out.stem) if out.suffix == ".c" else content)
    sizes = {"states": len(grammar.graph.ends), "arcs": len(grammar.graph.arcs)}
    if options.json:
        print(json.dumps({"file": str(out), "bytes": len(content)} | sizes))
    else:
        print(f"Wrote {out}: a graph of {sizes['arcs']:,} letters, in {len(content):,} bytes.")
    return 0


def _c_source(content: bytes, stem: str) -> str:
    """Numbers alone, so that no phrase can mean anything to the compiler."""
    name = re.sub(r"^(?=\d|w2l(_read)?$)|\W", "_", stem, flags=re.ASCII) + "_grammar"
    rows = (content[start : start + 16] for start in range(0, len(content), 16))
    body = "".join(f"    {', '.join(map(str, row))},\n" for row in rows)
    return f"""/* Written by w2l grammar. Pass both to w2l_read_grammar. */
#include "w2l.h"

const uint8_t {name}[] __attribute__((aligned(4))) = {{
{body}}};
const size_t {name}_bytes = sizeof {name};
"""

"""Sentences drawn from Home Assistant's English templates: hassil's meaning, Python's and C's."""

import ctypes
import importlib
import json
import logging
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import hassil
import yaml
from hassil import expression as parts
from hassil.intents import RangeSlotList
from unicode_rbnf import RbnfEngine

from benchmarks.c_micro import C
from benchmarks.common import arguments
from w2l.runtime import Recognizer
from w2l.runtime.commands.grammar import Grammar

HERE = "where the device is"
END = "|"  # of a number. Nobody says one with a letter joined on, as in "2700k".


def meaning_in_c(content: bytes, characters: str, folder: Path) -> Callable[[str], Any]:
    """Of the words as they were heard, from a grammar file's bytes."""
    letters = ", ".join(map(json.dumps, characters))
    (folder / "model.c").write_text(
        f'#include "w2l.h"\nstatic const char *const letters[] = {{{letters}}};\n'
        f"const w2l_model model = {{.letters = letters, .classes = {len(characters) + 1}}};\n"
    )
    sources: list[Any] = [*C.glob("src/*.c"), folder / "model.c", f"-I{C}/include", "-lm"]
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", *sources, "-o", folder / "w.so"], check=True)
    library, grammar = ctypes.CDLL(str(folder / "w.so")), ctypes.create_string_buffer(256)
    model, size = ctypes.byref(ctypes.c_int.in_dll(library, "model")), len(content)
    kept = (ctypes.c_int32 * (size // 4)).from_buffer_copy(content)
    assert not library.w2l_read_grammar(kept, ctypes.c_size_t(size), model, grammar)

    def meaning(text: str, _: Any = kept) -> Any:
        said = [2 * characters.index(c) + (not n) for x in text.split() for n, c in enumerate(x)]
        room, intent = (ctypes.c_int32 * (3 * len(said)))(*said), ctypes.c_char_p()
        slots: Any = (ctypes.c_char_p * 3 * 64)()
        count = library.w2l_meaning(grammar, room, len(said), ctypes.byref(intent), slots)
        found = {slot[0].decode(): json.loads(slot[2]) for slot in slots[: max(count, 0)]}
        return (intent.value and intent.value.decode(), found) if count >= 0 else None

    return meaning


def home_of(checkout: Path) -> dict[str, Any]:
    """The devices, areas and floors that its own tests name."""
    lists: dict[str, dict[str, Any]] = {"name": {}, "area": {}, "floor": {}}
    for test in (yaml.safe_load(x.read_text()) for x in sorted(checkout.glob("tests/en/*/*.yaml"))):
        for slot, key in (("name", "entities"), ("area", "areas"), ("floor", "floors")):
            for each in test.get(key) or []:
                value = {"in": each["name"], "out": each["name"]}
                value |= {"context": {"domain": each["domain"]}} if slot == "name" else {}
                lists[slot].setdefault(each["name"].lower(), value)
    return {"lists": {slot: {"values": [*found.values()]} for slot, found in lists.items()}}


def theirs(checkout: Path, home: dict[str, Any]) -> hassil.Intents:
    """By the checkout's own loader."""
    sys.path.insert(0, str(checkout))
    document = importlib.import_module("script.intentfest.util").load_intents_dict("en")
    document["lists"] |= home["lists"]
    return hassil.Intents.from_dict(document)


def drawn(part: Any, intents: hassil.Intents, rng: random.Random) -> str:
    """A wildcard gives a ?, which nobody can say."""
    if isinstance(part, parts.TextChunk):
        return part.text
    if isinstance(part, parts.RuleReference):
        return drawn(intents.expansion_rules[part.rule_name].expression, intents, rng)
    if isinstance(part, parts.ListReference):
        inline = part.get_inline_range()
        found: Any = RangeSlotList("", *inline) if inline else intents.slot_lists[part.list_name]
        if isinstance(found, RangeSlotList):
            number = rng.choice([*found.get_numbers()])
            return RbnfEngine.for_language("en").format_number(number).text.replace("-", " ") + END
        values = getattr(found, "values", None)
        return drawn(rng.choice(values).text_in, intents, rng) if values else "?"
    count = 1 if isinstance(part, parts.Alternative) else len(part.items)
    items = part.items if isinstance(part, parts.Sequence) else rng.sample(part.items, count)
    return "".join(drawn(item, intents, rng) for item in items)


def hassils(text: str, intents: hassil.Intents) -> Any:
    found = hassil.recognize_best(
        text, intents, intent_context={"area": HERE}, best_slot_name="name"
    )
    if not found or any(entity.is_wildcard for entity in found.entities_list):
        return None
    return found.intent.name, {k: x.value for k, x in found.entities.items() if x.value != HERE}


def main() -> None:
    parser = arguments(__doc__, an4=False)
    parser.add_argument("checkout", type=Path, help="a clone of github.com/OHF-Voice/intents")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    home, start = home_of(options.checkout), time.process_time()
    grammar: Grammar | Any = Recognizer("english", intents=[options.checkout, home]).phrases
    seconds, content = time.process_time() - start, grammar.to_bytes()
    print(f"Read in {seconds:.1f} s; {len(grammar.graph.arcs):,} arcs, {len(content):,} bytes.")
    intents, rng, wanted = (
        theirs(options.checkout, home),
        random.Random(options.seed),
        dict[str, Any](),
    )
    templates = [x for each in intents.intents.values() for b in each.data for x in b.sentences]
    while len(wanted) < options.count:
        text = " ".join(drawn(rng.choice(templates).expression, intents, rng).lower().split())
        text = re.sub(r"\|(?![a-z])", "", text)
        if text and not grammar.alphabet.unknown(text) and (found := hassils(text, intents)):
            wanted[text] = found
    with tempfile.TemporaryDirectory() as folder:
        in_c = meaning_in_c(content, grammar.alphabet.characters, Path(folder))
        for name, meaning in (("Python", grammar.meaning), ("C", in_c)):
            wrong = [(x, meaning(x), found) for x, found in wanted.items() if meaning(x) != found]
            print(
                f"{name}: {len(wanted) - len(wrong)} of {len(wanted)} equal", *wrong[:12], sep="\n"
            )


if __name__ == "__main__":
    main()

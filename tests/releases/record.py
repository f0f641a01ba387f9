"""Note what a release promises: its public signatures, flags, config keys and docs' examples.

cd CHECKOUT && PYTHONPATH=. python path/to/record.py NAME
"""

import importlib
import inspect
import json
import re
import sys
from pathlib import Path

import yaml

PACKAGES = ("w2l.quant", "w2l.export", "w2l.runtime")


def parameters(function):
    """Each as its name, with `=` and its default if that is plain, or with its stars."""
    found = []
    for each in inspect.signature(function).parameters.values():
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**", each.KEYWORD_ONLY: ":"}
        plain = isinstance(each.default, int | float | str | None)
        default = "" if each.default is each.empty else f"={each.default!r}" if plain else "="
        found.append(stars.get(each.kind, "") + each.name + default)
    return found


def signatures(names):
    found = {}
    for module, name in sorted(names):
        value = getattr(importlib.import_module(module), name)
        found[f"{module}:{name}"] = parameters(value) if inspect.isfunction(value) else None
        for key, member in inspect.getmembers(value) if inspect.isclass(value) else ():
            function = member.fget if isinstance(member, property) else member
            is_ours = str(getattr(function, "__module__", "")).startswith("w2l.")
            if is_ours and inspect.isroutine(function) and (key == "__init__" or key[0] != "_"):
                is_method = function is member
                found[f"{module}:{name}.{key}"] = parameters(function) if is_method else None
    return found


def flags():
    from w2l.cli.main import build_parser

    commands = build_parser()._subparsers._group_actions[0].choices
    return [f"{name} {flag}" for name, c in commands.items() for flag in c._option_string_actions]


def config_keys(root):
    def keys(tree):
        pairs = tree.items() if isinstance(tree, dict) else ()
        return [k for key, value in pairs for k in [key, *(f"{key}.{x}" for x in keys(value))]]

    found = {}
    for path in sorted((root / "conf").rglob("*.yaml")):
        found[str(path.relative_to(root / "conf"))] = keys(yaml.safe_load(path.read_text()))
    return found


if __name__ == "__main__":
    root, folder = Path.cwd(), Path(__file__).parent / sys.argv[1]
    folder.mkdir(exist_ok=True)
    names = {
        (p, name) for p in PACKAGES for name in getattr(importlib.import_module(p), "__all__", ())
    }
    for page in [*root.glob("docs/*.md"), *root.glob("examples/*.py")]:
        for module, listed in re.findall(r"^from (w2l\S*) import (.*)", page.read_text(), re.M):
            names |= {(module, name) for name in listed.split(", ")}
        if blocks := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            (folder / f"{page.stem}.txt").write_text("\n".join(blocks))
    promised = {"signatures": signatures(names), "flags": flags(), "config": config_keys(root)}
    (folder / "surface.json").write_text(json.dumps(promised, indent=0) + "\n")

"""`w2l serve`."""

import asyncio
import importlib.util
import json
from argparse import Namespace
from pathlib import Path

from w2l.cli.loading import load_recognizer
from w2l.errors import InputError


def run(options: Namespace) -> int:
    if not importlib.util.find_spec("wyoming"):
        raise InputError("the server needs Wyoming's library; pip install wyoming")
    from w2l.runtime.server import Server, Service

    def on_ready(address: str) -> None:
        print(
            json.dumps({"uri": address}) if options.json else f"Serving on {address}.", flush=True
        )

    name = Path(options.model).stem
    service = Service(load_recognizer(options), name, options.language, options.wake)
    asyncio.run(Server(service).run(options.uri, on_ready))
    return 0

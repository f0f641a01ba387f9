"""Words that reverse a command. A search that knows only "lights on" takes "lights off" for it,
so it is given both, and the one that is not listed is then not understood."""

from w2l.runtime.alphabet import Alphabet
from w2l.runtime.commands.graph import Word

PAIRS = (
    "on/off on/of on/out open/close open/shut opened/closed open/closed up/down in/out start/stop "
    "start/pause play/stop play/pause resume/pause go/stop go/no raise/lower higher/lower high/low "
    "increase/decrease enable/disable accept/reject accept/decline allow/deny yes/no more/less "
    "left/right forward/backward forward/back forwards/backwards next/last next/previous "
    "louder/quieter louder/softer warmer/cooler warmer/colder hotter/colder hot/cold heat/cool "
    "heating/cooling brighter/dimmer brighter/darker brighten/dim faster/slower add/remove "
    "show/hide maximum/minimum max/min upstairs/downstairs inside/outside upper/lower set/cancel"
)
UNDONE = "un|lock un|locked un|mute un|pause un|dock un|plug un|do dis|arm dis|connect de|activate"


def opposites(alphabet: Alphabet) -> dict[Word, list[Word]]:
    pairs = [pair.split("/") for pair in PAIRS.split()]
    pairs += [[word.replace("|", ""), word.split("|")[1]] for word in UNDONE.split()]
    found: dict[Word, list[Word]] = {}
    for pair in (pair for pair in pairs if not alphabet.unknown("".join(pair))):
        for word, other in (pair, pair[::-1]):
            if word != "of":  # which is only how a model may spell "off"
                found.setdefault((*alphabet.encode(word),), []).append((*alphabet.encode(other),))
    return found

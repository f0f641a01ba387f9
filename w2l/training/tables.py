"""The names under which the front end's builders were released."""

from w2l.model.front_ends import band_centres_hz, build_front_end, normalised

__all__ = ["band_centres_hz", "build_front_end", "normalised"]

"""A CRC-32 of a whole model file, kept inside it. Files from before it was added have none."""

import zlib

NAME = b"w2l_checksum"
MARK = b"w2l-crc32:"
BLANK = MARK + b"00000000"  # what stands in its place while the CRC is computed


def _mark_for(content: bytes, start: int) -> bytes:
    before, after = memoryview(content)[:start], memoryview(content)[start + len(BLANK) :]
    return MARK + b"%08x" % zlib.crc32(after, zlib.crc32(BLANK, zlib.crc32(before)))


def sealed(content: bytes) -> bytes:
    if (start := content.find(MARK)) < 0:
        return content
    view = memoryview(content)
    return b"".join([view[:start], _mark_for(content, start), view[start + len(BLANK) :]])


def is_intact(content: bytes) -> bool:
    start = content.find(MARK)
    return start < 0 or content.startswith(_mark_for(content, start), start)

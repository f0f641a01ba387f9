"""A CRC-32 of a whole model file, kept inside it. Files from before it was added have none."""

import zlib

NAME = b"w2l_checksum"
MARK = b"w2l-crc32:"
BLANK = MARK + b"00000000"  # what stands in its place while the CRC is computed


def sealed(content: bytes) -> bytes:
    start = content.find(MARK)
    if start < 0:
        return content
    before, after = memoryview(content)[:start], memoryview(content)[start + len(BLANK) :]
    crc = zlib.crc32(after, zlib.crc32(BLANK, zlib.crc32(before)))
    return b"".join([before, MARK, b"%08x" % crc, after])


def is_intact(content: bytes) -> bool:
    return sealed(content) == content

"""A served ONNX file ends with a checksum, which any reader can test without parsing it."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

# One more of the model's `metadata_props` (field 14), as protobuf writes it: the key, then 64 hex digits.
_ENTRY = b"\x72\x4a\x0a\x06sha256\x12\x40"
_SEAL_BYTES = len(_ENTRY) + 64


def seal(content: bytes | memoryview) -> bytes:
    return b"".join([content, _seal_of(content)])


def is_sealed(content: bytes) -> bool:
    return content[-_SEAL_BYTES:] == _seal_of(memoryview(content)[:-_SEAL_BYTES])


def predates_seals(metadata: Mapping[str, str]) -> bool:
    """Release 0.1 wrote neither a checksum nor these keys."""
    return not {"trained", "sha256"} & metadata.keys()


def is_sound(path: Path) -> bool:
    try:
        return is_sealed(path.read_bytes())
    except OSError:
        return False


def _seal_of(content: bytes | memoryview) -> bytes:
    return _ENTRY + hashlib.sha256(content).hexdigest().encode()

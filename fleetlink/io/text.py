"""Finds the encoding of a file that a person's editor, shell or spreadsheet has saved."""

# Among all code pages, one word in a table of numbers is too little to go by: "snø" came out as Czech.
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def encoding_of(content: bytes) -> str | None:
    """None if it is not text."""
    import chardet  # here, since the daemon reads no such file

    return chardet.detect(content, include_encodings=_ENCODINGS)["encoding"]

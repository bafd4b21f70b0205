"""SHA-256 digests that identify input files."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from data_tools import files, samples


def compute_file_digest(path: Path) -> str:
    """Returns the SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_input_digests(patterns: Iterable[str]) -> dict[str, str]:
    """Returns the SHA-256 of each sample recording and regular file that `patterns` name."""
    digests = {}
    for pattern in filter(None, patterns):
        if pattern in samples.TRACKS:
            digests[pattern] = compute_file_digest(samples.fetch_tracks(pattern))
            continue
        for match in files.expand_pattern(pattern):
            paths = sorted(match.rglob("*")) if match.is_dir() else [match]
            digests |= {str(path): compute_file_digest(path) for path in paths if path.is_file()}
    return digests

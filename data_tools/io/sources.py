"""Finds and opens the files in a path, directory, glob or archive."""

import bz2
import codecs
import contextlib
import dataclasses
import functools
import gzip
import io
import lzma
import pathlib
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import pyarrow as pa

from data_tools import files
from data_tools.io import json_documents, seven_zip, split_files
from data_tools.receipt import Receipt, format_names
from hgrl_jax import errors

# Keyed by magic bytes, since readsb writes gzip under the name `.json`.
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
}
_DATA_FILE = re.compile(
    r"(?i)(?<![^/])[^./][^/]*\.(csv|tsv|log|parquet|pq|feather|(geo|nd)?jsonl?|so6|zip|7z|tar)"
    r"(\.(gz|bz2|xz|zst))?$"
)
_TAR = re.compile(r"(?i)\.(tar(\.\w+){0,2}|tgz)$")
# What readsb writes beside its aircraft files and traces.
_AUXILIARY_FILE = re.compile(
    r"(?<![^/])(acas\.(csv|json)|(receivers?|stats|status|clients)\.json)(\.gz)?$"
)
_SHAPEFILE_SIDECAR = re.compile(r"(?i)\.(shx|dbf|prj|cpg|sbn|sbx|qix|qmd|shp\.xml)$")
# Formats that no reader supports, by a pattern that matches the start of a file.
_FOREIGN_FORMATS = {
    rb"(?s)\s*<.*<kml": "KML",
    rb"(?s)\s*<.*<gpx": "GPX",
    rb"(?i)\s*<(!doctype )?html": "HTML",
    rb"\s*<\?xml": "XML",
    rb"\0\0\x27\x0a": "shapefile",
    rb"SQLite format 3": "SQLite or GeoPackage",
    rb"Obj\x01": "Avro",
    rb"\x89HDF|CDF[\x01\x02]": "HDF5 or NetCDF",
    rb"%PDF": "PDF",
    rb"PK\x03\x04": "nested zip or workbook",
    rb'\s*\{\s*"type"\s*:\s*"Topology"': "TopoJSON",
    rb"7z\xbc\xaf|Rar!": "nested 7z or RAR",
    rb"A[^\n]*\nHF[A-Z]{3}": "IGC",
    rb"(?s)(.*\n)?AC [A-Z]+\s*\nA[NY] ": "OpenAir",
    rb"(?i)\s*(srid=\d+;)?(multi)?polygon[ z]*\(": "WKT",
    rb'\s*\{\s*"general"\s*:\s*\{\s*"version"': "VATSIM data feed",
}
_FOREIGN_HEAD_BYTES = 4096
# Smaller archive members are read once, since seeking backwards restarts a compressed archive.
_MAX_BUFFERED_MEMBER_BYTES = 2**24
_UNSUPPORTED_SUFFIXES = {
    r"\.(pkl|pickle)\b": "Opening a pickle can run code; save the frame as Parquet.",
    r"\.(xlsx?|ods)$": "Workbooks are not supported; save the sheet as CSV.",
}
_CORRUPTION_ERRORS = (
    *(EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile, RecursionError),
    *(zipfile.BadZipFile, tarfile.TarError, pa.ArrowException),
)
_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1f]")
_JSON_PREFIX = re.compile(rb'(\xef\xbb\xbf)?\s*(\{|\[\s*[\[\]{"])')


class CorruptFileError(errors.InputError):
    """The bytes of a file are damaged or truncated."""


class NoTableError(errors.InputError):
    """A file is intact, and is empty or holds something other than the expected table."""


@dataclasses.dataclass(frozen=True)
class Source:
    """A file or archive member. `open_raw` opens its possibly compressed bytes, `size` in all."""

    name: str
    open_raw: Callable[[], Any]
    size: int

    @classmethod
    def from_path(cls, path: pathlib.Path) -> Self:
        """Returns the source of the regular file at `path`."""
        return cls(str(path), functools.partial(path.open, "rb"), path.stat().st_size)

    @property
    def base_name(self) -> str:
        """The name without directories."""
        return pathlib.PurePath(self.name).name

    @property
    def stem(self) -> str:
        """The name without directories and suffixes."""
        return self.base_name.split(".")[0]

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        """Yields a stream of the decompressed bytes."""
        with self.open_raw() as raw:
            prefix = raw.read(8)
            raw.seek(0)
            openers = [
                opener for magic, opener in _DECOMPRESSORS.items() if prefix.startswith(magic)
            ]
            yield openers[0](raw) if openers else raw

    def read_head(self, size: int = 2**16) -> bytes:
        """Returns the first `size` decompressed bytes."""
        with self.open() as stream:
            return stream.read(size)

    @property
    def is_json(self) -> bool:
        """Whether the content starts like JSON, or is non-blank and `name` has a JSON suffix."""
        head = self.read_head(256)
        has_json_suffix = head.strip() and self.name.lower().endswith(("json", "jsonl"))
        return bool(has_json_suffix or _JSON_PREFIX.match(head))

    def reject_foreign_format(self, remedy: str) -> None:
        """Raises `InputError` with `remedy` if the content is in a known unsupported format."""
        head = self.read_head(_FOREIGN_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)
        for pattern, format_name in _FOREIGN_FORMATS.items():
            if re.match(pattern, head):
                # HTML is usually a server's error page, saved instead of the data.
                error_type = CorruptFileError if format_name == "HTML" else errors.InputError
                raise error_type(f"The {format_name} format is not supported; {remedy}.")

    def iter_documents(self, on_damage: Callable[[str], None] | None = None) -> Iterator[Any]:
        """Yields each JSON value: one for a plain file, many for JSON lines.

        `on_damage` is called with the cause for each invalid document, which is skipped.
        Without it, such a document raises `CorruptFileError`.
        """
        with self.open() as stream:
            content = stream.read()
        try:
            text = content.decode("utf-8-sig")
        except UnicodeError:
            # Text in another encoding has no control characters. The parser rejects them.
            if not (on_damage and _CONTROL_BYTE.search(content)) or b"\0" in content[:4]:
                raise
            text = content.decode("utf-8-sig", "replace")
        return json_documents.iter_documents(text, on_damage or _raise_corrupt_file)

    @contextlib.contextmanager
    def annotate_errors(self) -> Iterator[None]:
        """Re-raises input, decoding, Arrow and corruption errors as `InputError` with `name`."""
        try:
            yield
        except (CorruptFileError, NoTableError) as error:
            raise type(error)(f"{self.name}: {error}") from error
        except errors.InputError as error:
            raise errors.InputError(f"{self.name}: {error}") from error
        except UnicodeError as error:
            raise errors.InputError(f"{self.name} cannot be decoded; save it as UTF-8.") from error
        except _CORRUPTION_ERRORS as error:
            raise CorruptFileError(f"{self.name} is corrupt or truncated: {error}") from error
        except OSError as error:
            # bz2 and zstd raise it for invalid data, without the error number of a system call.
            error_type = errors.InputError if error.errno else CorruptFileError
            raise error_type(f"{self.name} cannot be read: {error}") from error


def _raise_corrupt_file(problem: str) -> None:
    raise CorruptFileError(problem)


def find_sources(
    pattern: str, receipt: Receipt | None = None, excluded_paths: Collection[pathlib.Path] = ()
) -> Iterator[Source]:
    """Yields the data files of `pattern` in sorted order; the members of a tar in its own order.

    A source from an archive is valid only until the next one is requested.

    Args:
        pattern: a file, directory or glob.
        receipt: lists the files of directories and archives that are not read.
        excluded_paths: files that the caller reads itself.
    """
    matches = files.require_paths(pattern)
    paths, skipped_names = [], []
    for match in matches:
        is_directory = match.is_dir()
        for path in sorted(match.rglob("*")) if is_directory else [match]:
            if path in excluded_paths or path.is_dir() or _SHAPEFILE_SIDECAR.search(path.name):
                continue
            is_auxiliary = len(matches) > 1 and _AUXILIARY_FILE.search(path.name)
            is_listed_data = path.is_file() and _is_data_file(split_files.strip_suffix(path.name))
            if is_listed_data if is_directory else not is_auxiliary:
                paths.append(split_files.find_parts(path))
            else:
                skipped_names.append(path.name)
    if not paths and not excluded_paths:
        raise errors.InputError(
            f"{pattern} contains no data file. To read files with other suffixes, name them "
            "with a glob, such as 'days/*.txt'."
        )
    for parts in dict.fromkeys(paths):
        for suffix, reason in _UNSUPPORTED_SUFFIXES.items():
            if re.search(suffix, parts[0].name.lower()):
                raise errors.InputError(f"{parts[0]}: {reason}")
        for source in _iter_members(parts):
            if source.name == str(parts[0]) or _is_data_file(source.name):
                yield source
            else:
                skipped_names.append(source.base_name)
    skipped_names = [name for name in skipped_names if not name.startswith(".")]
    if receipt and skipped_names:
        receipt.add_note("Skipped", f"files, by name or suffix: {format_names(skipped_names)}")


def _is_data_file(name: str) -> bool:
    return bool(_DATA_FILE.search(name.rpartition("/")[2]) and not _AUXILIARY_FILE.search(name))


def _iter_members(parts: tuple[pathlib.Path, ...]) -> Iterator[Source]:
    """Yields the file that consists of `parts`, or each of its members if it is an archive."""
    path = parts[0]
    if not path.is_file():  # A pipe can be read only once.
        content = path.read_bytes()
        yield Source(str(path), functools.partial(io.BytesIO, content), len(content))
    elif path.suffix.lower() == ".zip":
        with Source.from_path(path).annotate_errors(), zipfile.ZipFile(path) as archive:
            for name in sorted(name for name in archive.namelist() if not name.endswith("/")):
                size = archive.getinfo(name).file_size
                yield Source(f"{path}/{name}", functools.partial(archive.open, name), size)
    elif path.suffix.lower() == ".7z":
        with Source.from_path(path).annotate_errors():
            for name, open_member in seven_zip.iter_members(path):
                size = open_member().seek(0, io.SEEK_END) if _is_data_file(name) else 0
                yield Source(f"{path}/{name}", open_member, size)
    elif _TAR.search(path.name):
        with Source.from_path(path).annotate_errors():
            yield from _iter_tar_members(parts)
    else:
        yield Source.from_path(path)


def _iter_tar_members(parts: tuple[pathlib.Path, ...]) -> Iterator[Source]:
    """Yields the members of a tar in one pass, without building an index of them."""
    with split_files.open_parts(parts) as stream, tarfile.open(fileobj=stream) as archive:
        archive.stream = True  # type: ignore[attr-defined]
        while member := archive.next():
            if not member.isfile():
                continue
            open_raw: Any = functools.partial(archive.extractfile, member)
            if member.size <= _MAX_BUFFERED_MEMBER_BYTES and _is_data_file(member.name):
                open_raw = functools.partial(io.BytesIO, open_raw().read())
            yield Source(f"{parts[0]}/{member.name}", open_raw, member.size)
        # tarfile ends silently at an invalid or missing header; a complete tar ends in zeros.
        tar_stream: Any = archive.fileobj
        tar_stream.seek(archive.offset)
        if tar_stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("the end of the archive, or one of its parts, is missing")

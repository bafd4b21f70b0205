import os
import zlib
from compression import zstd

from experiments.cli import compilation_cache

ENTRY = zstd.compress(bytes(range(256)))


def list_entries(directory):
    return sorted(path.name for path in directory.glob("[!.]*"))


def test_only_corrupt_entries_are_removed(tmp_path):
    contents = {"a-cache": ENTRY, "b-cache": zlib.compress(b"b"), "notes": b""}
    contents |= {"c-cache": ENTRY[:-1], "d-cache": b"", "e-cache": bytes(99)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    compilation_cache.remove_corrupt_entries(tmp_path)
    assert list_entries(tmp_path) == ["a-cache", "b-cache", "notes"]
    (tmp_path / "a-cache").write_bytes(ENTRY[:20])
    compilation_cache.remove_corrupt_entries(tmp_path)
    assert list_entries(tmp_path) == ["b-cache", "notes"]


def test_the_least_recently_used_entries_are_evicted(tmp_path):
    for name, times_s in {"a-cache": (40, 10), "b-cache": (20, 20), "c-cache": (30, 30)}.items():
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, times_s)
    compilation_cache.evict_entries(tmp_path, max_bytes=250)
    assert list_entries(tmp_path) == ["a-cache", "c-cache"]

"""Compresses the data of a page, for `unpackData` in common.js."""

import base64
import json
import zlib
from typing import Any

import numpy as np
import pandas as pd

# Higher levels take several times as long, and save a few percent.
_COMPRESSION_LEVEL = 3


def _compress_bytes(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, _COMPRESSION_LEVEL)).decode()


def pack_data(value: Any) -> dict[str, Any]:
    """Returns `value`, which is JSON data with integer arrays in it, as compressed text.

    An array is flattened, mapped to unsigned integers by zigzag encoding, and stored as byte
    planes, so that small values of either sign leave the high planes zero.
    """
    arrays: list[str] = []

    def store_array(array: np.ndarray) -> dict[str, int]:
        signed = array.astype("<i4").ravel()
        unsigned = (signed << 1) ^ (signed >> 31)
        arrays.append(_compress_bytes(unsigned.view(np.uint8).reshape(-1, 4).T.tobytes()))
        return {"array_index": len(arrays) - 1}

    text = json.dumps(value, separators=(",", ":"), default=store_array, allow_nan=False)
    return {"json": _compress_bytes(text.encode()), "arrays": arrays}


def encode_differences(columns: dict[str, np.ndarray], keys: np.ndarray) -> dict[str, np.ndarray]:
    """Returns each of `columns` less its value in the previous row with the same one of `keys`."""
    previous = pd.Series(np.arange(len(keys))).groupby(keys).shift(fill_value=-1).to_numpy()
    return {name: v - np.where(previous < 0, 0, v[previous]) for name, v in columns.items()}

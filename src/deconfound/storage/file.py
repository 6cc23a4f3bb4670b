"""The saved file: safetensors arrays, with a JSON manifest that arranges them into records.

`schema/` describes every kind of record. Loading builds those alone, from plain values, so a file cannot run code.
"""

import hashlib
import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from deconfound.errors import DeconfoundError
from deconfound.storage.manifest import Packer, record, unpack

FORMAT, VERSION = "deconfound", 2


def _checksum(arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(arrays[name].reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def to_bytes(content: Any, *, rows: bool) -> bytes:
    """Without `rows`, the file holds no one's data."""
    packer = Packer(rows=rows)
    manifest = json.dumps(packer.pack(content), separators=(",", ":")).encode()
    arrays = packer.arrays | {"manifest": np.frombuffer(manifest, np.uint8)}
    return safetensors.numpy.save(arrays, {"format": FORMAT, "version": str(VERSION), "sha256": _checksum(arrays)})


def read(path: Path) -> Any:
    if not path.is_file():
        raise DeconfoundError(f"There is no saved result at {path}.")
    try:
        with safe_open(path, "numpy") as file:
            details = file.metadata() or {}
            if details.get("format") != FORMAT:
                raise DeconfoundError(f"{path} is not a result saved by deconfound.")
            if (version := int(details["version"])) > VERSION:
                raise DeconfoundError(
                    f"{path} has format version {version}, and this release reads up to {VERSION}. Upgrade deconfound."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (no mapping)
        if _checksum(arrays) != details["sha256"]:
            raise DeconfoundError(f"{path} is damaged: its contents do not match its checksum.")
        build = record if version == VERSION else import_module(f"deconfound.storage.version_{version}").record
        return unpack(json.loads(arrays["manifest"].tobytes()), arrays, build)
    except DeconfoundError:
        raise
    except (SafetensorError, OSError, ValueError, LookupError, TypeError, RecursionError, ImportError) as error:
        raise DeconfoundError(f"{path} is truncated, damaged or not a result saved by deconfound ({error}).") from error

"""A frozen network's features, kept on disk so that each photo is computed once across runs."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

import numpy as np
from numpy.typing import NDArray

from mobileflower.errors import InputError
from mobileflower.folders import cache_folder

Vector = NDArray[np.float32]


class FeatureCache:
    """One network's vectors, by photo digest. Several processes may share it."""

    def __init__(self, network_digest: str) -> None:
        self._path = cache_folder("features") / f"{network_digest}.sqlite"

    def get(self, digests: Iterable[str]) -> dict[str, Vector]:
        query = "SELECT vector FROM features WHERE photo = ?"
        with self._open() as database:
            rows = ((digest, database.execute(query, (digest,)).fetchone()) for digest in digests)
            return {digest: np.frombuffer(row[0], "<f4") for digest, row in rows if row}

    def put(self, vectors: dict[str, Vector]) -> None:
        rows = ((digest, vector.astype("<f4").tobytes()) for digest, vector in vectors.items())
        with self._open() as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS features (photo PRIMARY KEY, vector)")
                yield database
        except sqlite3.Error as error:
            raise InputError(
                f"Can't use the cache {self._path}: {error}. Delete it, or set MOBILEFLOWER_CACHE "
                "to a folder with room."
            ) from error

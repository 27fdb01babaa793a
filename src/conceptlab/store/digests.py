"""SHA-256 of files, cached for large ones so that an unchanged file is read once."""

import time
from contextlib import suppress
from pathlib import Path

from conceptlab.files import hash_file, hash_json, read_json, write_json

MIN_CACHED_BYTES = 2**20
# A write within the file system's timestamp resolution would not change the signature.
MIN_AGE_SECONDS = 1


class DigestCache:
    """Keyed by inode, size, mtime and ctime. No program can set ctime, so no write goes unseen."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_digest(self, path: Path, wait: bool = False) -> str | None:
        """Return the digest of `path`, or None if it is not a file.

        With `wait`, a file that has just changed is hashed once it is old enough to be cached.
        """
        if not path.is_file():
            return None
        if path.stat().st_size < MIN_CACHED_BYTES:
            return hash_file(path)
        record = self.get_record_path(path)
        with suppress(OSError, ValueError):
            return str(read_json(record))
        remaining = path.stat().st_ctime + MIN_AGE_SECONDS - time.time()
        if wait and remaining > 0:
            time.sleep(min(remaining, MIN_AGE_SECONDS))
        digest = hash_file(path)
        if (wait or remaining <= 0) and record == self.get_record_path(path):
            with suppress(OSError):  # the results may be read-only
                write_json(record, digest)
        return digest

    def get_record_path(self, path: Path) -> Path:
        stat = path.stat()
        signature = [stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return self.directory / hash_json(signature)

"""Object stores, the Hugging Face Hub and whatever else fsspec has a client for."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from loss_doctor.errors import LossDoctorError
from loss_doctor.model import limits
from loss_doctor.readers.records import seconds_in
from loss_doctor.sources.remote.clients import (
    AT_ONCE,
    AccessError,
    Outage,
    environment,
    failure_of,
    missing_client,
    reason_of,
)
from loss_doctor.sources.remote.stores import Entry, Missing, Store

# By scheme: the package that reads it, and our extra that installs that.
_CLIENTS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs"), "gcs": ("gcsfs", "gcs"), "hf": ("huggingface-hub", "hf")}
# Each request has its round trip, and each thread holds one answer.
_BYTES_A_REQUEST = 8 * limits.MB
# Each client has its own names for a file's time and version.
_TIME_KEYS = ("LastModified", "mtime", "updated", "last_modified", "modify", "created")
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "xet_hash", *_TIME_KEYS)
# s3fs tries each request five times, and each of its tries is five of botocore's.
_ENVIRONMENT_DEFAULTS = {"AWS_MAX_ATTEMPTS": "2", "HF_HUB_DISABLE_TELEMETRY": "1"}
_NO_ANSWER = re.compile(r"(?i)connect|timeout|timed out|payload|incomplete|slow ?down|unavailable")
_FORBIDDEN = "Forbidden:"  # gcsfs gives HTTP 403 as a bare OSError that starts so
# The Hub answers for a private repository as for one that does not exist.
_NO_REPOSITORY = "(repository not found)"


class BucketStore(Store):
    def __init__(self, address: str) -> None:
        self._address = address
        self._scheme = address.partition("://")[0]
        self._filesystem: Any = None
        try:
            import fsspec
        except ImportError as error:
            raise missing_client(*_CLIENTS.get(self._scheme, ("fsspec",))) from error
        try:
            client = fsspec.get_filesystem_class(self._scheme)
        except ValueError as error:
            raise AccessError(f"fsspec knows no {self._scheme}:// addresses.") from error
        except ImportError as error:
            if self._scheme in _CLIENTS:
                raise missing_client(*_CLIENTS[self._scheme]) from error
            raise AccessError(f"reading it needs a client: {reason_of(error)}.") from error
        # A connection such as FTP's serves one thread.
        self.at_once = AT_ONCE if client.async_impl or self._scheme == "hf" else 1

    def file_name(self) -> str:
        return self._address.rstrip("/").rpartition("/")[2]

    def root(self) -> Entry:
        with environment(_ENVIRONMENT_DEFAULTS), self._safe_errors():
            try:
                return self._root()
            except Exception as error:
                if type(error).__name__ != "NoCredentialsError":
                    raise
                self._filesystem = None
                return self._root(anon=True)  # the bucket may be public

    def _root(self, **options: bool) -> Entry:
        from fsspec.core import url_to_fs

        if self._filesystem is None:
            self._filesystem, self._path = url_to_fs(self._address, skip_instance_cache=True, **options)
        self._filesystem.invalidate_cache()
        return _entry(self._filesystem.info(self._path), "")

    def beside(self, suffix: str) -> Entry:
        with self._safe_errors():
            return _entry(self._filesystem.info(self._path + suffix), self.file_name() + suffix)

    def children(self, folder: Entry) -> list[Entry]:
        with self._safe_errors():
            listed = self._filesystem.ls(folder.url, detail=True)
        # An object store may list a marker for the folder itself.
        inside = (info for info in listed if info["name"].strip("/") != folder.url.strip("/"))
        return [_entry(info, folder.child_named(info["name"].rstrip("/").rpartition("/")[2])) for info in inside]

    def chunks(self, file: Entry, start: int = 0, stop: int | None = None) -> Generator[bytes, None, None]:
        with self._safe_errors(), self._filesystem.open(file.url, "rb", cache_type="none") as content:
            content.seek(start)
            position = start
            while chunk := content.read(_BYTES_A_REQUEST if stop is None else min(_BYTES_A_REQUEST, stop - position)):
                position += len(chunk)
                yield chunk
        if position != stop and position < (file.size or 0):
            raise Outage("the download broke off.")

    @contextmanager
    def _safe_errors(self) -> Iterator[None]:
        """Turns any exception of the client's into a LossDoctorError that is safe to show."""
        try:
            yield
        except FileNotFoundError as error:
            if _NO_REPOSITORY in str(error):
                raise Missing(
                    "there is no such repository, or it is private and needs a login: `hf auth login`, or HF_TOKEN."
                ) from None
            raise Missing() from None
        except Exception as error:
            reason = reason_of(error, self._address)
            how_to_log_in = f"Log in as you would for {_CLIENTS.get(self._scheme, ('fsspec',))[0]}."
            if isinstance(error, PermissionError) or str(error).startswith(_FORBIDDEN):
                raise AccessError(f"the server refused access ({reason}). {how_to_log_in}") from None
            if status := _status_of(error):
                raise failure_of(status, how_to_log_in) from None
            if _NO_ANSWER.search(f"{type(error).__name__} {error}"):
                raise Outage(f"the server did not answer in full ({reason}).") from None
            raise LossDoctorError(f"it cannot be fetched ({reason}).") from None


def _status_of(error: Exception) -> int | None:
    """Returns the HTTP error status in an exception of gcsfs, the Hub's client or botocore, or None."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    stated = response.get("ResponseMetadata", {}).get("HTTPStatusCode") if isinstance(response, dict) else None
    status = stated or getattr(response, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) and status >= 400 else None


def _entry(info: Mapping[str, Any], name: str) -> Entry:
    modified = next((info[key] for key in _TIME_KEYS if info.get(key)), None)
    if isinstance(modified, datetime | str):
        modified = seconds_in(str(modified))
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
    return Entry(info["name"], name, info["type"] == "directory", info.get("size"), modified, version)

"""MAVLink 2 signing. pymavlink's own check is not used: it trusts a packet's time before its signature."""

import hashlib
import hmac
import re
import time
from contextlib import suppress
from pathlib import Path

from alula.errors import AlulaError
from alula.files import read_bytes, write
from alula.logs.mavlink_frames import SIGNATURE_BYTES

_EPOCH_S, _TICKS_PER_S = 1_420_070_400, 100_000
_NEW_STREAM_TICKS = 60 * _TICKS_PER_S
_LINK_ID = 0
_HEX_KEY = re.compile(rb"[0-9a-fA-F]{64}")


def _read_key(path: Path) -> bytes:
    """No message may quote the path of a file that is missing: it could be the key, typed in the file's place."""
    if not path.is_file():
        raise AlulaError("--key-file names no file. It takes a file that holds the key, and never the key itself.")
    if path.stat().st_mode & 0o077:
        raise AlulaError(f"Others can read or change the key in {path}. Run: chmod 600 {path}")
    text = read_bytes(path, 4096).removeprefix(b"\xef\xbb\xbf").strip()
    if not text or b"\n" in text or b"\0" in text:
        raise AlulaError(f"{path} should hold one line of UTF-8: the key as 64 hex digits, or its passphrase.")
    return bytes.fromhex(text.decode()) if _HEX_KEY.fullmatch(text) else hashlib.sha256(text).digest()


class Signer:
    """The clock is kept in a file beside the key's, for a companion computer that wakes with the wrong date."""

    def __init__(self, key_file: Path) -> None:
        self._keyed = hashlib.sha256(_read_key(key_file))  # so the key itself is in no attribute
        self._clock_file = key_file.with_name(f"{key_file.name}.clock")
        self._streams: dict[tuple[int, int, int], int] = {}
        self._ticks = 0
        with suppress(OSError, ValueError):
            self._ticks = int(self._clock_file.read_text()) % 2**48

    def _now(self) -> int:
        return max(self._ticks, int((time.time() - _EPOCH_S) * _TICKS_PER_S))

    def _digest(self, data: bytes) -> bytes:
        digest = self._keyed.copy()
        digest.update(data)
        return digest.digest()[:6]

    def signed(self, frame: bytes) -> bytes:
        """The frame's header has to announce the signature already, since its checksum covers that."""
        self._ticks = self._now() + 1
        stamped = frame + bytes([_LINK_ID]) + self._ticks.to_bytes(6, "little")
        return stamped + self._digest(stamped)

    def accepts(self, frame: bytes, sender: tuple[int, int]) -> bool:
        """Of a frame that has a signature. Only one that is accepted changes anything here."""
        stream, ticks = (*sender, frame[-SIGNATURE_BYTES]), int.from_bytes(frame[-12:-6], "little")
        if not hmac.compare_digest(self._digest(frame[:-6]), frame[-6:]):
            return False
        if ticks <= self._streams.get(stream, self._now() - _NEW_STREAM_TICKS):
            return False
        self._streams[stream], self._ticks = ticks, max(self._ticks, ticks)
        return True

    def close(self) -> None:
        with suppress(OSError):  # as on a read-only card
            write(self._clock_file, f"{self._now()}\n")

"""Byte streams to other machines and programs, named by URL: a serial port, TCP or UDP."""

import os
import re
import select
import socket
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

import serial

from alula.errors import AlulaError

FORMS = "serial://DEVICE[:BAUD], tcp://HOST:PORT, udp://HOST:PORT, tcpin://[HOST]:PORT or udpin://[HOST]:PORT"

_LOOPBACK = "127.0.0.1"
_STALL_S = 5.0  # to connect, or for a peer to take what is written
_MOST_BYTES = 65536
_SERIAL = re.compile(r"(?:serial:(?://)?|(?=/dev/))(?P<device>[^\0]+?)(?::(?P<baud>[1-9]\d{0,7}))?")
_NETWORK = re.compile(r"(?P<protocol>tcp|udp)(?P<side>in|out)?:(?://)?(?P<host>[\w.-]*):(?P<port>\d{1,5})", re.ASCII)


class LinkError(AlulaError):
    """The link cannot be opened, or the other end is silent or gone."""


class Link(ABC):
    """Use it in a `with` block. Over UDP, each write is one datagram and each read returns one."""

    url: str  # a listener's holds the port that it got, so port 0 asks for any free one
    baud: int | None = None  # of a serial port

    @abstractmethod
    def read(self, timeout_s: float) -> bytes:
        """Whatever has arrived, as soon as there is any. Empty if nothing comes in time."""

    @abstractmethod
    def write(self, data: bytes) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def trust_sender(self) -> None:  # noqa: B027
        """The last read came from the right peer. From now on a UDP listener writes only to a peer so vouched for."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def open_link(url: str, default_baud: int = 921_600) -> Link:
    """A listener returns at once, drops what is written until it has a peer, and outlives its peers."""
    if found := _SERIAL.fullmatch(url):
        with _explained(f"Cannot open {url}"):
            return _Serial(url, found["device"], int(found["baud"] or default_baud))
    found = _NETWORK.fullmatch(url)
    if not found or int(found["port"]) > 65535:
        raise AlulaError(f"'{url}' is not a link. Write {FORMS}.")
    address, tcp = (found["host"] or _LOOPBACK, int(found["port"])), found["protocol"] == "tcp"
    if found["side"] == "in":
        with _explained(f"Cannot listen on {url}"):
            return _TcpListener(address) if tcp else _UdpListener(address)
    with _explained(f"Cannot connect to {url}"):
        return _Connected(url, socket.create_connection(address, _STALL_S) if tcp else _udp(address, listen=False))


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # pyserial gives the second for a baud rate that the port lacks
        number = getattr(error, "errno", None) or 0
        raise LinkError(f"{what}: {os.strerror(number) if number > 0 else error}.") from None


def _readable(source: socket.socket | serial.Serial, timeout_s: float) -> bool:
    return bool(select.select([source], [], [], max(timeout_s, 0.0))[0])


def _udp(address: tuple[str, int], *, listen: bool) -> socket.socket:
    with ExitStack() as on_failure:
        made = on_failure.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        (made.bind if listen else made.connect)(address)
        on_failure.pop_all()
    return made


class _Serial(Link):
    def __init__(self, url: str, device: str, baud: int) -> None:
        self.url, self._port = url, serial.Serial(device, baud, timeout=0, write_timeout=_STALL_S, exclusive=True)
        self.baud = baud
        # FTDI adapters otherwise hold bytes back for 16 ms. Not every port or system has the setting.
        with suppress(ValueError, NotImplementedError):
            self._port.set_low_latency_mode(True)

    def read(self, timeout_s: float) -> bytes:
        with _explained(f"Lost {self.url}"):
            # Not pyserial's own time-out: each change to that sets the whole port up again.
            return self._port.read(_MOST_BYTES) if _readable(self._port, timeout_s) else b""

    def write(self, data: bytes) -> None:
        with _explained(f"Lost {self.url}"):
            self._port.write(data)

    def close(self) -> None:
        self._port.close()


class _Connected(Link):
    def __init__(self, url: str, connection: socket.socket) -> None:
        self.url, self._socket, self._tcp = url, connection, connection.type == socket.SOCK_STREAM
        connection.settimeout(_STALL_S)
        if self._tcp:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def read(self, timeout_s: float) -> bytes:
        if not _readable(self._socket, timeout_s):
            return b""
        with _explained(f"Lost {self.url}"):
            data = self._socket.recv(_MOST_BYTES)
        if self._tcp and not data:
            raise LinkError(f"Lost {self.url}: the other end closed the connection.")
        return data

    def write(self, data: bytes) -> None:
        with _explained(f"Lost {self.url}"):
            self._socket.sendall(data)

    def close(self) -> None:
        self._socket.close()


class _TcpListener(Link):
    """It serves one peer at a time."""

    def __init__(self, address: tuple[str, int]) -> None:
        self._socket = socket.create_server(address)
        self.url = "tcpin://{}:{}".format(*self._socket.getsockname())
        self._peer: _Connected | None = None

    @contextmanager
    def _current_peer(self, timeout_s: float) -> Iterator[_Connected | None]:
        if not self._peer and _readable(self._socket, timeout_s):
            self._peer = _Connected(self.url, self._socket.accept()[0])
        try:
            yield self._peer
        except LinkError:
            self._hang_up()
            raise

    def _hang_up(self) -> None:
        if self._peer:
            self._peer.close()
        self._peer = None

    def read(self, timeout_s: float) -> bytes:
        with self._current_peer(timeout_s) as peer:
            return peer.read(timeout_s) if peer else b""

    def write(self, data: bytes) -> None:
        with self._current_peer(0.0) as peer:
            if peer:
                peer.write(data)

    def close(self) -> None:
        self._hang_up()
        self._socket.close()


class _UdpListener(Link):
    """It writes to whoever it last heard from."""

    def __init__(self, address: tuple[str, int]) -> None:
        self._socket = _udp(address, listen=True)
        self.url = "udpin://{}:{}".format(*self._socket.getsockname())
        self._sender: tuple[str, int] | None = None
        self._trusted: tuple[str, int] | None = None

    def read(self, timeout_s: float) -> bytes:
        if not _readable(self._socket, timeout_s):
            return b""
        data, self._sender = self._socket.recvfrom(_MOST_BYTES)
        return data

    def trust_sender(self) -> None:
        self._trusted = self._sender

    def write(self, data: bytes) -> None:
        if peer := self._trusted or self._sender:
            with _explained(f"Lost {self.url}"):
                self._socket.sendto(data, peer)

    def close(self) -> None:
        self._socket.close()

"""A Crazyflie's link, through cflib. Its threads only queue what they hear, for the one thread that flies."""

import logging
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from cflib import crtp
from cflib.crazyflie import Crazyflie
from cflib.crazyflie.log import LogConfig
from cflib.crtp.crtpstack import CRTPPort

from alula.errors import AlulaError
from alula.firmware_bridge.links import LinkError

Heard = tuple[str, Any]  # "parameter", "console", "answer" or a block's name, and its values
_ADVICE = "Check that it is on, its channel and address, and that no other client holds the radio."

logging.getLogger("cflib").addHandler(logging.NullHandler())  # or it prints tracebacks of what we report anyway


class Crtp:
    """`cf` is cflib's own Crazyflie."""

    def __init__(self, url: str, timeout_s: float) -> None:
        """The time-out is on silence: the firmware's tables take some seconds to read."""
        if not crtp.CLASSES:
            crtp.init_drivers()
        self.url, self._heard, self._failure = url, queue.SimpleQueue[Heard](), ""
        self.cf = cf = Crazyflie()  # with no cache of those tables, since cflib reads that with eval
        self._packet_s, connected = time.monotonic(), threading.Event()
        cf.fully_connected.add_callback(lambda _: connected.set())
        cf.connection_failed.add_callback(self._fail)
        cf.connection_lost.add_callback(self._fail)
        cf.packet_received.add_callback(lambda _: setattr(self, "_packet_s", time.monotonic()))
        cf.param.add_update_callback(cb=lambda name, text: self._heard.put(("parameter", (name, float(text)))))
        cf.console.receivedChar.add_callback(lambda text: self._heard.put(("console", text)))
        cf.add_port_callback(CRTPPort.SETPOINT_HL, lambda packet: self._heard.put(("answer", bytes(packet.data))))
        # Its own pings come from a thread that it joins under its lock for sending, when a send fails.
        cf.link_statistics.latency.start = lambda: None
        try:
            scheme, _, rest = url.partition("://")
            cf.open_link(f"{scheme.lower().removeprefix('crtp+')}://{rest}")
            while not connected.wait(0.02):
                if self._failure or time.monotonic() - self._packet_s > timeout_s:
                    raise LinkError(f"No Crazyflie on {url}: {self._failure or 'it does not answer'}. {_ADVICE}")
        except BaseException:
            self.close()
            raise

    def _fail(self, _: str, message: str) -> None:
        self._failure = self._failure or message.strip().partition("\n")[0].rstrip(".!")

    def _require_link(self) -> None:
        if self._failure or not self.cf.link:
            raise LinkError(f"The link {self.url} is lost: {self._failure or 'it was closed'}.")

    def read(self, timeout_s: float) -> Iterator[Heard]:
        """All that has arrived."""
        self._require_link()
        with suppress(queue.Empty):
            yield self._heard.get(timeout=timeout_s)
            for _ in range(self._heard.qsize()):
                yield self._heard.get_nowait()

    def parameter(self, name: str, value: float | None = None) -> None:
        """Write it, or with no value read it. Either is answered with its value, in the order of asking."""
        try:
            self.cf.param.request_param_update(name) if value is None else self.cf.param.set_value(name, value)
        except Exception as error:  # cflib forgets every parameter when the link goes
            self._require_link()
            raise AlulaError(f"The Crazyflie's parameter {name} cannot be set: {error}.") from None

    def stream(self, blocks: Mapping[str, tuple[int, Mapping[str, str]]]) -> None:
        """In place of any others. Each has its period in ms, and the type in which each variable is sent."""
        self._require_link()
        self.cf.log.reset()
        for name, (period_ms, variables) in blocks.items():
            block = LogConfig(name, period_ms)
            for variable, sent_as in variables.items():
                if not self.cf.log.toc.get_element_by_complete_name(variable):
                    raise AlulaError(f"The Crazyflie's firmware has no {variable}. Alula needs 2025.12 or later.")
                block.add_variable(variable, sent_as)
            block.data_received_cb.add_callback(
                lambda boot_ms, values, block: self._heard.put((block.name, (boot_ms, [*values.values()])))
            )
            self.cf.log.add_config(block)
            block.start()

    def close(self) -> None:
        """cflib's `close_link` first sends a thrust of zero, which would drop a vehicle that is still landing."""
        link, self.cf.link = self.cf.link, None
        if link:
            link.close()
        self.cf.incoming.stop()
        self.cf.disconnected.call(self.url)

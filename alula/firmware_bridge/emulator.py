"""The bench firmware running in this process, reached only through its UART."""

import threading
from pathlib import Path
from typing import Self

import unicorn
from unicorn import arm_const

from alula.errors import CheckFailedError
from alula.firmware_bridge.cortex import FLASH_START, Cortex

_PAGE = 0x1000
_PLAIN_REGISTERS = (0x40020000, 0x40023000, 0xE000E000)  # GPIO, clocks, system control: written, never waited on
_USART1, _DATA_OFFSET = 0x40011000, 4
_STATUS_BITS = 0x42220000  # the bit-band alias of USART1's status register: a word for each bit
_HAS_BYTE, _CAN_SEND = _STATUS_BITS + 4 * 5, _STATUS_BITS + 4 * 7
_WFI = b"\x30\xbf"


class EmulatedBoard(Cortex):
    """Use it in a `with` block, during which a firmware that hangs for `timeout_s` is stopped."""

    def __init__(self, elf_path: Path, timeout_s: float = 10.0) -> None:
        super().__init__(elf_path)
        self._incoming: list[int] = []  # reversed
        self._outgoing = bytearray()
        for address in (*_PLAIN_REGISTERS, _STATUS_BITS):
            self.cpu.mem_map(address, _PAGE)
        self.cpu.mmio_map(_USART1, _PAGE, self._read_register, None, self._write_register, None)
        self.cpu.mem_write(_CAN_SEND, b"\1")
        stack, self._resume_at = (int.from_bytes(self.cpu.mem_read(FLASH_START + at, 4), "little") for at in (0, 4))
        self.cpu.reg_write(arm_const.UC_ARM_REG_SP, stack)
        self._timeout_s, self._closed = timeout_s, threading.Event()
        self._running: object = None

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def _watch(self) -> None:
        """Unicorn's own time-out starts a thread on every call, which doubles the cost of a tick."""
        seen = None
        while not self._closed.wait(self._timeout_s):
            if seen is not None and seen is self._running:
                self.cpu.emu_stop()
            seen = self._running

    def _read_register(self, _cpu: object, offset: int, _size: int, _data: object) -> int:
        if offset != _DATA_OFFSET or not self._incoming:
            return 0
        if len(self._incoming) == 1:
            self.cpu.mem_write(_HAS_BYTE, b"\0")
        return self._incoming.pop()

    def _write_register(self, _cpu: object, offset: int, _size: int, value: int, _data: object) -> None:
        if offset == _DATA_OFFSET:
            self._outgoing.append(value & 0xFF)

    def exchange(self, data: bytes) -> bytes:
        """Deliver bytes, run until the firmware sleeps for want of more, and return what it sent."""
        self._incoming, self._running = list(data[::-1]), object()
        self.cpu.mem_write(_HAS_BYTE, bytes([bool(data)]))
        try:
            self.cpu.emu_start(self._resume_at | 1, 0)
        except unicorn.UcError as error:
            raise CheckFailedError(f"The firmware crashed: {error}.") from None
        finally:
            self._running = None
        self._resume_at = self.cpu.reg_read(arm_const.UC_ARM_REG_PC)
        if self._incoming or self.cpu.mem_read(self._resume_at - len(_WFI), len(_WFI)) != _WFI:
            raise CheckFailedError(f"The firmware hangs, at address {self._resume_at:#x}.")
        sent, self._outgoing = bytes(self._outgoing), bytearray()
        return sent

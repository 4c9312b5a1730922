"""The bench firmware running in this process, reached only through its UART."""

from pathlib import Path

import unicorn
from unicorn import arm_const

from alula.errors import CheckFailedError
from alula.firmware_bridge.cortex import FLASH_START, Cortex

_PAGE = 0x1000
_USART1 = 0x40011000
_PLAIN_REGISTERS = (0x40020000, 0x40023000, 0xE000E000)  # GPIO, clocks, system control: written, never waited on
_STATUS, _DATA = 0, 4
_CAN_SEND, _HAS_BYTE = 1 << 7, 1 << 5
_WFI = b"\x30\xbf"
_TIMEOUT_S = 5


class EmulatedBoard(Cortex):
    def __init__(self, elf_path: Path) -> None:
        super().__init__(elf_path)
        self._incoming: list[int] = []  # reversed
        self._outgoing = bytearray()
        for address in _PLAIN_REGISTERS:
            self.cpu.mem_map(address, _PAGE)
        self.cpu.mmio_map(_USART1, _PAGE, self._read_register, None, self._write_register, None)
        stack, self._resume_at = (int.from_bytes(self.cpu.mem_read(FLASH_START + at, 4), "little") for at in (0, 4))
        self.cpu.reg_write(arm_const.UC_ARM_REG_SP, stack)

    def _read_register(self, _cpu: object, offset: int, _size: int, _data: object) -> int:
        if offset == _STATUS:
            return _CAN_SEND | _HAS_BYTE if self._incoming else _CAN_SEND
        return self._incoming.pop() if offset == _DATA and self._incoming else 0

    def _write_register(self, _cpu: object, offset: int, _size: int, value: int, _data: object) -> None:
        if offset == _DATA:
            self._outgoing.append(value & 0xFF)

    def exchange(self, data: bytes) -> bytes:
        """Deliver bytes, run until the firmware sleeps for want of more, and return what it sent."""
        self._incoming = list(data[::-1])
        try:
            self.cpu.emu_start(self._resume_at | 1, 0, timeout=_TIMEOUT_S * unicorn.UC_SECOND_SCALE)
        except unicorn.UcError as error:
            raise CheckFailedError(f"The firmware crashed: {error}.") from None
        self._resume_at = self.cpu.reg_read(arm_const.UC_ARM_REG_PC)
        if self._incoming or self.cpu.mem_read(self._resume_at - len(_WFI), len(_WFI)) != _WFI:
            raise CheckFailedError(f"The firmware hangs, at address {self._resume_at:#x}.")
        sent, self._outgoing = bytes(self._outgoing), bytearray()
        return sent

"""An emulated Cortex-M4 with the memories of an STM32F405, holding a firmware image."""

from pathlib import Path

import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

FLASH_START, FLASH_BYTES = 0x08000000, 1024 * 1024
RAM_START, RAM_BYTES = 0x20000000, 128 * 1024


class Cortex:
    def __init__(self, elf_path: Path) -> None:
        self.cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
        self.cpu.mem_map(FLASH_START, FLASH_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_EXEC)
        self.cpu.mem_map(RAM_START, RAM_BYTES, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE)
        with elf_path.open("rb") as file:
            elf = ELFFile(file)
            for segment in elf.iter_segments("PT_LOAD"):
                if FLASH_START <= segment["p_paddr"] < FLASH_START + FLASH_BYTES:
                    self.cpu.mem_write(segment["p_paddr"], segment.data())
            symbols = elf.get_section_by_name(".symtab").iter_symbols()
            self.symbols: dict[str, int] = {symbol.name: symbol["st_value"] for symbol in symbols}

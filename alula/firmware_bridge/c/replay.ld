/* QEMU's MPS2 boards boot from address 0. Linux maps nothing there, so its programs are given another `origin`. */
SECTIONS {
    . = origin;
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) *(.eh_frame*) }
}

/* Joins a module's parts into one object. Nothing in it unwinds, and unwind tables would refer to a runtime. */
SECTIONS {
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}

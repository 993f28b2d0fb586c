/* The sizes of these sections are what the library needs. */
SECTIONS
{
    .flash : { *(.text .text.* .rodata .rodata.* .ARM.extab*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data : { *(.data .data.*) KEEP(*(.init_array*)) }
    .bss : { KEEP(*(.bss.state)) *(.bss .bss.* COMMON) end = .; }
    .entry_points (INFO) : { KEEP(*(.entry_points)) }
}

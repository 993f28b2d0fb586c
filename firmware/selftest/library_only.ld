/* The sizes of these sections are what the library needs. */
SECTIONS
{
    .flash : { *(.text .text.* .rodata .rodata.* .ARM.extab*) KEEP(*(.init_array*)) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data : { *(.data .data.*) }
    .bss : { KEEP(*(.bss.state)) *(.bss .bss.* COMMON) end = .; }
    .entry_points (INFO) : { KEEP(*(.entry_points)) }
}

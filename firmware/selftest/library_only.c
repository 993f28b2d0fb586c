/* Linked alone, this holds just the library and what the library pulls in: its size on the device. The self-test and
 * the details are left out, as the linker leaves them out of a program that does not call them. */
#include "tinyseg.h"

typedef void (*function)(void);

const function library[] __attribute__((section(".entry_points"))) = {
    (function)tinyseg_init,           (function)tinyseg_run,       (function)tinyseg_run_probed,
#if TINYSEG_ROWS
    (function)tinyseg_rows_start,     (function)tinyseg_rows_work, (function)tinyseg_rows_push,
#endif
#if TINYSEG_HAS_CAMERA
    (function)tinyseg_camera_convert,
#endif
};

tinyseg_model state __attribute__((section(".bss.state")));
#if TINYSEG_HAS_CAMERA && !TINYSEG_ROWS
tinyseg_camera camera __attribute__((section(".bss.state")));
#endif

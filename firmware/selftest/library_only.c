/* Linked alone, this holds just the library and what the library pulls in: its size on the device. */
#include "tinyseg.h"

const struct {
    tinyseg_status (*init)(tinyseg_model *, const tinyseg_block *);
    tinyseg_status (*run)(tinyseg_model *, const tinyseg_pixel *, tinyseg_output *);
    tinyseg_status (*run_probed)(tinyseg_model *, const void *, tinyseg_output *, const tinyseg_probe *);
} library __attribute__((section(".entry_points"))) = {tinyseg_init, tinyseg_run, tinyseg_run_probed};

tinyseg_model state __attribute__((section(".bss.state")));

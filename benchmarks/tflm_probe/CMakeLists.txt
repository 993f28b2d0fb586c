# GENERATED holds what benchmarks/tflm_library.py writes, and FIRMWARE is tinyseg's firmware folder.
cmake_minimum_required(VERSION 3.20)
project(tflm_probe C CXX)
include("${FIRMWARE}/tflm/tflm.cmake")

add_executable(probe.elf probe.cc
  "${FIRMWARE}/selftest/emulator.c" "${FIRMWARE}/ports/semihosting/port.c"
  "${FIRMWARE}/app/startup.c" "${FIRMWARE}/app/console.c")
target_include_directories(probe.elf PRIVATE
  "${GENERATED}" "${FIRMWARE}/selftest" "${FIRMWARE}/ports/semihosting" "${FIRMWARE}/app")
target_compile_options(probe.elf PRIVATE -O1 -Wall -Wextra -ffunction-sections -fdata-sections)
target_link_options(probe.elf PRIVATE
  -nostartfiles --specs=nosys.specs -Wl,--gc-sections "-T${GENERATED}/emulator.ld")
tinyseg_use_tflm(probe.elf)

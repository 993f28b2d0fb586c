# How the library and the demo are compiled and linked.

function(tinyseg_compile target)
  target_compile_options(${target} PRIVATE
    -O2 -Wall -Wextra -ffunction-sections -fdata-sections $<$<COMPILE_LANGUAGE:C>:-std=c99>)
endfunction()

# The static library tinyseg_RUNTIME.
function(tinyseg_library runtime)
  add_library(tinyseg_${runtime} STATIC ${ARGN})
  target_include_directories(tinyseg_${runtime} PUBLIC ${runtime})
  tinyseg_compile(tinyseg_${runtime})
endfunction()

# The full newlib is linked: the memcpy and memset of newlib-nano move one byte at a time.
function(tinyseg_link target runtime script)
  tinyseg_compile(${target})
  target_link_libraries(${target} PRIVATE tinyseg_${runtime})
  target_link_options(${target} PRIVATE -nostartfiles --specs=nosys.specs -Wl,--gc-sections "-T${script}")
  set_target_properties(${target} PROPERTIES LINK_DEPENDS "${script}" SUFFIX .elf)
endfunction()

# RUNTIME.elf, .bin and .hex. Inside another project, it is built only when asked for by name.
function(tinyseg_demo runtime)
  set(target ${runtime}_demo)
  if(TARGET ${target})  # Of an earlier model in the same firmware.
    return()
  endif()
  add_executable(${target}
    app/main.c app/console.c app/feed.c app/frames.c app/link.c app/port.c app/startup.c app/stopwatch.c
    app/test_image.c app/buffers_${runtime}.c)
  tinyseg_link(${target} ${runtime} "${CMAKE_CURRENT_SOURCE_DIR}/app/board.ld")
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${runtime})
  if(NOT CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL TRUE)
  endif()
  add_custom_command(TARGET ${target} POST_BUILD
    COMMAND "${CMAKE_OBJCOPY}" -O binary ${runtime}.elf ${runtime}.bin
    COMMAND "${CMAKE_OBJCOPY}" -O ihex ${runtime}.elf ${runtime}.hex
    BYPRODUCTS ${runtime}.bin ${runtime}.hex VERBATIM)
endfunction()

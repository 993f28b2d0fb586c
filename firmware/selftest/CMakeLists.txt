# Builds a generated project, which lies in ../project, together with the programs that check it.
cmake_minimum_required(VERSION 3.20)
project(tinyseg_selftest C ASM)
if(tflm IN_LIST RUNTIMES)
  enable_language(CXX)
endif()
add_subdirectory(../project project)

# The library's name starts those of its CMake functions.
get_directory_property(name DIRECTORY ../project DEFINITION PROJECT_NAME)
set(APP ../project/app)
set(PORT ../semihosting)

foreach(runtime IN LISTS RUNTIMES)
  add_executable(${runtime}_harness harness.c emulator.c ${PORT}/port.c ${APP}/startup.c ${APP}/console.c)
  target_include_directories(${runtime}_harness PRIVATE ${PORT} ${APP})
  cmake_language(CALL ${name}_link ${runtime}_harness ${runtime} "${CMAKE_CURRENT_SOURCE_DIR}/emulator.ld")

  add_executable(${runtime}_only library_only.c)
  target_include_directories(${runtime}_only PRIVATE ${APP})
  target_link_options(${runtime}_only PRIVATE -Wl,--entry=${name}_run)
  cmake_language(CALL ${name}_link ${runtime}_only ${runtime} "${CMAKE_CURRENT_SOURCE_DIR}/library_only.ld")
endforeach()

# tinyseg_use_tflm(TARGET) gives a target the headers, flags and library of your TFLite Micro build.
#
#   TFLM_ROOT     a checkout in which upstream's Makefile has fetched its dependencies, or a tree from
#                 upstream's project generator
#   TFLM_LIBRARY  libtensorflow-microlite.a, built for this core and float ABI
#
# Each may be a CMake variable or an environment variable.

function(tinyseg_use_tflm target)
    foreach(name TFLM_ROOT TFLM_LIBRARY)
        if(NOT ${name})
            set(${name} "$ENV{${name}}")
        endif()
    endforeach()
    if(NOT EXISTS "${TFLM_ROOT}/tensorflow/lite/micro/micro_interpreter.h")
        message(FATAL_ERROR "TFLM_ROOT (${TFLM_ROOT}) has no tensorflow/lite/micro. Set it to your TFLite Micro tree.")
    endif()
    if(NOT EXISTS "${TFLM_LIBRARY}" OR IS_DIRECTORY "${TFLM_LIBRARY}")
        message(FATAL_ERROR "TFLM_LIBRARY (${TFLM_LIBRARY}) is not a file. Set it to your libtensorflow-microlite.a.")
    endif()

    set(dependencies "${TFLM_ROOT}/tensorflow/lite/micro/tools/make/downloads")
    if(NOT EXISTS "${dependencies}/flatbuffers/include")
        set(dependencies "${TFLM_ROOT}/third_party")
    endif()
    if(NOT EXISTS "${dependencies}/flatbuffers/include")
        message(FATAL_ERROR "TFLM_ROOT (${TFLM_ROOT}) has no FlatBuffers headers. Use the tree that built the library.")
    endif()

    target_include_directories(${target} SYSTEM PRIVATE
        "${TFLM_ROOT}" "${dependencies}/flatbuffers/include" "${dependencies}/gemmlowp" "${dependencies}/ruy")
    # TF_LITE_STATIC_MEMORY changes the layout of structs that we share with the library.
    # CMSIS_NN makes the headers declare the int8-only kernels.
    target_compile_definitions(${target} PRIVATE TF_LITE_STATIC_MEMORY TF_LITE_DISABLE_X86_NEON CMSIS_NN)
    target_compile_features(${target} PRIVATE cxx_std_17)
    target_compile_options(${target} PRIVATE
        "$<$<COMPILE_LANGUAGE:CXX>:-fno-rtti;-fno-exceptions;-fno-threadsafe-statics>")
    target_link_libraries(${target} PUBLIC "${TFLM_LIBRARY}" m)
endfunction()

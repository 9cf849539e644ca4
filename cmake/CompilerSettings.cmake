# How Lockstep's own files are compiled. Nothing here reaches a project that embeds it.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  else()
    # A project that names no build type should not get a runtime that is several times slower.
    add_compile_options(-O2)
    add_compile_definitions(NDEBUG)
  endif()
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ${PROJECT_IS_TOP_LEVEL})

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts in different folders share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE_PROGRAM})
endif()

# -fPIC for programs too, as they share precompiled headers with the library.
set(CMAKE_POSITION_INDEPENDENT_CODE OFF)
add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers -pthread
                    -fPIC -fno-semantic-interposition $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
# In a unity build GCC takes every source for a header, where a type from an unnamed namespace would be a fault.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these falsely inside std::string.
  add_compile_options(-Wno-array-bounds -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread)
endif()
# The hot loops are in files that ask for -O3 themselves; elsewhere it only slows the compiler.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

if(LOCKSTEP_SANITIZE)
  add_compile_options(-fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()

# A precompiled header is shared by all targets that name it: `tensor` is ATen's core, `torch` all of LibTorch.
if(LOCKSTEP_PRECOMPILE)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
  foreach(name tensor torch)
    add_library(lockstep_precompiled_${name} OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
    target_link_libraries(lockstep_precompiled_${name} PRIVATE LibTorch::cpu)
    target_precompile_headers(lockstep_precompiled_${name} PRIVATE <filesystem> <map> <span> <thread>)
  endforeach()
  target_precompile_headers(lockstep_precompiled_tensor PRIVATE <ATen/core/Tensor.h> <ATen/TensorOperators.h>)
  target_precompile_headers(lockstep_precompiled_torch PRIVATE <torch/torch.h>)
endif()

function(lockstep_precompile target header)
  if(LOCKSTEP_PRECOMPILE)
    target_precompile_headers(${target} REUSE_FROM lockstep_precompiled_${header})
  endif()
endfunction()

# For files of hot loops. Without fused multiply-add, every instruction set and every loop tail rounds alike.
function(lockstep_vectorise)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
endfunction()

# The settings that Lockstep's own targets share.

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Relative paths let checkouts in different folders share one cache.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE_PROGRAM})
endif()

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wno-missing-field-initializers -pthread
                    $<$<BOOL:${LOCKSTEP_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these falsely inside std::string.
  add_compile_options(-Wno-array-bounds -Wno-restrict -Wno-stringop-overflow -Wno-stringop-overread)
endif()
# The hot loops are in files that ask for -O3 themselves; elsewhere it only slows the compiler.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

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

# Makes the current folder the library lockstep_<folder>. Its headers become <lockstep/<folder>/...> only for the
# targets that link it, so an include against the order of the layers does not compile.
function(lockstep_layer)
  cmake_parse_arguments(layer "" "PRECOMPILE" "SOURCES" ${ARGN})
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  set(include_root ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${include_root}/lockstep)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/lockstep/${folder} SYMBOLIC)

  add_library(lockstep_${folder} STATIC ${layer_SOURCES})
  target_include_directories(lockstep_${folder} PUBLIC $<BUILD_INTERFACE:${include_root}>)
  target_compile_features(lockstep_${folder} PUBLIC cxx_std_20)
  lockstep_precompile(lockstep_${folder} ${layer_PRECOMPILE})
endfunction()

# For files of hot loops. Without fused multiply-add, every instruction set and every loop tail rounds alike.
function(lockstep_vectorise)
  set_source_files_properties(${ARGN} PROPERTIES SKIP_PRECOMPILE_HEADERS ON
    COMPILE_OPTIONS "-O3;-ffp-contract=off;-fno-math-errno;-fno-trapping-math")
endfunction()

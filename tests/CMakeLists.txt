find_package(GTest REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *_test.cpp)
add_executable(library_tests ${sources} support/main.cpp support/support.cpp)
target_link_libraries(library_tests PRIVATE lockstep::lockstep GTest::gtest)
target_include_directories(library_tests PRIVATE .)
lockstep_precompile(library_tests torch)
foreach(source ${sources})
  cmake_path(GET source PARENT_PATH folder)
  string(REGEX REPLACE "^(runtime|collectives|io|models)/.*" "\\1" group ${folder})
  string(MAKE_C_IDENTIFIER ${group} group)
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
set_target_properties(library_tests PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_MODE GROUP)

add_executable(scenarios support/scenarios.cpp)
target_link_libraries(scenarios PRIVATE lockstep::lockstep)
lockstep_precompile(scenarios tensor)

add_executable(run_graph models/exported/run_graph.cpp)
target_link_libraries(run_graph PRIVATE lockstep::lockstep)
lockstep_precompile(run_graph tensor)

if(NOT LOCKSTEP_SANITIZE MATCHES thread)
  add_subdirectory(io/formats)
endif()

add_subdirectory(release)
# A sanitizer's own library must be the first that is loaded.
if(LOCKSTEP_WITH_CUDA AND NOT LOCKSTEP_SANITIZE)
  add_subdirectory(gpu)
endif()

# It is also loaded into mpirun, which has no sanitizer.
add_library(file_faults MODULE support/file_faults.cpp)
target_link_libraries(file_faults PRIVATE ${CMAKE_DL_LIBS})
if(LOCKSTEP_SANITIZE)
  target_compile_options(file_faults PRIVATE -fno-sanitize=all)
  target_link_options(file_faults PRIVATE -fno-sanitize=all)
endif()

# Optimising the tests takes far longer than it saves. Later compilers refuse a header precompiled at another level.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  foreach(target library_tests scenarios run_graph)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endforeach()
endif()

set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 LOCKSTEP_BUILD=${PROJECT_BINARY_DIR})

if(LOCKSTEP_SANITIZE)
  include(sanitizers/Sanitizers.cmake)
endif()

function(library_test name ranks mode filter)
  cmake_parse_arguments(test "" "LABEL;WRAPPER" "ENVIRONMENT" ${ARGN})
  add_test(NAME ${name}
           COMMAND ${MPIEXEC_EXECUTABLE} --oversubscribe -np ${ranks} ${test_WRAPPER} $<TARGET_FILE:library_tests> ${mode}
                   --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77 LABELS "${test_LABEL}"
                       ENVIRONMENT "${environment};${test_ENVIRONMENT}")
endfunction()

library_test(library.1-rank 1 mpi "-Huge*")
foreach(backend mpi shared-memory)
  foreach(ranks 2 3 4)
    library_test(library.${ranks}-ranks.${backend} ${ranks} ${backend} "-Huge*")
  endforeach()
  library_test(library.huge.${backend} 2 ${backend} "Huge*")
endforeach()
# The GPU's code on CPU tensors. Several ranks need the stand-in's NCCL.
library_test(library.1-rank.as-gpu 1 as-gpu "-Huge*")
if(TARGET gpu_stand_in)
  foreach(ranks 2 3)
    library_test(library.${ranks}-ranks.as-gpu ${ranks} as-gpu "-Huge*" ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:gpu_stand_in>)
  endforeach()
endif()
# On nodes of two and three ranks. Making them needs root.
add_test(NAME library.5-ranks.two-nodes
         COMMAND sh -c [["$0" -- true 2>/dev/null || exit 77; exec "$0" -- "$@"]] ${PROJECT_SOURCE_DIR}/scripts/test-cluster
                 ${MPIEXEC_EXECUTABLE} --oversubscribe -np 5 $<TARGET_FILE:library_tests> two-nodes
                 --gtest_filter=-Huge*:*BothCpuBackEnds*)
set_tests_properties(library.5-ranks.two-nodes PROPERTIES TIMEOUT 600 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
library_test(gpu.1-rank 1 cuda "-Huge*:Placement*" LABEL gpu)
library_test(gpu.2-ranks-on-one 2 cuda "-Huge*:Placement*" LABEL gpu WRAPPER ${CMAKE_CURRENT_SOURCE_DIR}/gpu/sharing-a-gpu)

file(GLOB_RECURSE python_tests CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} test_*.py)
foreach(file ${python_tests})
  string(REGEX REPLACE "test_(.*)[.]py" "\\1" name ${file})
  string(REPLACE / . name ${name})
  add_test(NAME ${name} COMMAND ${Python3_EXECUTABLE} -m pytest -q tests/${file} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES TIMEOUT 1800 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
endforeach()

# An mpirun that ends removes the folder that all of a user's jobs share, even as another is starting in it.
get_directory_property(all_tests TESTS)
foreach(name ${all_tests})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT OMPI_MCA_orte_tmpdir_base=${CMAKE_CURRENT_BINARY_DIR}/mpi/${name})
endforeach()

# Between them, these keep every helper thread busy: loading, buckets, saving, deadlines and the watchdog.
set_property(TEST library.2-ranks.mpi library.3-ranks.shared-memory library.5-ranks.two-nodes cli.commands.leaving
                  io.checkpoint.resume runtime.watchdog.stalls APPEND PROPERTY LABELS threads)
if(LOCKSTEP_SANITIZE)
  fail_on_sanitizer_reports()
endif()

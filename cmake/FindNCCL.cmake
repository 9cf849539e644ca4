# Finds NCCL and defines NCCL::nccl. The copy that ships beside a torch wheel comes first, because a process
# must not load two.

set(beside_wheel ${LibTorch_PREFIX}/../nvidia/nccl)
cmake_path(NORMAL_PATH beside_wheel)
find_path(NCCL_INCLUDE_DIR nccl.h PATHS ${beside_wheel}/include NO_DEFAULT_PATH)
find_library(NCCL_LIBRARY NAMES libnccl.so.2 PATHS ${beside_wheel}/lib NO_DEFAULT_PATH)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${LibTorch_PREFIX}/include ${CUDAToolkit_INCLUDE_DIRS})
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${LibTorch_PREFIX}/lib ${CUDAToolkit_LIBRARY_DIR})

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(NCCL REQUIRED_VARS NCCL_LIBRARY NCCL_INCLUDE_DIR)

if(NCCL_FOUND AND NOT TARGET NCCL::nccl)
  add_library(NCCL::nccl SHARED IMPORTED)
  set_target_properties(NCCL::nccl PROPERTIES
    IMPORTED_LOCATION ${NCCL_LIBRARY} INTERFACE_INCLUDE_DIRECTORIES ${NCCL_INCLUDE_DIR})
endif()

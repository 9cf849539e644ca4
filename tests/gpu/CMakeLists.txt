# The stand-in for a GPU. It is for the tests alone, and is never installed.
find_path(cuDNN_INCLUDE_DIR cudnn_graph.h HINTS ${LibTorch_PREFIX}/../nvidia/cudnn/include ${CUDAToolkit_INCLUDE_DIRS})
if(NOT cuDNN_INCLUDE_DIR OR CUDAToolkit_VERSION_MAJOR LESS 13)
  message(STATUS "Lockstep: the stand-in for a GPU needs CUDA 13 and cuDNN's headers, so its tests are left out")
  return()
endif()

add_library(gpu_stand_in MODULE stand_in/counts.cpp stand_in/libraries.cpp stand_in/nccl.cpp stand_in/runtime.cpp)
target_include_directories(gpu_stand_in SYSTEM PRIVATE
  ${CUDAToolkit_INCLUDE_DIRS} ${cuDNN_INCLUDE_DIR} ${NCCL_INCLUDE_DIR} ${LibTorch_INCLUDE_DIR})
target_link_libraries(gpu_stand_in PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
set_target_properties(gpu_stand_in PROPERTIES CXX_VISIBILITY_PRESET hidden)
foreach(name libcuda.so.1 libnvidia-ml.so.1)
  file(CREATE_LINK libgpu_stand_in.so ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
configure_file(stand_in/on-stand-in on-stand-in COPYONLY)

add_executable(update_counts update_counts.cpp)
target_link_libraries(update_counts PRIVATE lockstep::lockstep ${CMAKE_DL_LIBS})
lockstep_precompile(update_counts torch)

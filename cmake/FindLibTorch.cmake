# Finds LibTorch: under LibTorch_ROOT or CMAKE_PREFIX_PATH, or else in the torch wheel of Python3_EXECUTABLE.
#
# PyTorch's own TorchConfig.cmake enables the CUDA language whenever the wheel has CUDA, and so fails on a
# machine with no toolkit or no GPU. Lockstep compiles no device code and needs only the libraries.
#
# Defines LibTorch::cpu, LibTorch::cuda (where this LibTorch has CUDA), LibTorch_VERSION and LibTorch_PREFIX.

if(Python3_EXECUTABLE AND NOT LibTorch_INCLUDE_DIR)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

find_path(LibTorch_INCLUDE_DIR torch/csrc/api/include/torch/torch.h HINTS ${wheel} PATH_SUFFIXES include)
cmake_path(GET LibTorch_INCLUDE_DIR PARENT_PATH LibTorch_PREFIX)
foreach(name c10 torch_cpu c10_cuda torch_cuda)
  find_library(LibTorch_${name}_LIBRARY ${name} PATHS ${LibTorch_PREFIX}/lib NO_DEFAULT_PATH)
endforeach()

foreach(header torch/csrc/api/include/torch/version.h torch/headeronly/version.h)
  if(EXISTS ${LibTorch_INCLUDE_DIR}/${header})
    file(READ ${LibTorch_INCLUDE_DIR}/${header} text)
    if(text MATCHES "TORCH_VERSION[ \\\n]+\"([0-9.]+)")
      set(LibTorch_VERSION ${CMAKE_MATCH_1})
    endif()
  endif()
endforeach()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_torch_cpu_LIBRARY LibTorch_c10_LIBRARY LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Run `make build`, or pass -DLibTorch_ROOT=<the folder that holds its include/ and lib/>.")

if(LibTorch_FOUND AND NOT TARGET LibTorch::cpu)
  add_library(LibTorch::cpu INTERFACE IMPORTED)
  target_include_directories(LibTorch::cpu INTERFACE
    ${LibTorch_INCLUDE_DIR} ${LibTorch_INCLUDE_DIR}/torch/csrc/api/include)
  target_link_libraries(LibTorch::cpu INTERFACE ${LibTorch_torch_cpu_LIBRARY} ${LibTorch_c10_LIBRARY})

  if(LibTorch_torch_cuda_LIBRARY AND LibTorch_c10_cuda_LIBRARY)
    add_library(LibTorch::cuda INTERFACE IMPORTED)
    # libtorch_cuda registers its kernels when it is loaded, so it must stay even if no symbol of it is used.
    target_link_libraries(LibTorch::cuda INTERFACE
      "-Wl,--push-state,--no-as-needed,${LibTorch_torch_cuda_LIBRARY},--pop-state"
      ${LibTorch_c10_cuda_LIBRARY} LibTorch::cpu)
  endif()
endif()

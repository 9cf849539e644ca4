# What `cmake --install` puts where. docs/installing.md describes the result.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# LibTorch is not installed. It is looked for behind this link, which an administrator may make, and then where it
# was at build time, unless that is inside the checkout.
set(torch_link lockstep/torch)
set(torch_folders lib)
if(LOCKSTEP_WITH_CUDA)
  list(APPEND torch_folders ../nvidia/nccl/lib ../nvidia/cu${CUDAToolkit_VERSION_MAJOR}/lib ../nvidia/cuda_runtime/lib)
endif()
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
list(TRANSFORM torch_folders PREPEND $ORIGIN/${torch_link}/ OUTPUT_VARIABLE library_path)
set_target_properties(lockstep PROPERTIES INSTALL_RPATH "${library_path}" INSTALL_RPATH_USE_LINK_PATH ON)
set_target_properties(lockstep_train PROPERTIES
  INSTALL_RPATH "$ORIGIN/${bin_to_lib};$ORIGIN/${bin_to_lib}/${torch_link}/lib" INSTALL_RPATH_USE_LINK_PATH ON)

# A pyarrow wheel is looked for beside LibTorch's.
get_property(modules GLOBAL PROPERTY lockstep_modules)
foreach(module ${modules})
  set_target_properties(${module} PROPERTIES INSTALL_RPATH $ORIGIN/${torch_link}/../pyarrow INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS ${module} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endforeach()

install(TARGETS lockstep_train)
install(TARGETS lockstep EXPORT lockstep INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
foreach(layer ${layers})
  # Those in a layer's subfolders are internal.
  file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${layer}/*.h)
  install(FILES ${public_headers} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lockstep/${layer})
endforeach()

set(shared_files ${CMAKE_INSTALL_DATADIR}/lockstep)
install(DIRECTORY mpi_launch examples DESTINATION ${shared_files} USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE PATTERN examples/CMakeLists.txt EXCLUDE)
install(FILES benchmarks/scaling.py benchmarks/plot.py benchmarks/projection.py DESTINATION ${shared_files}/benchmarks)
install(FILES README.md LICENSE CONTRIBUTING.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(FILES io/digits/README.md DESTINATION ${CMAKE_INSTALL_DOCDIR}/io/digits)

cmake_path(IS_PREFIX PROJECT_SOURCE_DIR ${LibTorch_PREFIX} NORMALIZE torch_is_in_checkout)
set(lasting_torch "")
if(NOT torch_is_in_checkout)
  set(lasting_torch ${LibTorch_PREFIX})
endif()
string(REGEX MATCH "^[0-9]+[.][0-9]+" torch_release ${LibTorch_VERSION})

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lockstep)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstep-targets.cmake DESTINATION ${package_folder})
configure_package_config_file(cmake/lockstep-config.cmake.in lockstep-config.cmake INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(lockstep-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstep-config.cmake ${PROJECT_BINARY_DIR}/lockstep-config-version.cmake
              cmake/FindLibTorch.cmake DESTINATION ${package_folder})

configure_file(cmake/torch-link.txt.in torch-link.txt @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/torch-link.txt DESTINATION ${CMAKE_INSTALL_LIBDIR}/lockstep RENAME README)
if(torch_is_in_checkout)
  install(CODE "message(STATUS \"One step is left, as the checkout's LibTorch is not installed. Name a LibTorch ${torch_release} that stays:
     ln -s FOLDER \${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_LIBDIR}/${torch_link}\")")
endif()

# `cpack` makes a tar archive, and on Debian's kin also a .deb that installs to /opt/lockstep.

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION}-torch${torch_release}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Lockstep project")
set(CPACK_PACKAGE_VENDOR "The Lockstep project")
set(CPACK_PACKAGE_DESCRIPTION "A library and the program train. It needs LibTorch ${torch_release}, which is not included.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_BINARY_DIR}/package-prefix.cmake)
file(CONFIGURE OUTPUT ${CPACK_PROJECT_CONFIG_FILE} CONTENT [[
if(CPACK_GENERATOR STREQUAL "DEB")
  set(CPACK_PACKAGING_INSTALL_PREFIX /opt/lockstep)
endif()
]])

# A .deb can name what it depends on only if that came from the system's own packages.
find_program(DPKG_SHLIBDEPS_PROGRAM dpkg-shlibdeps)
if(DPKG_SHLIBDEPS_PROGRAM AND MPI_CXX_LIBRARIES MATCHES "^/usr/lib/")
  list(APPEND CPACK_GENERATOR DEB)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_DEPENDS openmpi-bin)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  list(TRANSFORM torch_folders PREPEND ${LibTorch_PREFIX}/ OUTPUT_VARIABLE CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS)
endif()

include(CPack)

# Finds Apache Arrow with Parquet: in the pyarrow wheel of Python3_EXECUTABLE, which has no CMake package and only
# versioned libraries, or else where CMake looks by itself. Defines ArrowLibraries::parquet.

if(Python3_EXECUTABLE AND NOT Arrow_INCLUDE_DIR)
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -c "import importlib.util as u; print(u.find_spec('pyarrow').submodule_search_locations[0])"
    OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
find_path(Arrow_INCLUDE_DIR parquet/arrow/reader.h HINTS ${wheel} PATH_SUFFIXES include)
if(Arrow_INCLUDE_DIR)
  cmake_path(GET Arrow_INCLUDE_DIR PARENT_PATH Arrow_PREFIX)
  foreach(name arrow parquet)
    file(GLOB versioned RELATIVE ${Arrow_PREFIX} ${Arrow_PREFIX}/lib${name}.so.*)
    find_library(Arrow_${name}_LIBRARY NAMES ${versioned} ${name} HINTS ${Arrow_PREFIX} ${Arrow_PREFIX}/lib)
  endforeach()
  file(STRINGS ${Arrow_INCLUDE_DIR}/arrow/util/config.h line REGEX "define ARROW_VERSION_STRING")
  string(REGEX MATCH "[0-9.]+" ArrowLibraries_VERSION "${line}")
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(ArrowLibraries
  REQUIRED_VARS Arrow_parquet_LIBRARY Arrow_arrow_LIBRARY Arrow_INCLUDE_DIR VERSION_VAR ArrowLibraries_VERSION)

if(ArrowLibraries_FOUND AND NOT TARGET ArrowLibraries::parquet)
  add_library(ArrowLibraries::parquet INTERFACE IMPORTED)
  target_include_directories(ArrowLibraries::parquet INTERFACE ${Arrow_INCLUDE_DIR})
  target_link_libraries(ArrowLibraries::parquet INTERFACE ${Arrow_parquet_LIBRARY} ${Arrow_arrow_LIBRARY})
endif()

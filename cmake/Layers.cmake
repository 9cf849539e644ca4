# Turns folders into targets, and those into the library.

# Makes the current folder the target lockstep_<folder>. Its headers become <lockstep/<folder>/...> only for the
# targets that link it, so an include against the order of the layers does not compile.
#
# FOLDERS are its parts, each of which may use only those before it; scripts/check_layout.py reads that list. All their
# sources are built, but for those under EXCEPT.
function(lockstep_layer)
  cmake_parse_arguments(layer "" "" "FOLDERS;EXCEPT" ${ARGN})
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME name)
  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(MAKE_DIRECTORY ${include_root}/lockstep)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_root}/lockstep/${name} SYMBOLIC)

  add_library(lockstep_${name} STATIC)
  foreach(folder ${layer_FOLDERS})
    file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${folder}/*.cpp)
    list(REMOVE_ITEM sources "" ${layer_EXCEPT})
    target_sources(lockstep_${name} PRIVATE ${sources})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  # Most of the compiler's time for a file goes to the templates of LibTorch and the standard library, which a
  # folder's files then share.
  set_target_properties(lockstep_${name} PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_MODE GROUP)
  target_include_directories(lockstep_${name} PUBLIC ${include_root})
  lockstep_precompile(lockstep_${name} tensor)
endfunction()

# A library beside Lockstep's own that is loaded only when a run needs it, and so costs other runs no time.
function(lockstep_module name source dependency)
  add_library(lockstep_${name} MODULE ${source})
  target_include_directories(lockstep_${name} PRIVATE ${PROJECT_BINARY_DIR}/include/io)
  target_link_libraries(lockstep_${name} PRIVATE ${dependency})
  set_target_properties(lockstep_${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  set_property(GLOBAL APPEND PROPERTY lockstep_modules lockstep_${name})
endfunction()

# One shared library of all the given layers. A program that links it needs LibTorch and nothing else, and cannot
# pair it with another MPI or HDF5 than it was built for.
function(lockstep_library)
  add_library(lockstep SHARED)
  add_library(lockstep::lockstep ALIAS lockstep)
  foreach(layer ${ARGN})
    target_sources(lockstep PRIVATE $<TARGET_OBJECTS:lockstep_${layer}>)
    target_link_libraries(lockstep PRIVATE lockstep_${layer})
    target_include_directories(lockstep INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/${layer}>)
  endforeach()
  target_link_libraries(lockstep PUBLIC LibTorch::cpu Threads::Threads)
  get_property(modules GLOBAL PROPERTY lockstep_modules)
  foreach(module ${modules})
    add_dependencies(lockstep ${module})
  endforeach()
  target_compile_features(lockstep PUBLIC cxx_std_20)
  set_target_properties(lockstep PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endfunction()

# Adds to `target` a source file that defines `std::string_view function()` as the text of `file`.
function(lockstep_embed target function header file)
  cmake_path(GET file STEM name)
  file(READ ${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  set(source ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY
       CONTENT "#include <@header@>\n\nstd::string_view @function@() { return R\"text(@text@)text\"; }\n")
  set_source_files_properties(${source} PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)
  target_sources(${target} PRIVATE ${source})
endfunction()

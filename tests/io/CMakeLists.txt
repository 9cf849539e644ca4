# The readers of users' files, compiled again with the sanitizers. These copies take the place of the library's.
get_target_property(readers lockstep_io SOURCES)
list(FILTER readers INCLUDE REGEX "^(arrays/|formats/|preparation/|safetensors|detail/zip_file|detail/encoding)")
list(TRANSFORM readers REPLACE "(.+)" "#include \"${PROJECT_SOURCE_DIR}/io/\\1\"\n")
list(JOIN readers "" readers)
file(CONFIGURE OUTPUT readers.cpp CONTENT "${readers}")
add_executable(fuzz_readers fuzz_readers.cpp ${CMAKE_CURRENT_BINARY_DIR}/readers.cpp)
target_link_libraries(fuzz_readers PRIVATE lockstep_io nlohmann_json::nlohmann_json)
target_include_directories(fuzz_readers SYSTEM PRIVATE ${libzip_INCLUDE_DIR} ${utf8proc_INCLUDE_DIR})
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize=vptr -fno-sanitize-recover=all)
target_compile_options(fuzz_readers PRIVATE -O0 -g1 -D_GLIBCXX_ASSERTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>
                       ${sanitizers})
target_link_options(fuzz_readers PRIVATE ${sanitizers})
set_target_properties(fuzz_readers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

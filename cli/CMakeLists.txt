lockstep_layer(PRECOMPILE tensor SOURCES
  arguments.cpp
  config_file.cpp
  option_table.cpp
  options.cpp
  train.cpp
  translate.cpp)
target_link_libraries(lockstep_cli PUBLIC lockstep_models PRIVATE Boost::program_options yaml-cpp::yaml-cpp)

add_executable(train main.cpp)
target_link_libraries(train PRIVATE lockstep_cli)
target_compile_definitions(train PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")
set_target_properties(train PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

lockstep_layer(PRECOMPILE tensor SOURCES
  arguments.cpp
  config_file.cpp
  data_flags.cpp
  doctor.cpp
  inspect.cpp
  model_choice.cpp
  option_table.cpp
  options.cpp
  predict.cpp
  prediction_table.cpp
  task_kind.cpp
  train.cpp
  translate.cpp)
target_link_libraries(lockstep_cli PUBLIC lockstep_models PRIVATE Boost::program_options yaml-cpp::yaml-cpp)

add_executable(train main.cpp)
target_link_libraries(train PRIVATE lockstep_cli)
lockstep_precompile(train tensor)
set_target_properties(train PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

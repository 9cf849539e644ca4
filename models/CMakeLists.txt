lockstep_layer(PRECOMPILE torch SOURCES
  cnn.cpp
  mlp.cpp
  model.cpp
  model_options.cpp
  supervised_task.cpp)
target_link_libraries(lockstep_models PUBLIC lockstep_trainers)

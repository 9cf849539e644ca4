lockstep_layer(PRECOMPILE torch SOURCES
  cnn.cpp
  eegnet.cpp
  mlp.cpp
  model.cpp
  model_options.cpp
  supervised_task.cpp
  tasks.cpp
  transformer.cpp
  vae.cpp)
target_link_libraries(lockstep_models PUBLIC lockstep_trainers)

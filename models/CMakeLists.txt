lockstep_layer(PRECOMPILE torch SOURCES
  cnn.cpp
  eegnet.cpp
  exported_model.cpp
  mlp.cpp
  model.cpp
  model_options.cpp
  supervised_task.cpp
  tasks.cpp
  transformer.cpp
  vae.cpp
  wiring.cpp
  exported/analysis.cpp
  exported/attention_masks.cpp
  exported/contents.cpp
  exported/graph.cpp
  exported/graph_reader.cpp
  exported/program.cpp
  exported/schema.cpp
  exported/signature.cpp
  exported/size_operators.cpp
  exported/stored_tensors.cpp)
target_link_libraries(lockstep_models PUBLIC lockstep_trainers PRIVATE nlohmann_json::nlohmann_json)

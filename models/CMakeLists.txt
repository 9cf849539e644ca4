lockstep_layer(FOLDERS builtin tasks exported/graph exported/passes exported/rows exported/program exported/archive exported/model)
target_link_libraries(lockstep_models PUBLIC lockstep_trainers PRIVATE nlohmann_json::nlohmann_json)

lockstep_layer(FOLDERS options setup report supervisor commands)
lockstep_embed(lockstep_cli lockstep::cli::style_sheet lockstep/cli/report/page.h report/style.css)
find_package(Boost 1.71 CONFIG REQUIRED COMPONENTS program_options)
target_link_libraries(lockstep_cli PUBLIC lockstep::lockstep PRIVATE Boost::program_options nlohmann_json::nlohmann_json
                      yaml-cpp::yaml-cpp)

# The plain name is left to projects that embed Lockstep.
add_executable(lockstep_train main.cpp)
target_link_libraries(lockstep_train PRIVATE lockstep_cli)
lockstep_precompile(lockstep_train tensor)
set_target_properties(lockstep_train PROPERTIES OUTPUT_NAME train RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

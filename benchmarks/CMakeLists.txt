add_executable(update_bench update_bench.cpp)
target_link_libraries(update_bench PRIVATE lockstep::lockstep)
lockstep_precompile(update_bench torch)

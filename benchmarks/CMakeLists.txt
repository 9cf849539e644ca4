add_executable(update_bench update_bench.cpp)
target_link_libraries(update_bench PRIVATE lockstep::lockstep)
lockstep_precompile(update_bench torch)

add_executable(safety_bench safety_bench.cpp)
target_link_libraries(safety_bench PRIVATE lockstep::lockstep)
lockstep_precompile(safety_bench tensor)

add_executable(load_bench load_bench.cpp)
target_link_libraries(load_bench PRIVATE lockstep::lockstep)
lockstep_precompile(load_bench tensor)

add_executable(collectives_bench collectives_bench.cpp)
target_link_libraries(collectives_bench PRIVATE lockstep::lockstep MPI::MPI_CXX)
lockstep_precompile(collectives_bench tensor)

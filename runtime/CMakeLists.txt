lockstep_layer(PRECOMPILE tensor SOURCES
  deadline.cpp
  flags.cpp
  log.cpp
  memory.cpp
  seeds.cpp
  signals.cpp
  text.cpp
  world.cpp
  detail/activity.cpp
  detail/alarm.cpp
  detail/job.cpp
  detail/launcher.cpp
  detail/mpi.cpp
  detail/placement.cpp
  detail/slurm.cpp
  detail/stall_judge.cpp
  detail/terminal.cpp
  detail/timeline.cpp
  detail/watchdog.cpp
  detail/worker.cpp
  $<IF:$<BOOL:${LOCKSTEP_WITH_CUDA}>,detail/gpus_cuda.cpp,detail/gpus_none.cpp>)
target_link_libraries(lockstep_runtime PUBLIC LibTorch::cpu Threads::Threads PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})
if(LOCKSTEP_WITH_CUDA)
  target_link_libraries(lockstep_runtime PRIVATE LibTorch::cuda CUDA::cudart)
endif()

lockstep_layer(PRECOMPILE tensor SOURCES
  communicator.cpp
  gather.cpp
  ranks.cpp
  detail/agreement.cpp
  detail/bucket_exchange.cpp
  detail/lone_backend.cpp
  detail/mpi_backend.cpp
  detail/node_share.cpp
  detail/outcome.cpp
  detail/reduce_kernel.cpp
  detail/shared_buffers.cpp
  detail/shared_memory_backend.cpp
  detail/shared_segment.cpp
  $<IF:$<BOOL:${LOCKSTEP_WITH_CUDA}>,detail/nccl_backend.cpp,detail/nccl_none.cpp>)
lockstep_vectorise(detail/reduce_kernel.cpp)
target_link_libraries(lockstep_collectives PUBLIC lockstep_runtime PRIVATE rt)
if(LOCKSTEP_WITH_CUDA)
  target_link_libraries(lockstep_collectives PRIVATE LibTorch::cuda CUDA::cudart NCCL::nccl)
endif()

lockstep_layer(FOLDERS kernels dispatch parameters buffers gradients optim metrics task reporting resume loop)
lockstep_vectorise(kernels/update_kernels.cpp kernels/small_gemm.cpp)
# ThreadSanitizer cannot see OpenMP's barriers. Without the flag the loop is serial.
if(NOT LOCKSTEP_SANITIZE MATCHES thread)
  set_source_files_properties(kernels/parallel.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS ${OpenMP_CXX_FLAGS})
endif()
target_link_libraries(lockstep_trainers PUBLIC lockstep_io PRIVATE ${OpenMP_CXX_LIB_NAMES})

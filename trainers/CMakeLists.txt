set(other_onednn kernels/onednn.cpp)
if(LOCKSTEP_WITH_ONEDNN)
  set(other_onednn kernels/onednn_none.cpp)
endif()
lockstep_layer(FOLDERS kernels dispatch operators parameters buffers gradients sharding optim metrics task reporting
                       resume loop
               EXCEPT ${other_onednn})
if(LOCKSTEP_WITH_ONEDNN)
  target_include_directories(lockstep_trainers SYSTEM PRIVATE ${oneDNN_INCLUDE_DIR})
  # It is loaded when first needed, so only its folder goes to the linker, for the library's search path.
  cmake_path(GET oneDNN_LIBRARY PARENT_PATH onednn_folder)
  target_link_directories(lockstep_trainers PUBLIC ${onednn_folder})
  target_link_libraries(lockstep_trainers PRIVATE ${CMAKE_DL_LIBS})
  set_source_files_properties(kernels/onednn.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
                              COMPILE_DEFINITIONS LOCKSTEP_ONEDNN_FILE="${oneDNN_FILE}")
endif()
lockstep_vectorise(kernels/update_kernels.cpp kernels/small_gemm.cpp kernels/fused_kernels.cpp kernels/attention.cpp)
# ThreadSanitizer cannot see OpenMP's barriers. Without the flag the loop is serial.
if(NOT LOCKSTEP_SANITIZE MATCHES thread)
  set_source_files_properties(kernels/parallel.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS ${OpenMP_CXX_FLAGS})
endif()
target_link_libraries(lockstep_trainers PUBLIC lockstep_io PRIVATE ${OpenMP_CXX_LIB_NAMES})

file(READ digits/digits.csv digits)
configure_file(digits/digits.cpp.in digits.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/digits.cpp PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

lockstep_layer(PRECOMPILE tensor SOURCES
  checkpointer.cpp
  data.cpp
  data_file.cpp
  dataset.cpp
  inspection.cpp
  loader.cpp
  preprocessing.cpp
  safetensors.cpp
  sampler.cpp
  state.cpp
  tensorboard.cpp
  text_file.cpp
  update.cpp
  weights.cpp
  detail/checkpoint_folder.cpp
  detail/checkpoint_writer.cpp
  detail/claim.cpp
  detail/files.cpp
  detail/hdf5.cpp
  detail/hold_out.cpp
  detail/labels.cpp
  detail/manifest.cpp
  detail/prefetcher.cpp
  detail/run_folder.cpp
  detail/tensor_types.cpp
  formats/array_file.cpp
  formats/csv.cpp
  formats/csv_layout.cpp
  formats/encoding.cpp
  formats/hdf5_file.cpp
  formats/idx.cpp
  formats/numbers.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/digits.cpp)
target_include_directories(lockstep_io SYSTEM PRIVATE ${HDF5_C_INCLUDE_DIRS} ${xxHash_INCLUDE_DIR})
target_link_libraries(lockstep_io
  PUBLIC lockstep_collectives
  PRIVATE ${HDF5_C_LIBRARIES} ${xxHash_LIBRARY} Boost::headers nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ZLIB::ZLIB)
set_source_files_properties(inspection.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")

file(READ digits/digits.csv digits)
configure_file(digits/digits.cpp.in digits.cpp @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/digits.cpp PROPERTIES COMPILE_OPTIONS -Wno-overlength-strings)

lockstep_layer(PRECOMPILE tensor SOURCES
  checkpointer.cpp
  data.cpp
  dataset.cpp
  inspection.cpp
  loader.cpp
  prediction_file.cpp
  preprocessing.cpp
  safetensors.cpp
  sampler.cpp
  state.cpp
  tensorboard.cpp
  text_file.cpp
  update.cpp
  weights.cpp
  zip_file.cpp
  arrays/array.cpp
  arrays/column.cpp
  arrays/derived.cpp
  arrays/parcel.cpp
  arrays/stored.cpp
  detail/checkpoint_folder.cpp
  detail/checkpoint_writer.cpp
  detail/claim.cpp
  detail/files.cpp
  detail/hdf5.cpp
  detail/hdf5_dataset.cpp
  detail/hdf5_handles.cpp
  detail/manifest.cpp
  detail/prefetcher.cpp
  detail/run_folder.cpp
  detail/tensor_types.cpp
  formats/anndata.cpp
  formats/array_file.cpp
  formats/csv.cpp
  formats/csv_layout.cpp
  formats/data_file.cpp
  formats/encoding.cpp
  formats/hdf5_file.cpp
  formats/idx.cpp
  formats/json.cpp
  formats/json_records.cpp
  formats/label_file.cpp
  formats/list_cell.cpp
  formats/numbers.cpp
  formats/numpy.cpp
  formats/open.cpp
  formats/prose.cpp
  formats/safetensors_file.cpp
  formats/several_files.cpp
  formats/table.cpp
  formats/words.cpp
  preparation/describe.cpp
  preparation/fields.cpp
  preparation/gaps.cpp
  preparation/histories.cpp
  preparation/hold_out.cpp
  preparation/inputs.cpp
  preparation/labels.cpp
  preparation/plan.cpp
  preparation/samples.cpp
  preparation/scaling.cpp
  preparation/sequences.cpp
  preparation/targets.cpp
  preparation/token_targets.cpp
  preparation/tokens.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/digits.cpp)
lockstep_vectorise(preparation/scaling.cpp)
target_include_directories(lockstep_io SYSTEM PRIVATE ${HDF5_C_INCLUDE_DIRS} ${libzip_INCLUDE_DIR} ${xxHash_INCLUDE_DIR})
target_link_libraries(lockstep_io
  PUBLIC lockstep_collectives
  PRIVATE ${HDF5_C_LIBRARIES} ${libzip_LIBRARY} ${xxHash_LIBRARY} Boost::headers
          nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ZLIB::ZLIB)
set_source_files_properties(inspection.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")

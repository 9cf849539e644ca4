lockstep_layer(PRECOMPILE tensor SOURCES
  checkpointer.cpp
  data.cpp
  dataset.cpp
  inspection.cpp
  loader.cpp
  prediction_file.cpp
  preprocessing.cpp
  recorded_run.cpp
  safetensors.cpp
  saved_run.cpp
  sampler.cpp
  state.cpp
  tensorboard.cpp
  text_file.cpp
  update.cpp
  weights.cpp
  arrays/array.cpp
  arrays/column.cpp
  arrays/derived.cpp
  arrays/parcel.cpp
  arrays/stored.cpp
  detail/checkpoint_folder.cpp
  detail/checkpoint_writer.cpp
  detail/claim.cpp
  detail/confusion.cpp
  detail/encoding.cpp
  detail/files.cpp
  detail/hdf5.cpp
  detail/hdf5_dataset.cpp
  detail/hdf5_handles.cpp
  detail/log_journal.cpp
  detail/manifest.cpp
  detail/prefetcher.cpp
  detail/progress_log.cpp
  detail/run_folder.cpp
  detail/run_text.cpp
  detail/sizes.cpp
  detail/tensor_types.cpp
  detail/zip_file.cpp
  formats/anndata.cpp
  formats/array_file.cpp
  formats/csv.cpp
  formats/csv_layout.cpp
  formats/data_file.cpp
  formats/hdf5_file.cpp
  formats/id_columns.cpp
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
  preparation/overlap.cpp
  preparation/plan.cpp
  preparation/samples.cpp
  preparation/scaling.cpp
  preparation/sequences.cpp
  preparation/targets.cpp
  preparation/token_targets.cpp
  preparation/tokens.cpp)
lockstep_embed(lockstep_io lockstep::detail::digits_csv lockstep/io/formats/formats.h digits/digits.csv)
lockstep_vectorise(preparation/scaling.cpp)
target_include_directories(lockstep_io SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS} ${libzip_INCLUDE_DIR} ${utf8proc_INCLUDE_DIR}
                           ${xxHash_INCLUDE_DIR})
# HDF5 2 exports definitions that would rule out the precompiled header, and that its headers do not need.
target_link_libraries(lockstep_io
  PUBLIC lockstep_collectives
  PRIVATE $<LINK_ONLY:HDF5::HDF5> $<LINK_ONLY:Iconv::Iconv> ${libzip_LIBRARY} ${utf8proc_LIBRARY} ${xxHash_LIBRARY}
          Boost::headers nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ZLIB::ZLIB)
set_source_files_properties(inspection.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")

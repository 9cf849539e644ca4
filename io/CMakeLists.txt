lockstep_layer(FOLDERS files hdf5 modules checkpoint loading arrays images fields arrow formats statistics features
                       preparation run
               EXCEPT modules/arrow_reader.cpp modules/image_decoder.cpp)
if(ArrowLibraries_FOUND)
  lockstep_module(arrow modules/arrow_reader.cpp ArrowLibraries::parquet)
endif()
if(TARGET PkgConfig::vips)
  lockstep_module(images modules/image_decoder.cpp PkgConfig::vips)
endif()
lockstep_embed(lockstep_io lockstep::detail::digits_csv lockstep/io/formats/formats.h digits/digits.csv)
lockstep_vectorise(statistics/scaling.cpp statistics/survey.cpp)
target_include_directories(lockstep_io SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS} ${libzip_INCLUDE_DIR} ${utf8proc_INCLUDE_DIR}
                           ${xxHash_INCLUDE_DIR})
# HDF5 2 exports definitions that would rule out the precompiled header, and that its headers do not need.
target_link_libraries(lockstep_io
  PUBLIC lockstep_collectives
  PRIVATE $<LINK_ONLY:HDF5::HDF5> $<LINK_ONLY:Iconv::Iconv> ${libzip_LIBRARY} ${utf8proc_LIBRARY} ${xxHash_LIBRARY}
          Boost::headers nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp ZLIB::ZLIB ${CMAKE_DL_LIBS})
set_source_files_properties(run/inspection.cpp PROPERTIES COMPILE_DEFINITIONS LOCKSTEP_VERSION="${PROJECT_VERSION}")

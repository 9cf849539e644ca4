#pragma once

#include <lockstep/io/fields/array_file.h>
#include <lockstep/io/hdf5/hdf5.h>

namespace lockstep::detail {

StoredField read_hdf5_field(const std::filesystem::path& path, const std::string& name);

/// Makes one field of each group that AnnData's encodings spread over several data sets: sparse matrices,
/// categories and columns with gaps. The rows of `X` and its layers get the names of the genes.
void gather_anndata_fields(const Hdf5File& file, const std::filesystem::path& path, FieldReaders& readers);

}  // namespace lockstep::detail

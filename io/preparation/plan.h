#pragma once

#include <lockstep/io/data.h>
#include <lockstep/io/features/inputs.h>
#include <lockstep/io/formats/formats.h>

namespace lockstep::detail {

/// All that comes of reading and checking the files. A node's first rank makes it, and every rank its data sets of it.
struct Plan {
  std::string preprocessing;
  Split train, valid, test;
  Names users;
  std::string largest_rows;
  std::vector<int64_t> class_counts;
  /// As in Unlabelled. Each starts with its name.
  std::vector<Names> carried;

  void travel(Serializer& serializer) {
    serializer.carry_all(preprocessing, train, valid, test, users, largest_rows, class_counts, carried);
  }
};

Plan plan_training(DataOptions options, Surveyor& surveyor);
Plan plan_prediction(DataOptions options, Surveyor& surveyor);

/// Sets each split's fingerprint, and if asked `also_in_training` of the validation and the test split.
void take_fingerprints(Plan& plan, Surveyor& surveyor, bool counts_overlap);

OpenOptions open_options(const DataOptions& options, Purpose purpose);

/// Target::next_item. With Purpose::learn it sets the vocabulary.
Plan plan_histories(const DataFile& file, const DataOptions& options, Purpose purpose, Preprocessing& learnt);

}  // namespace lockstep::detail

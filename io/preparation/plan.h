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

  void travel(Serializer& serializer) { serializer.carry_all(preprocessing, train, valid, test, users, largest_rows); }
};

Plan plan_training(const DataOptions& options);
Plan plan_prediction(const DataOptions& options);

/// Sets `also_in_training` of the validation and the test split.
void count_overlap(Plan& plan);

OpenOptions open_options(const DataOptions& options, Purpose purpose);

/// Target::next_item. With Purpose::learn it sets the vocabulary.
Plan plan_histories(const DataFile& file, const DataOptions& options, Purpose purpose, Preprocessing& learnt);

}  // namespace lockstep::detail

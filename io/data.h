#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include <lockstep/io/data_file.h>
#include <lockstep/io/dataset.h>
#include <lockstep/io/preprocessing.h>

// From users' files to data sets whose batches have an input `x` and a target `y`.
namespace lockstep {

/// A label that counts for no loss and no metric.
inline constexpr int64_t ignored_label = -100;

enum class Target : uint8_t { classes, values };

enum class Missing : uint8_t { refuse, drop_row, zero };

/// Which rows of the training file are set aside. Fractions are of the whole file.
struct HoldOut {
  enum class Method : uint8_t { random, every_nth, tail, group };

  Method method = Method::random;
  /// For `group`: the rows with this field's last values are held out, whole.
  std::string group_field;
  double valid_fraction = 0;
  double test_fraction = 0;
  uint64_t seed = 42;
};

struct DataSource {
  std::filesystem::path file;
  std::filesystem::path idx_labels;
};

struct DataOptions {
  /// With no training file, the built-in digits.
  DataSource train, valid, test;
  ReadOptions read;
  HoldOut hold_out;
  /// By default `label`, `labels` or `y`. Regression takes several, separated by commas.
  std::string label;
  /// By default `x`, or all other columns.
  std::vector<std::string> inputs;
  Target target = Target::classes;
  /// By default one more than the highest label in the training file.
  std::optional<int64_t> classes;
  Missing missing = Missing::refuse;
  bool normalize = true;
  at::ScalarType type = at::kFloat;
  /// A trained model's, to use in place of fitting anew.
  std::optional<Preprocessing> preprocessing;
};

struct Data {
  /// The last two are null where there are no such rows.
  std::shared_ptr<const Dataset> train, valid, test;
  Preprocessing preprocessing;
};

Data load_data(const DataOptions& options);

}  // namespace lockstep

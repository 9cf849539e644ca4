#include <algorithm>

#include <lockstep/io/dataset.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/safetensors_index.h>
#include <lockstep/io/hdf5/hdf5.h>
#include <lockstep/io/hdf5/hdf5_dataset.h>
#include <lockstep/io/preprocessing.h>
#include <lockstep/io/run/confusion.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

using Counts = std::vector<std::vector<int64_t>>;

// One for each label, as the scores' last dimension; 0 if they are something else.
int64_t classes_of(const Hdf5Dataset& scores, const Hdf5Dataset& labels) {
  const bool types_fit = at::isFloatingType(scores.type().value_or(at::kLong)) &&
                         at::isIntegralType(labels.type().value_or(at::kFloat), /*includeBool=*/false);
  const at::IntArrayRef sizes = scores.sizes();
  return types_fit && sizes.size() > 1 && sizes.slice(0, sizes.size() - 1).equals(labels.sizes()) ? sizes.back() : 0;
}

at::Tensor rows_of(const Hdf5Dataset& data, int64_t first, int64_t count) {
  std::vector<int64_t> sizes = data.sizes();
  sizes.front() = count;
  const at::Tensor rows = at::empty(sizes, data.type().value_or(at::kFloat));
  data.read_rows(first, count, rows.data_ptr());
  return rows;
}

std::optional<Counts> count_pairs(const fs::path& file) {
  constexpr int64_t rows_at_once = 1024;
  const std::vector<std::string> names = Hdf5File::open(file).names();
  if (std::ranges::count(names, "labels") == 0) return std::nullopt;
  const Hdf5Dataset scores(file, "predictions");
  const Hdf5Dataset labels(file, "labels");
  const int64_t classes = classes_of(scores, labels);
  if (classes < 2 || classes > RecordedRun::most_classes) return std::nullopt;

  Counts counts(static_cast<size_t>(classes), std::vector<int64_t>(static_cast<size_t>(classes)));
  const int64_t rows = labels.sizes().front();
  for (int64_t first = 0; first < rows; first += rows_at_once) {
    const int64_t count = std::min(rows_at_once, rows - first);
    const at::Tensor likeliest = rows_of(scores, first, count).argmax(-1);
    const at::Tensor truth = rows_of(labels, first, count).to(at::kLong);
    const auto* predicted = likeliest.const_data_ptr<int64_t>();
    for (const int64_t label : std::span(truth.const_data_ptr<int64_t>(), static_cast<size_t>(truth.numel()))) {
      const int64_t choice = *predicted++;
      if (label == ignored_label) continue;
      if (label < 0 || label >= classes) return std::nullopt;
      ++counts[static_cast<size_t>(label)][static_cast<size_t>(choice)];
    }
  }
  return counts;
}

std::vector<std::string> class_names(const fs::path& weights, size_t classes) {
  const std::string saved = fs::exists(weights) ? index_safetensors(weights).metadata[Preprocessing::metadata_key] : "";
  std::vector<std::string> names =
      saved.empty() ? std::vector<std::string>() : Preprocessing::from_text(saved).class_names;
  if (names.size() > classes) names.clear();
  while (names.size() < classes) names.push_back(std::to_string(names.size()));
  return names;
}

}  // namespace

std::optional<RecordedRun::Confusion> find_confusion(const fs::path& folder) {
  for (const char* split : {"test", "valid"}) {
    const fs::path file = folder / concat("predictions-", split, ".h5");
    if (!fs::exists(file)) continue;
    std::optional<Counts> counts = count_pairs(file);
    if (!counts) return std::nullopt;
    return {{.split = split,
             .classes = class_names(folder / "last.safetensors", counts->size()),
             .counts = std::move(*counts)}};
  }
  return std::nullopt;
}

}  // namespace lockstep::detail

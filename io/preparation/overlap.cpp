#include <algorithm>
#include <string_view>

#include <lockstep/io/features/missing_values.h>
#include <lockstep/io/preparation/plan.h>

namespace lockstep::detail {
namespace {

bool has_rows(const Split& split) { return split.rows.defined() && split.rows.numel() > 0; }

// A hash of each row's inputs and targets, as `types` has them for each feed.
std::vector<size_t> row_hashes(const Split& split, const std::vector<at::ScalarType>& types) {
  std::vector<size_t> hashes(static_cast<size_t>(split.rows.numel()));
  for (size_t i = 0; i < types.size(); ++i) {
    const Column& column = split.feeds[i].column;
    auto hash = hashes.begin();
    column.for_each_block(values_of<int64_t>(split.rows), [&](RowSpan rows, const at::Tensor& block) {
      const at::Tensor values = block.to(types[i]);
      const auto* bytes = static_cast<const char*>(values.const_data_ptr());
      for (const int64_t row : rows) {
        const std::string_view own(bytes, static_cast<size_t>(column.values_in(row)) * values.itemsize());
        *hash = (*hash * 31) + std::hash<std::string_view>()(own);
        ++hash;
        bytes += own.size();
      }
    });
  }
  return hashes;
}

}  // namespace

void count_overlap(Plan& plan) {
  std::vector<Split*> held_out{&plan.valid, &plan.test};
  std::erase_if(held_out, [&](const Split* split) {
    return !has_rows(*split) || split->feeds.size() != plan.train.feeds.size();
  });
  if (held_out.empty()) return;

  std::vector<at::ScalarType> types;
  for (size_t i = 0; i < plan.train.feeds.size(); ++i) {
    const at::ScalarType stored = plan.train.feeds[i].column.values->type();
    const auto agrees = [&](const Split* split) { return split->feeds[i].column.values->type() == stored; };
    types.push_back(std::ranges::all_of(held_out, agrees) ? stored : at::kDouble);
  }
  std::vector<size_t> trained = row_hashes(plan.train, types);
  std::ranges::sort(trained);
  for (Split* split : held_out) {
    split->also_in_training = std::ranges::count_if(
        row_hashes(*split, types), [&](size_t hash) { return std::ranges::binary_search(trained, hash); });
  }
}

}  // namespace lockstep::detail

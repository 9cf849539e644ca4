#include <algorithm>

#include <lockstep/io/preparation/plan.h>

namespace lockstep::detail {
namespace {

// Of each row's inputs and targets.
std::vector<uint64_t> row_hashes(const Split& split, Surveyor& surveyor) {
  const RowSpan rows = values_of<int64_t>(split.windows.length > 0 ? split.windows.order : split.rows);
  std::vector<uint64_t> hashes(rows.size());
  for (const Feed& feed : split.feeds) {
    const std::span<const uint64_t> of_file = surveyor.hashes(feed.cut_from.values ? feed.cut_from : feed.column);
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::array parts{hashes[i], of_file[static_cast<size_t>(rows[i])],
                             static_cast<uint64_t>(feed.column.values_in(rows[i]))};
      hashes[i] = checksum_of(parts.data(), sizeof parts);
    }
  }
  return hashes;
}

}  // namespace

void take_fingerprints(Plan& plan, Surveyor& surveyor, bool counts_overlap) {
  std::vector<uint64_t> trained;
  for (Split* split : {&plan.train, &plan.valid, &plan.test}) {
    if (!split->has_rows()) continue;
    std::vector<uint64_t> hashes = row_hashes(*split, surveyor);
    Checksum checksum;
    checksum.add(hashes.data(), hashes.size() * sizeof(uint64_t));
    if (split->windows.length > 0) checksum.add(split->rows.const_data_ptr(), split->rows.nbytes());
    split->fingerprint = fingerprint_prefix + checksum.hex();
    if (!counts_overlap || (!plan.valid.has_rows() && !plan.test.has_rows())) continue;
    std::ranges::sort(hashes);
    if (split == &plan.train) {
      trained = std::move(hashes);
    } else {
      split->also_in_training =
          std::ranges::count_if(hashes, [&](uint64_t hash) { return std::ranges::binary_search(trained, hash); });
    }
  }
}

}  // namespace lockstep::detail

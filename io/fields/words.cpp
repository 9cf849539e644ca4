#include <algorithm>

#include <lockstep/io/fields/words.h>

namespace lockstep::detail {

int32_t Words::code_of(std::string_view word) {
  if (const auto found = known_.find(word); found != known_.end()) return found->second;
  const auto code = static_cast<int32_t>(distinct_.size());
  known_.emplace(distinct_.emplace_back(word), code);
  return code;
}

void Words::append(const Words& more) {
  std::vector<int32_t> recoded;
  for (const std::string& each : more.distinct_) recoded.push_back(code_of(each));
  for (int64_t index = 0; index < more.rows(); ++index) {
    for (const int32_t code : more.row(index)) add_code(recoded[static_cast<size_t>(code)]);
    end_row();
  }
}

std::span<const int32_t> Words::row(int64_t index) const {
  const auto at = static_cast<size_t>(index);
  return {codes_.begin() + starts_[at], codes_.begin() + starts_[at + 1]};
}

int64_t Words::first_row_with(int32_t code) const {
  return std::ranges::upper_bound(starts_, std::ranges::find(codes_, code) - codes_.begin()) - starts_.begin() - 1;
}

bool naturally_before(std::string_view first, std::string_view second) {
  const auto digits = [](std::string_view text) { return std::min(text.find_first_not_of("0123456789"), text.size()); };
  while (!first.empty() && !second.empty()) {
    const size_t here = digits(first);
    const size_t there = digits(second);
    if (here > 0 && there > 0 && here != there) return here < there;
    const size_t length = here > 0 && there > 0 ? here : 1;
    if (const int order = first.substr(0, length).compare(second.substr(0, length)); order != 0) return order < 0;
    first.remove_prefix(length);
    second.remove_prefix(length);
  }
  return first.size() < second.size();
}

}  // namespace lockstep::detail

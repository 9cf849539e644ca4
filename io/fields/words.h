#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace lockstep::detail {

using Names = std::vector<std::string>;

/// Rows of any number of words: labels, tokens or names. Each distinct one is stored once.
class Words {
 public:
  int32_t code_of(std::string_view word);
  void add_code(int32_t code) { codes_.push_back(code); }
  void add(std::string_view word) { add_code(code_of(word)); }
  void end_row() { starts_.push_back(std::ssize(codes_)); }
  void append(const Words& more);

  int64_t rows() const { return std::ssize(starts_) - 1; }
  /// In order of first appearance. A code is a place in this list.
  const Names& distinct() const { return distinct_; }
  const std::string& word(int32_t code) const { return distinct_[static_cast<size_t>(code)]; }
  const std::vector<int32_t>& codes() const { return codes_; }
  const std::vector<int64_t>& starts() const { return starts_; }
  std::span<const int32_t> row(int64_t index) const;
  /// The first row that has this word.
  int64_t first_row_with(int32_t code) const;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  Names distinct_;
  std::unordered_map<std::string, int32_t, Hash, std::equal_to<>> known_;
  std::vector<int32_t> codes_;
  std::vector<int64_t> starts_{0};
};

/// Whether `first` comes before `second` when runs of digits count as numbers: p2 before p10.
bool naturally_before(std::string_view first, std::string_view second);

}  // namespace lockstep::detail

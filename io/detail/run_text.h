#pragma once

#include <optional>

#include <lockstep/io/record.h>

// What metrics.jsonl, config.yaml and summary.json hold; docs/output.md describes them.

namespace lockstep::detail {

struct SlowRank {
  int rank = 0;
  std::string host;
  double ratio = 0;  ///< Its time for a sample over that of the others.
};

struct Summary {
  std::string status;
  std::string digest;          ///< Of all that decides the result, to recognise the same run when it is started again.
  std::string tested_weights;  ///< The file in the folder that has the weights that the run ended with.
  std::map<std::string, int64_t> counts;
  std::map<std::string, std::string> facts;
  std::optional<int64_t> resumed_from_step;
  std::optional<Record> best;
  std::optional<Record> test;
  Scores timing;
  std::vector<Scores> timing_by_rank;
  Scores memory;
  std::optional<SlowRank> slow_rank;
};

std::string to_lines(const History& history);
/// A damaged line is an InputError that names it as one of `source`.
History from_lines(const std::string& lines, const std::string& source = "the saved log");
std::string to_yaml(const Settings& settings);
/// Lists and groups come back as Settings has them.
Settings from_yaml(const std::string& text, const std::string& source);

std::string to_text(const Summary& summary);
/// The status, the digest and the counts, best and test; nothing if the text is no summary.
std::optional<Summary> parse_summary(const std::string& text);

}  // namespace lockstep::detail

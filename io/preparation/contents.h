#pragma once

#include <lockstep/io/features/targets.h>
#include <lockstep/io/preparation/series.h>

namespace lockstep::detail {

/// A file's inputs and targets, and the rows that are fit for use.
class Contents {
 public:
  Contents(const DataFile& file, const DataOptions& options, Purpose purpose, const Preprocessing& learnt,
           Surveyor& surveyor);
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;

  const Rows& usable_rows() const { return usable_; }
  const Inputs& inputs() const { return *inputs_; }

  /// Divides the usable rows as the options say.
  SplitRows hold_out();
  void learn(RowSpan training_rows, Preprocessing& learnt) const;
  Split split(const Rows& rows, const Preprocessing& learnt);

 private:
  SplitRows divide(Rows rows) const;
  RowSpan likely_training_rows(int64_t rows);
  bool has_own_mask(const std::string& input) const;
  void require_rows(int64_t count, const std::string& noun) const;
  void add_input(const std::string& name, const InputSource& source, MissingValues& missing_values);

  const DataFile& file_;
  const DataOptions& options_;
  Purpose purpose_;
  GroupNames group_names_ = GroupNames::loose;
  std::unique_ptr<Inputs> inputs_;
  std::unique_ptr<Targets> targets_;
  std::optional<Timeline> timeline_;
  std::vector<Feed> more_inputs_;
  Rows usable_;
  std::optional<SplitRows> of_all_rows_;
};

}  // namespace lockstep::detail

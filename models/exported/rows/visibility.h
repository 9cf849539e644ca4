#pragma once

#include <lockstep/models/exported/rows/row_layout.h>

namespace lockstep::exported {

/// Which keys some queries see.
struct Sight {
  /// `causal` is aligned at the end: the last query sees all keys.
  enum class Kind : uint8_t { all, causal, masked };
  struct Sample {
    int64_t index = 0;
    /// Positions along the length.
    std::vector<int64_t> queries, keys;
    Kind kind = Kind::all;
  };

  RowSet queries, keys;
  /// Those that have a query.
  std::vector<Sample> samples;
};

/// An attention mask, as read on the host. The layers of a model mostly share one, and ask the same of it.
class Visibility {
 public:
  /// The mask has four axes: batch, heads, queries and keys, each of which may be 1.
  Visibility(at::Tensor mask, int64_t batch, int64_t queries, int64_t keys);

  std::shared_ptr<const Sight> sight_of(const RowSet& queries);

 private:
  void read_mask();
  void look(Sight::Sample& sample) const;

  at::Tensor mask_;
  int64_t batch_, queries_, keys_;
  at::Tensor seen_;      // [batch, queries, keys]: it has a weight in some head.
  at::Tensor unbiased_;  // The same: it has no bias in any head.
  std::shared_ptr<const Sight> last_;
};

}  // namespace lockstep::exported

#include <algorithm>
#include <cmath>

#include <lockstep/io/features/missing_values.h>
#include <lockstep/io/features/samples.h>
#include <lockstep/io/files.h>
#include <lockstep/io/statistics/scaling.h>

namespace lockstep::detail {
namespace {

at::Tensor one_hot(const at::Tensor& ids, const Feed& feed) {
  return at::zeros({ids.size(0), feed.one_hot}, feed.type).scatter_(1, ids.to(at::kLong).unsqueeze(1), 1);
}

// `joined` has the sequences of `rows` end to end.
void add_padded(const Feed& feed, RowSpan rows, const at::Tensor& joined, Batch& batch) {
  int64_t longest = std::max<int64_t>(feed.length, 1);
  for (const int64_t row : rows) longest = std::max(longest, feed.column.span(row).length);
  std::vector<int64_t> sizes = joined.sizes().vec();
  sizes.front() = longest;
  sizes.insert(sizes.begin(), std::ssize(rows));
  const at::Tensor padded = at::full(sizes, feed.padding, joined.options());
  const at::Tensor mask = at::zeros({std::ssize(rows), longest}, at::kBool);

  const int64_t token_bytes = padded.stride(1) * padded.element_size();
  const std::byte* from = bytes_of(joined);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const int64_t length = feed.column.span(rows[static_cast<size_t>(i)]).length;
    std::copy_n(from, length * token_bytes, bytes_of(padded) + (i * longest * token_bytes));
    std::fill_n(mask.data_ptr<bool>() + (i * longest), length, true);
    from += length * token_bytes;
  }
  batch[feed.name] = padded;
  if (!feed.mask.empty()) batch[feed.mask] = mask;
}

// As Category describes it.
at::Tensor spread_categories(const at::Tensor& ids, const std::vector<Category>& categories, at::ScalarType type) {
  int64_t width = 0;
  for (const Category& each : categories) width += each.embedded ? 1 : std::ssize(each.names);
  const at::Tensor spread = at::zeros({ids.size(0), width}, at::kFloat);
  auto* into = spread.data_ptr<float>();
  for (std::span<int32_t> rest = values_of<int32_t>(ids); !rest.empty(); rest = rest.subspan(categories.size())) {
    for (size_t i = 0; i < categories.size(); ++i) {
      if (categories[i].embedded) continue;
      if (rest[i] > 0) into[rest[i] - 1] = 1;
      into += categories[i].names.size();
    }
    for (size_t i = 0; i < categories.size(); ++i) {
      if (categories[i].embedded) *into++ = static_cast<float>(rest[i]);
    }
  }
  return spread.to(type);
}

void add_graph_field(const Feed& feed, RowSpan rows, const at::Tensor& values, Batch& batch) {
  if (feed.holds == Feed::Holds::node_counts) {
    std::vector<int64_t> starts{0};
    std::vector<int64_t> graph_of_node;
    for (const int64_t count : values_of<int64_t>(values)) {
      graph_of_node.insert(graph_of_node.end(), static_cast<size_t>(count), std::ssize(starts) - 1);
      starts.push_back(std::ssize(graph_of_node));
    }
    batch["input/ptr"] = to_tensor(starts);
    batch["input/batch"] = to_tensor(graph_of_node);
  } else if (feed.holds == Feed::Holds::node_indices) {
    auto* index = values.data_ptr<int64_t>();
    const auto* first_node = batch.at("input/ptr").const_data_ptr<int64_t>();
    for (const int64_t row : rows) {
      for (int64_t left = feed.column.values_in(row); left > 0; --left) *index++ += *first_node;
      ++first_node;
    }
  }
  batch[feed.name] = feed.holds == Feed::Holds::node_indices ? values.transpose(0, -1).contiguous() : values;
}

class Samples final : public Dataset {
 public:
  Samples(Split split, const Preprocessing& learnt, int workers)
      : split_(std::move(split)),
        scaler_(learnt),
        categories_(learnt.categories),
        images_(learnt, split_.augmentation, workers),
        rounds_first_(learnt.revision == 0) {}

  int64_t also_in_training() const override { return split_.also_in_training; }

  int64_t size() const override { return split_.rows.numel(); }

  Batch batch(const Selection& selection) const override {
    const at::Tensor chosen = take_rows(split_.rows, selection.rows);
    const RowSpan rows = values_of<int64_t>(chosen);
    return split_.windows.length > 0 ? batch_of_windows(rows, selection) : batch_of_rows(rows, rows, selection);
  }

  void make_empty(Batch& batch) const override {
    const Batch whole = batch;
    Dataset::make_empty(batch);
    for (const Feed& feed : split_.feeds) {
      if (feed.holds == Feed::Holds::node_counts) batch["input/ptr"] = whole.at("input/ptr").narrow(0, 0, 1);
      if (feed.holds == Feed::Holds::node_indices) batch[feed.name] = whole.at(feed.name).narrow(-1, 0, 0);
    }
  }

  // A window goes by its last row.
  at::Tensor file_rows() const override {
    const Windows& windows = split_.windows;
    return windows.length > 0 ? windows.order.index_select(0, split_.rows + (windows.length - 1)) : split_.rows;
  }

  Batch batch_of_rows(RowSpan input_rows, RowSpan target_rows, const Selection& selection) const {
    Batch batch;
    for (const Feed& feed : split_.feeds) {
      const RowSpan rows = feed.name == "y" ? target_rows : input_rows;
      if (feed.holds >= Feed::Holds::node_counts) {
        add_graph_field(feed, rows, prepared(feed, rows), batch);
      } else if (feed.holds == Feed::Holds::images) {
        batch[feed.name] = images_.batch(feed.column, rows, selection, feed.type);
      } else if (feed.holds == Feed::Holds::categories) {
        const at::Tensor spread = spread_categories(feed.column.take(rows), categories_, feed.type);
        at::Tensor& all = batch[feed.name];
        all = all.defined() ? at::cat({all, spread}, 1) : spread;
      } else if (feed.column.is_sequences()) {
        add_padded(feed, rows, prepared(feed, rows), batch);
      } else {
        batch[feed.name] = prepared(feed, rows);
      }
      if (!feed.alias.empty()) batch[feed.alias] = batch[feed.name];
    }
    return batch;
  }

  std::string fingerprint() const override { return split_.fingerprint; }

  bool had_fingerprint(const std::string& saved) const override {
    if (saved.starts_with(fingerprint_prefix)) return false;
    Checksum checksum;
    for (const Feed& feed : split_.feeds) {
      feed.column.for_each_block(values_of<int64_t>(split_.rows), [&](RowSpan rows, const at::Tensor& block) {
        const bool converts = feed.fingerprint_type != at::ScalarType::Undefined && block.is_floating_point();
        const at::Tensor values = converts ? block.to(feed.fingerprint_type) : block;
        checksum.add(values.const_data_ptr(), values.nbytes());
        for (const int64_t row : feed.column.is_sequences() ? rows : RowSpan()) {
          const int64_t length = feed.column.span(row).length;
          checksum.add(&length, sizeof length);
        }
      });
    }
    return checksum.hex() == saved;
  }

 private:
  Batch batch_of_windows(RowSpan starts, const Selection& selection) const {
    const auto& [order, length, horizon] = split_.windows;
    const bool has_targets = std::ranges::count(split_.feeds, "y", &Feed::name) > 0;
    Rows input_rows;
    Rows target_rows;
    for (const int64_t start : starts) {
      const int64_t* first = order.const_data_ptr<int64_t>() + start;
      input_rows.insert(input_rows.end(), first, first + length);
      if (has_targets) target_rows.insert(target_rows.end(), first + length, first + length + horizon);
    }
    Batch batch = batch_of_rows(input_rows, target_rows, selection);
    for (auto& [name, values] : batch) {
      if (name != "y") values = values.unflatten(0, {-1, length});
      if (name == "y" && values.dim() > 1) values = values.view({std::ssize(starts), -1});
    }
    return batch;
  }

  at::Tensor prepared(const Feed& feed, RowSpan rows) const {
    at::Tensor values = feed.column.take(rows);
    // Far from zero, fp32 would round away the differences that scaling is to bring out.
    const bool wide = feed.scaled && !rounds_first_ && values.itemsize() >= 4 && values.scalar_type() != at::kFloat;
    values = feed.one_hot > 0 ? one_hot(values, feed) : values.to(wide ? at::kDouble : feed.type);
    if (feed.zero_missing) values.nan_to_num_(0, 0, 0);
    if (feed.hides_ignored) values.masked_fill_(values.eq(ignored_label), NAN);
    return (feed.scaled ? scaler_.apply(values) : values).to(feed.type);
  }

  Split split_;
  Scaler scaler_;
  std::vector<Category> categories_;
  ImageBatcher images_;
  bool rounds_first_;
};

}  // namespace

std::shared_ptr<const Dataset> make_samples(Split split, const Preprocessing& learnt, int workers) {
  if (!split.has_rows()) return nullptr;
  return std::make_shared<Samples>(std::move(split), learnt, workers);
}

}  // namespace lockstep::detail

#include <algorithm>
#include <numeric>

#include <ATen/ops/isfinite.h>

#include <lockstep/io/data.h>
#include <lockstep/io/detail/files.h>
#include <lockstep/io/detail/hold_out.h>
#include <lockstep/io/detail/labels.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>

namespace lockstep {
namespace {

using Names = std::vector<std::string>;
using RowList = std::vector<int64_t>;

// Some rows of a file. Inputs stay in their stored type, bytes for images, until they are batched.
class Samples final : public Dataset {
 public:
  Samples(at::Tensor inputs, at::Tensor targets, RowList rows, Scaling scaling, at::ScalarType type)
      : inputs_(std::move(inputs)),
        targets_(std::move(targets)),
        rows_(std::move(rows)),
        scaling_(std::move(scaling)),
        type_(type) {}

  int64_t size() const override { return std::ssize(rows_); }

  Batch batch(const Selection& selection) const override {
    RowList rows;
    rows.reserve(selection.rows.size());
    for (const int64_t row : selection.rows) rows.push_back(rows_.at(static_cast<size_t>(row)));
    at::Tensor x = take_rows(inputs_, rows).to(type_);
    scaling_.apply(x);
    return {{"x", std::move(x)}, {"y", take_rows(targets_, rows)}};
  }

  std::string fingerprint() const override {
    detail::Checksum checksum;
    for (const at::Tensor& values : {inputs_, targets_}) {
      const size_t row_bytes = values.nbytes() / static_cast<size_t>(values.size(0));
      for (const int64_t row : rows_) {
        checksum.add(static_cast<const char*>(values.const_data_ptr()) + (row_bytes * static_cast<size_t>(row)),
                     row_bytes);
      }
    }
    return checksum.hex();
  }

 private:
  at::Tensor inputs_;
  at::Tensor targets_;
  RowList rows_;
  Scaling scaling_;
  at::ScalarType type_;
};

std::unique_ptr<DataFile> open(const DataSource& source, ReadOptions options) {
  options.idx_labels = source.idx_labels;
  return source.file.empty() ? DataFile::digits() : DataFile::open(source.file, options);
}

Names require_all(const DataFile& file, const Names& names, const char* flag) {
  Names fields;
  for (const std::string& name : names) fields.push_back(file.require(name, flag));
  return fields;
}

Names label_fields(const DataFile& file, const std::string& named, Target target) {
  if (!named.empty()) {
    return require_all(file, target == Target::values && !file.find(named) ? split(named) : Names{named}, "--label");
  }
  for (const char* usual : {"label", "labels", "y"}) {
    if (const auto found = file.find(usual)) return {*found};
  }
  return {file.require("label", "--label")};
}

void choose_fields(const DataFile& file, const DataOptions& options, Preprocessing& learnt) {
  Names taken = label_fields(file, options.label, options.target);
  learnt.label = join(taken, ",");
  if (!options.inputs.empty()) {
    learnt.inputs = require_all(file, options.inputs, "--input");
    const auto leak = std::ranges::find_first_of(learnt.inputs, taken);
    if (leak != learnt.inputs.end()) throw InputError(quote(*leak), " is the label. Take it out of --input.");
    return;
  }
  if (const auto group = file.find(options.hold_out.group_field)) taken.push_back(*group);
  learnt.inputs = file.default_inputs(taken);
  if (learnt.inputs.empty()) throw InputError(file.name(), " has no field besides the label. Check --delimiter.");
}

// A file's inputs and targets, and the rows that are fit for use.
class Contents {
 public:
  Contents(const DataFile& file, const Preprocessing& fields, const DataOptions& options)
      : file_(file), options_(options) {
    const Names input_fields = require_all(file, fields.inputs, "--input");
    const Names target_fields = label_fields(file, fields.label, options.target);
    inputs_ = as_matrix(file.numbers(input_fields, options.type));
    if (options.target == Target::classes) {
      classes_.emplace(file, target_fields.front());
    } else {
      values_ = file.numbers(target_fields, options.type).to(options.type);
      values_ = values_.reshape({values_.size(0), -1});
    }
    const int64_t labels = classes_ ? classes_->rows() : values_.size(0);
    if (labels != inputs_.size(0)) {
      throw InputError(file.name(), " has ", counted(inputs_.size(0), "row"), " of inputs, but ",
                       counted(labels, "label"), ". Name fields of one length.");
    }
    find_usable_rows(input_fields, target_fields);
  }

  const RowList& usable_rows() const { return usable_; }

  void learn(const RowList& training_rows, Preprocessing& learnt) const {
    learnt.sample_shape = inputs_.sizes().slice(1).vec();
    if (options_.normalize) learnt.scaling = Scaling::fit(inputs_, training_rows);
    if (classes_) {
      classes_->learn(training_rows, options_.classes, learnt);
    } else {
      learnt.outputs = values_.size(1);
    }
  }

  std::shared_ptr<const Dataset> dataset(RowList rows, const Preprocessing& learnt) const {
    if (rows.empty()) return nullptr;
    if (inputs_.sizes().slice(1) != at::IntArrayRef(learnt.sample_shape) ||
        (!classes_ && values_.size(1) != learnt.outputs)) {
      throw InputError(file_.name(), " has inputs of shape ", inputs_.sizes().slice(1), ", but the model takes ",
                       at::IntArrayRef(learnt.sample_shape), " to ", counted(learnt.outputs, "output"),
                       ". Give all files the same layout.");
    }
    at::Tensor targets = classes_ ? classes_->encode(rows, learnt) : values_;
    return std::make_shared<Samples>(inputs_, std::move(targets), std::move(rows), learnt.scaling, options_.type);
  }

 private:
  static at::Tensor as_matrix(const at::Tensor& values) { return values.dim() == 1 ? values.unsqueeze(1) : values; }

  [[noreturn]] void refuse_gap(int64_t row, const Names& fields, int64_t index, bool is_input) const {
    throw InputError(file_.place(row, fields, index),
                     " is empty, NaN or infinite. Fill it in, or pass --missing drop to "
                     "leave such rows out",
                     is_input ? " or --missing zero to read them as 0." : ".");
  }

  void mark_gaps(const at::Tensor& values, const Names& fields, bool is_input, std::vector<bool>& dropped) const {
    if (!values.is_floating_point()) return;
    const at::Tensor gaps = at::isfinite(values).logical_not_().reshape({values.size(0), -1});
    if (is_input && options_.missing == Missing::zero) {
      values.masked_fill_(gaps.view(values.sizes()), 0);
      return;
    }
    const at::Tensor rows = gaps.any(1).nonzero();
    for (const int64_t row : std::span(rows.const_data_ptr<int64_t>(), static_cast<size_t>(rows.numel()))) {
      if (options_.missing != Missing::drop_row)
        refuse_gap(row, fields, gaps[row].nonzero()[0].item<int64_t>(), is_input);
      dropped[static_cast<size_t>(row)] = true;
    }
  }

  void find_usable_rows(const Names& input_fields, const Names& target_fields) {
    std::vector<bool> dropped(static_cast<size_t>(inputs_.size(0)));
    mark_gaps(inputs_, input_fields, true, dropped);
    if (!classes_) mark_gaps(values_, target_fields, false, dropped);
    for (int64_t row = 0; row < inputs_.size(0); ++row) {
      const bool unlabelled = classes_ && classes_->is_missing(row);
      if (unlabelled && options_.missing != Missing::drop_row) refuse_gap(row, target_fields, 0, false);
      if (!unlabelled && !dropped[static_cast<size_t>(row)]) usable_.push_back(row);
    }
    if (usable_.empty()) throw InputError(file_.name(), ": every row has a missing value. Check --input and --label.");
    if (const int64_t lost = inputs_.size(0) - std::ssize(usable_); lost > 0) {
      log(Level::warning, concat(file_.name(), ": left out ", counted(lost, "row"), " with missing values."));
    }
  }

  const DataFile& file_;
  const DataOptions& options_;
  at::Tensor inputs_;
  at::Tensor values_;
  std::optional<detail::ClassLabels> classes_;
  RowList usable_;
};

}  // namespace

Data load_data(const DataOptions& options) {
  if ((!options.valid.file.empty() && options.hold_out.valid_fraction > 0) ||
      (!options.test.file.empty() && options.hold_out.test_fraction > 0)) {
    throw InputError(
        "a split has both a file and a fraction (--valid or --test, and its -fraction). Give one of them.");
  }
  Data data{.preprocessing = options.preprocessing.value_or(Preprocessing{})};
  Preprocessing& learnt = data.preprocessing;
  const auto file = open(options.train, options.read);
  bool read_csv = file->format().starts_with("CSV");
  if (options.preprocessing && options.classes.value_or(learnt.outputs) != learnt.outputs) {
    throw InputError("the weights are for ", learnt.outputs,
                     " classes. For another count, load them with --init-partial.");
  }
  if (!options.preprocessing) choose_fields(*file, options, learnt);
  const Contents contents(*file, learnt, options);
  detail::SplitRows rows = detail::hold_out(contents.usable_rows(), options.hold_out, *file);
  if (!options.preprocessing) contents.learn(rows.train, learnt);

  const auto own_file_or = [&](const DataSource& source, RowList& held_out) {
    if (source.file.empty()) return contents.dataset(std::move(held_out), learnt);
    const auto other_file = open(source, options.read);
    read_csv = read_csv || other_file->format().starts_with("CSV");
    const Contents other(*other_file, learnt, options);
    return other.dataset(other.usable_rows(), learnt);
  };
  data.train = contents.dataset(std::move(rows.train), learnt);
  data.valid = own_file_or(options.valid, rows.valid);
  data.test = own_file_or(options.test, rows.test);
  if (!read_csv && (options.read.delimiter || options.read.decimal_mark || options.read.header)) {
    throw InputError("--delimiter, --decimal and --header are for CSV files, and none is given. Drop them.");
  }
  return data;
}

}  // namespace lockstep

#include <algorithm>

#include <lockstep/io/features/labels.h>
#include <lockstep/io/preparation/graphs.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// PyTorch Geometric's rule.
bool holds_node_indices(const std::string& field) {
  return field.find("index") != std::string::npos || field == "face";
}

int64_t length_of(const Column& column, int64_t row) { return column.is_sequences() ? column.span(row).length : 1; }

class GraphInputs final : public Inputs {
 public:
  explicit GraphInputs(InputSource source) : source_(std::move(source)) {
    const DataOptions& options = source_.options;
    if (options.normalize != Normalize::none || options.log1p || options.max_length || !options.tokens.empty() ||
        !options.inputs.empty() || options.missing == Missing::fill) {
      throw InputError("a model of graphs takes the fields of its names as they are. Drop ", option("input"), ", ",
                       option("normalize"), " and any other option that would change them.");
    }
    const Column counts = read("num_nodes");
    counts_ = counts.values->all().to(at::kLong).view(-1);
    if (counts_.numel() != counts.rows() || counts_.min().item<int64_t>() < 1 ||
        counts_.max().item<int64_t>() > INT32_MAX)
      throw InputError(source_.file.name(), ": 'num_nodes' must be 1 or more for each graph. Leave out empty graphs.");
    Names names = options.needs.graph_inputs;
    if (source_.purpose != Purpose::predict) std::ranges::copy(options.needs.graph_targets, std::back_inserter(names));
    for (const std::string& name : names) fields_.emplace_back(name, read(name));
    count_column_ = {.values = array_of(counts_)};
  }

  int64_t rows() const override { return counts_.numel(); }
  int64_t nodes(int64_t row) const { return counts_.const_data_ptr<int64_t>()[row]; }

  void find_missing(MissingValues& missing_values) override {
    for (const auto& [name, column] : fields_) {
      if (column.rows() != rows()) {
        throw InputError(source_.file.name(), " has ", counted(rows(), "graph"), ", but ", quote(name), " for ",
                         column.rows(), ". Write the file again.");
      }
      missing_values.scan(column, source_.survey(column), {*source_.file.find(name)},
                          MissingValues::Role::input_number);
      if (holds_node_indices(name)) require_own_nodes(name, column);
    }
  }

  void learn(RowSpan /*training_rows*/, Preprocessing& learnt) const override {
    learnt.graphs = true;
    learnt.sample_shape = {counts_.max().item<int64_t>()};
  }

  Feed feed(RowSpan /*rows*/, const Preprocessing& /*learnt*/) override {
    return {.name = "x", .holds = Feed::Holds::node_counts, .column = count_column_};
  }

  std::vector<Feed> more_feeds(RowSpan /*rows*/, const Preprocessing& /*learnt*/) override {
    std::vector<Feed> feeds;
    for (const auto& [name, column] : fields_) {
      const bool is_whole = column.values->holds_integers();
      feeds.push_back({.name = "input/" + name,
                       .holds = holds_node_indices(name) ? Feed::Holds::node_indices : Feed::Holds::joined,
                       .column = column,
                       .type = is_whole ? at::kLong : source_.options.type,
                       .zero_missing = !is_whole && source_.options.missing == Missing::zero});
    }
    return feeds;
  }

 private:
  Column read(const std::string& name) const {
    const std::optional<std::string> field = source_.file.find(name);
    if (!field) {
      throw InputError(source_.file.name(), " lacks the graphs' ", quote(name), "; it has ",
                       printable(join(source_.file.fields())), ". Write them with lockstep.write_data.");
    }
    return held(source_.file.numbers({*field}, source_.options.type), source_.options);
  }

  // Once graphs are joined, any other index would be a node of the next.
  void require_own_nodes(const std::string& name, const Column& column) const {
    if (!column.values->holds_integers()) {
      throw InputError(source_.file.name(), ": ", quote(name),
                       " is named as node indices are, but has fractions. Rename it.");
    }
    column.for_each_block(first_rows(rows()), [&](RowSpan some, const at::Tensor& block) {
      const at::Tensor indices = block.to(at::kLong);
      const auto* index = indices.const_data_ptr<int64_t>();
      for (const int64_t row : some) {
        for (int64_t left = column.values_in(row); left > 0; --left, ++index) {
          if (*index >= 0 && *index < nodes(row)) continue;
          throw InputError(source_.file.place(row, name), " names node ", *index, " of a graph of ",
                           counted(nodes(row), "node"), ". Count each graph's nodes from 0.");
        }
      }
    });
  }

  InputSource source_;
  at::Tensor counts_;
  Column count_column_;
  std::vector<std::pair<std::string, Column>> fields_;
};

class GraphTargets final : public Targets {
 public:
  GraphTargets(const InputSource& source, const GraphInputs& inputs)
      : source_(source), inputs_(inputs), each_node_(source.options.needs.scores_each_element) {
    if (source.options.target == Target::classes) {
      const Words& words = labels_.emplace(source, source.words()).words();
      column_ = Column::of_starts(array_of(to_tensor(words.codes())), words.starts());
    } else {
      column_ = held(source.file.numbers(source.fields, at::kDouble), source.options);
    }
  }

  int64_t rows() const override { return column_.rows(); }

  void find_missing(MissingValues& missing_values) const override {
    for (int64_t row = 0; row < rows(); ++row) {
      const int64_t wanted = each_node_ ? inputs_.nodes(row) : (labels_ ? 1 : length_of(column_, 0));
      if (!each_node_ && !labels_ && length_of(column_, row) != wanted) {
        throw InputError(source_.file.place(row, source_.fields.front()), " has ",
                         counted(length_of(column_, row), "label"), ", and the first graph has ", wanted,
                         ". Targets are for each graph or each node. For those of edges, give the field another name, "
                         "and have the model return its own loss.");
      }
      if (length_of(column_, row) != wanted) {
        throw InputError(source_.file.place(row, source_.fields.front()), " has ",
                         counted(length_of(column_, row), "label"), ", and the model needs ", wanted,
                         each_node_ ? ", one for each node" : " for each graph", ". Check ", option("label"), ".");
      }
      if (labels_ && labels_->has_gap(row)) missing_values.report(row, source_.fields);
    }
    if (!labels_) missing_values.scan(column_, source_.survey(column_), source_.fields, MissingValues::Role::other);
  }

  void learn(RowSpan training_rows, Preprocessing& learnt) const override {
    learnt.targets_each_element = each_node_;
    learnt.outputs = each_node_ ? column_.values->row_values() : column_.values_in(0);
    if (labels_) labels_->learn(training_rows, learnt);
  }

  Feed feed(RowSpan rows, const Preprocessing& learnt) override {
    Column column{.values = labels_ ? labels_->encode(rows, learnt) : column_.values, .spans = column_.spans};
    const at::ScalarType type = labels_ ? at::kLong : source_.options.type;
    if (each_node_) return {.name = "y", .holds = Feed::Holds::joined, .column = std::move(column), .type = type};
    if (!labels_ && column.is_sequences())
      column.values = array_of(column.take(first_rows(this->rows())).view({this->rows(), -1}));
    if (!labels_) column.values = join_arrays({column.values}, at::kDouble);
    return {.name = "y", .column = {.values = column.values}, .type = type};
  }

 private:
  InputSource source_;
  const GraphInputs& inputs_;
  bool each_node_;
  std::optional<ClassLabels> labels_;
  Column column_;
};

}  // namespace

std::unique_ptr<Inputs> graph_inputs(InputSource source) { return std::make_unique<GraphInputs>(std::move(source)); }

std::unique_ptr<Targets> graph_targets(const InputSource& source, const Inputs& inputs) {
  const Target target = source.options.target;
  if (target == Target::inputs) return nullptr;
  if (target != Target::classes && target != Target::values && target != Target::label_sets) {
    throw InputError("a model of graphs learns with ", option("task"),
                     " classify, regress or multilabel. Choose one of those.");
  }
  return std::make_unique<GraphTargets>(source, dynamic_cast<const GraphInputs&>(inputs));
}

}  // namespace lockstep::detail

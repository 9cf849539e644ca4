#include <lockstep/cli/commands/prediction_table.h>
#include <lockstep/io/prediction_file.h>

namespace lockstep::cli {
namespace {

using Names = std::vector<std::string>;
using Columns = std::vector<CsvColumn>;

// With more classes than this, a column for each would bury the answer.
constexpr int64_t most_probability_columns = 100;

bool is_csv(const std::filesystem::path& file) { return lowercase(file.extension().string()) == ".csv"; }

bool has_many_classes(const Preprocessing& learnt) { return learnt.outputs > most_probability_columns; }

bool ranks_choices(Target target) { return target == Target::next_token || target == Target::next_item; }

const Names& label_names(const Predicted& all) {
  return ranks_choices(all.target) ? all.learnt.vocabulary : all.learnt.class_names;
}

std::string name_of(const Names& names, int64_t index) {
  return index < std::ssize(names) ? names[static_cast<size_t>(index)] : std::to_string(index);
}

Names named(const Names& names, const at::Tensor& indices) {
  const at::Tensor plain = indices.to(at::kLong).contiguous();
  Names cells;
  for (const int64_t index : std::span(plain.const_data_ptr<int64_t>(), static_cast<size_t>(plain.numel()))) {
    cells.push_back(name_of(names, index));
  }
  return cells;
}

void add_each(Columns& columns, const std::string& prefix, const Names& names, const at::Tensor& values) {
  for (int64_t i = 0; i < values.size(1); ++i)
    columns.push_back({.name = prefix + name_of(names, i), .cells = values.select(1, i)});
}

at::Tensor likeliest(const at::Tensor& scores) {
  const auto [probability, index] = scores.softmax(-1).max(-1);
  return at::stack({index.to(probability.scalar_type()), probability}, -1);
}

void add_likeliest(Columns& columns, const Predicted& all, const at::Tensor& results) {
  const at::Tensor best = has_many_classes(all.learnt) ? results : likeliest(results);
  columns.push_back({.name = "label", .cells = named(label_names(all), best.select(1, 0))});
  columns.push_back({.name = "probability", .cells = best.select(1, 1)});
  if (!has_many_classes(all.learnt)) add_each(columns, "p_", label_names(all), results.softmax(1));
}

// Each row's classes, padded with the ignored label.
at::Tensor chosen_classes(const at::Tensor& scores) {
  const at::Tensor chosen = scores.gt(0).to(at::kByte);
  const auto [is_chosen, classes] = chosen.sort(/*stable=*/true, 1, /*descending=*/true);
  return classes.masked_fill(is_chosen.eq(0), ignored_label).narrow(1, 0, chosen.sum(1).max().item<int64_t>());
}

Columns label_sets(const Predicted& all) {
  Names chosen;
  for (const at::Tensor& row : (has_many_classes(all.learnt) ? all.results : chosen_classes(all.results)).unbind(0))
    chosen.push_back(join(named(label_names(all), row.masked_select(row.ge(0))), "|"));
  Columns columns{{.name = "row", .cells = all.data.rows}, {.name = "labels", .cells = std::move(chosen)}};
  if (!has_many_classes(all.learnt)) add_each(columns, "p_", label_names(all), all.results.sigmoid());
  return columns;
}

// A line for each token.
Columns tags(const Predicted& all) {
  const at::Tensor real = all.results.ne(ignored_label).any(2);
  const at::Tensor places = real.nonzero();
  Columns columns{{.name = "row", .cells = all.data.rows.index_select(0, places.select(1, 0))},
                  {.name = "position", .cells = places.select(1, 1)}};
  add_likeliest(columns, all, all.results.flatten(0, 1).index_select(0, real.flatten().nonzero().view(-1)));
  return columns;
}

// A line for each choice. One that is ruled out, as a seen item is, gets none.
Columns choices(const Predicted& all) {
  const at::Tensor probabilities = all.results.select(1, 1);
  const at::Tensor possible = probabilities.gt(0);
  const at::Tensor places = possible.nonzero();
  const bool items = all.target == Target::next_item;
  return {items ? CsvColumn{.name = "user", .cells = named(all.data.users, places.select(1, 0))}
                : CsvColumn{.name = "row", .cells = all.data.rows.index_select(0, places.select(1, 0))},
          {.name = "rank", .cells = places.select(1, 1) + 1},
          {.name = items ? "item" : "token",
           .cells = named(label_names(all), all.results.select(1, 0).masked_select(possible))},
          {.name = "probability", .cells = probabilities.masked_select(possible).to(at::kFloat)}};
}

// The names of regression targets, or of the inputs that are rebuilt.
Names value_names(const Predicted& all, int64_t count) {
  const Preprocessing& learnt = all.learnt;
  Names names = all.target == Target::values ? split(learnt.label)
                                             : (learnt.element_names.empty() ? learnt.inputs : learnt.element_names);
  // A model with a loss of its own need not rebuild its inputs.
  const bool has_own_name =
      all.target == Target::inputs && !all.name_of_results.empty() && !all.name_of_results.starts_with("output_");
  if (std::ssize(names) == count && !has_own_name) return names;
  if (learnt.window > 0 && std::ssize(names) * learnt.horizon == count) {
    Names ahead;
    for (int64_t i = 0; i < count; ++i)
      ahead.push_back(concat(names[static_cast<size_t>(i) % names.size()], '_', (i / std::ssize(names)) + 1));
    return ahead;
  }
  const std::string stem = all.target == Target::values ? learnt.label : (has_own_name ? all.name_of_results : "x");
  names.clear();
  for (int64_t i = 0; i < count; ++i) names.push_back(count == 1 ? stem : concat(stem, '_', i));
  return names;
}

at::Tensor values(const Predicted& all) {
  const at::Tensor flat = all.results.reshape({all.results.size(0), -1});
  const bool scaled = all.learnt.log1p || !all.learnt.scaling.mean.empty();
  return all.target == Target::inputs && scaled ? all.learnt.unscale(flat) : flat;
}

Columns table(const Predicted& all);

// A line for each step or node, as if each were a sample.
Columns elements(const Predicted& all) {
  const at::Tensor real = at::arange(all.results.size(1)).lt(all.lengths.unsqueeze(1));
  const at::Tensor places = real.nonzero();
  const Unlabelled each{.rows = all.data.rows.index_select(0, places.select(1, 0))};
  Columns columns = table({.target = all.target,
                           .learnt = all.learnt,
                           .data = each,
                           .results = all.results.flatten(0, 1).index_select(0, real.flatten().nonzero().view(-1))});
  columns.insert(columns.begin() + 1, {.name = "position", .cells = places.select(1, 1)});
  return columns;
}

at::Tensor in_shape_of_targets(const Predicted& all) {
  std::vector<int64_t> shape = all.learnt.target_shape;
  if (shape.empty() || all.results.dim() != 2 || all.results.size(1) != c10::multiply_integers(shape))
    return all.results;
  return all.results.unflatten(1, shape);
}

Columns table(const Predicted& all) {
  if (all.each_element) return elements(all);
  if (ranks_choices(all.target)) return choices(all);
  if (all.target == Target::tags) return tags(all);
  if (all.target == Target::label_sets) return label_sets(all);
  Columns columns{{.name = "row", .cells = all.data.rows}};
  if (all.target == Target::classes) {
    add_likeliest(columns, all, all.results);
  } else {
    const at::Tensor numbers = values(all);
    add_each(columns, "", value_names(all, numbers.size(1)), numbers);
  }
  return columns;
}

}  // namespace

at::Tensor only_what_is_written(const std::filesystem::path& file, Target target, const Preprocessing& learnt,
                                const at::Tensor& results) {
  if (!is_csv(file) || !has_many_classes(learnt)) return results;
  if (target == Target::label_sets) return chosen_classes(results);
  if (target != Target::classes && target != Target::tags) return results;
  const at::Tensor scores = at::isReducedFloatingType(results.scalar_type()) ? results.to(at::kFloat) : results;
  return likeliest(scores).masked_fill(results.eq(ignored_label).all(-1, /*keepdim=*/true), ignored_label);
}

void require_place_for(const std::string& output, const std::filesystem::path& file, Target target) {
  if (is_csv(file) && (ranks_choices(target) || target == Target::tags)) {
    throw InputError("the model also returns ", quote(output), ", for which this task's CSV file has no place. ",
                     "Name an --output that ends in .h5.");
  }
}

void write_predictions(const std::filesystem::path& file, const Predicted& predicted) {
  if (is_csv(file)) {
    Columns columns = table(predicted);
    for (const auto& [name, rows] : predicted.more) {
      const at::Tensor flat = (rows.is_floating_point() ? rows : rows.to(at::kLong)).reshape({rows.size(0), -1});
      const bool taken = std::ranges::count(columns, name, &CsvColumn::name) > 0;
      const std::string stem = taken ? "model_" + name : name;
      flat.size(1) == 1 ? add_each(columns, "", {stem}, flat) : add_each(columns, stem + '_', {}, flat);
    }
    for (const auto& [name, cells] : predicted.data.carried) {
      const bool taken = std::ranges::count(columns, name, &CsvColumn::name) > 0;
      columns.push_back(
          {.name = taken ? "input_" + name : name, .cells = named(cells, std::get<at::Tensor>(columns.front().cells))});
    }
    write_csv(file, columns);
    return;
  }
  TensorMap tensors{
      {"predictions", predicted.target == Target::inputs ? values(predicted) : in_shape_of_targets(predicted)}};
  if (predicted.lengths.defined()) tensors["lengths"] = predicted.lengths;
  std::map<std::string, Names> texts;
  if (ranks_choices(predicted.target)) {
    tensors = {{"predictions", predicted.results.select(1, 0).to(at::kLong)},
               {"probabilities", predicted.results.select(1, 1)}};
  }
  if (predicted.target == Target::next_item) {
    texts["users"] = predicted.data.users;
  } else {
    tensors["rows"] = predicted.data.rows;
  }
  if (!label_names(predicted).empty()) texts["label_names"] = label_names(predicted);
  if (!predicted.more.empty()) tensors.emplace(predicted.name_of_results, tensors.at("predictions"));
  for (const auto& [name, rows] : predicted.more)
    tensors[tensors.contains(name) || texts.contains(name) ? "model_" + name : name] = rows;
  for (const auto& [name, cells] : predicted.data.carried) {
    std::string plain = "input_" + name;
    std::ranges::replace(plain, '/', '_');
    texts[plain] = named(cells, predicted.data.rows);
  }
  write_hdf5(file, tensors, texts);
}

}  // namespace lockstep::cli

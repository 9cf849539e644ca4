#include <nlohmann/json.hpp>

#include <lockstep/io/preprocessing.h>
#include <lockstep/runtime/error.h>

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scaling, mean, deviation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Category, input, names, embedded)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageFit, size, crop, bicubic)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Preprocessing, inputs, label, sample_shape, element_names, log1p, per_sample,
                                   scaling, max_length, tokens, vocabulary, vocabulary_size, pad_token, outputs,
                                   class_names, revision, target_scaling, cuts_rows, ranks_seen_items,
                                   ignores_label_case, categories, ignores_category_case, fills_gaps, fill, marked,
                                   image, target_shape, targets_each_element, graphs, window, horizon, series, time)

at::Tensor Preprocessing::unscale(const at::Tensor& samples) const {
  at::Tensor values = samples.to(at::kDouble);
  if (!scaling.mean.empty()) {
    const auto column = [](const std::vector<double>& each) { return at::tensor(each, at::kDouble).unsqueeze(1); };
    const at::Tensor runs = values.reshape({values.size(0), std::ssize(scaling.mean), -1});
    values = ((runs * column(scaling.deviation)) + column(scaling.mean)).reshape(samples.sizes());
  }
  return log1p && !per_sample ? values.expm1() : values;
}

// A resume compares this text. So keys that most models have no use for are left out, and new ones must be.
std::string Preprocessing::to_text() const {
  nlohmann::json all = *this;
  const nlohmann::json defaults = Preprocessing{.revision = 0};
  for (const char* key : {"element_names",
                          "log1p",
                          "per_sample",
                          "max_length",
                          "tokens",
                          "vocabulary",
                          "vocabulary_size",
                          "pad_token",
                          "revision",
                          "target_scaling",
                          "cuts_rows",
                          "ranks_seen_items",
                          "ignores_label_case",
                          "categories",
                          "ignores_category_case",
                          "fills_gaps",
                          "fill",
                          "marked",
                          "image",
                          "target_shape",
                          "targets_each_element",
                          "window",
                          "horizon",
                          "series",
                          "time",
                          "graphs"}) {
    if (all[key] == defaults[key]) all.erase(key);
  }
  return all.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Preprocessing Preprocessing::from_text(const std::string& text) {
  try {
    nlohmann::json all = Preprocessing{.revision = 0};
    all.update(nlohmann::json::parse(text));
    if (all["revision"] > newest_revision) throw InputError("the weights are from a later Lockstep. Upgrade this one.");
    return all.get<Preprocessing>();
  } catch (const nlohmann::json::exception& error) {
    throw InputError("the weights' ", metadata_key, " metadata is damaged (", printable(error.what()), ")");
  }
}

}  // namespace lockstep

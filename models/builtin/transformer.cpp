#include <cmath>

#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

#include <lockstep/models/builtin/built_in.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/recompute.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::detail {
namespace {

namespace nn = torch::nn;

struct Settings {
  int64_t layers;
  int64_t width;
  int64_t heads;
  double dropout;
  bool causal;
  bool recomputes;
  bool leaves_weights_unread;

  Settings(ModelOptions& options, bool predicts_next, bool unread)
      : layers(options.size("layers", 4)),
        width(options.size("width", 128)),
        heads(options.size("heads", 4)),
        dropout(options.fraction("dropout", 0)),
        causal(options.flag("causal", predicts_next)),
        recomputes(options.flag("recompute", false)),
        leaves_weights_unread(unread) {
    if (width % heads != 0)
      throw InputError(option("model-option", "width"), ", ", width, ", must be a multiple of heads, ", heads, ".");
    if (predicts_next && !causal) {
      throw InputError("with ", option("model-option", "causal=false"),
                       " the model would see the token that it is to predict. Drop it.");
    }
  }
};

// As in GPT-2.
constexpr double initial_deviation = 0.02;

// An unread weight keeps the generator as it was, and draws the same values again.
void draw(const at::Tensor& weight, double deviation, const Settings& settings) {
  const at::Generator before = at::detail::getDefaultCPUGenerator().clone();
  weight.detach().normal_(0, deviation);
  if (!settings.leaves_weights_unread) return;
  const auto again = [before, deviation, elements = weight.numel()](int64_t begin, int64_t count) {
    return at::empty({elements}).normal_(0, deviation, before.clone()).narrow(0, begin, count);
  };
  weight.set_data(unread_tensor(weight.sizes(), weight.scalar_type(), again));
}

nn::Linear linear(const Settings& settings, int64_t inputs, int64_t outputs, double deviation = initial_deviation) {
  nn::Linear layer(inputs, outputs);
  draw(layer->weight, deviation, settings);
  layer->bias.detach().zero_();
  return layer;
}

nn::Embedding embedding(const Settings& settings, int64_t count) {
  nn::Embedding table(count, settings.width);
  draw(table->weight, initial_deviation, settings);
  return table;
}

at::Tensor affine(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias) {
  const std::array weights{in_compute_type(weight), bias};
  return WeightUse(weights).again_in_backward(at::linear(x, weights[0], bias));
}

// On sequences, LibTorch's own Linear adds the bias in a pass of its own.
at::Tensor fused(const nn::Linear& layer, const at::Tensor& x) { return affine(x, layer->weight, layer->bias); }

template <class Layer>
at::Tensor through(Layer& layer, const at::Tensor& x) {
  return WeightUse(std::array{layer->weight, layer->bias}).again_in_backward(layer(x));
}

at::Tensor look_up(nn::Embedding& table, const at::Tensor& ids) {
  const WeightUse use({&table->weight, 1});
  return table(ids);
}

/// Attention and then a perceptron, each on the normalised stream and added to it.
class Block final : public nn::Module {
 public:
  explicit Block(const Settings& settings) : settings_(settings) {
    const int64_t width = settings.width;
    const double residual = initial_deviation / std::sqrt(2 * settings.layers);
    norm1_ = register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({width})));
    qkv_ = register_module("qkv", linear(settings, width, 3 * width));
    mix_ = register_module("mix", linear(settings, width, width, residual));
    norm2_ = register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({width})));
    up_ = register_module("up", linear(settings, width, 4 * width));
    down_ = register_module("down", linear(settings, 4 * width, width, residual));
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& visible) {
    const auto drop = [this](const at::Tensor& values) {
      return at::dropout(values, settings_.dropout, is_training());
    };
    const auto parts = fused(qkv_, through(norm1_, input))
                           .view({input.size(0), input.size(1), 3, settings_.heads, settings_.width / settings_.heads})
                           .unbind(2);
    const at::Tensor attended = at::scaled_dot_product_attention(
        parts[0].transpose(1, 2), parts[1].transpose(1, 2), parts[2].transpose(1, 2),
        visible.defined() ? std::optional(visible) : std::nullopt, 0, settings_.causal);
    const at::Tensor x = input + drop(fused(mix_, attended.transpose(1, 2).flatten(2)));
    return x + drop(fused(down_, at::gelu(fused(up_, through(norm2_, x)))));
  }

 private:
  Settings settings_;
  nn::LayerNorm norm1_{nullptr}, norm2_{nullptr};
  nn::Linear qkv_{nullptr}, mix_{nullptr}, up_{nullptr}, down_{nullptr};
};

ModelSize size_of_transformer(const Settings& settings, const ModelShape& shape, bool tied) {
  const auto width = static_cast<double>(settings.width);
  const auto layers = static_cast<double>(settings.layers);
  const auto length = static_cast<double>(shape.sample.front());
  const auto outputs = static_cast<double>(shape.outputs);
  const auto inputs = static_cast<double>(
      shape.vocabulary > 0 ? shape.vocabulary : c10::multiply_integers(at::IntArrayRef(shape.sample).slice(1)));
  const double in_block = 16 * width;
  const double recomputed = (layers * width) + in_block;
  const double in_blocks = settings.recomputes ? recomputed : layers * in_block;
  // Histories are mostly padding, which is not scored.
  const double scored = shape.scores_each_token() && shape.target != Target::next_item ? length : 1;
  return {.parameters = width * (inputs + length + (12 * layers * width) + (tied ? 0 : outputs)),
          .activations = (length * in_blocks) + (3 * scored * outputs),
          .largest_parameter = width * std::max({inputs, outputs, 4 * width}),
          .recomputed_activations = settings.recomputes ? 0 : (length * recomputed) + (3 * scored * outputs)};
}

class Transformer final : public nn::Module {
 public:
  Transformer(ModelOptions& options, const ModelShape& shape)
      : scores_each_token_(shape.scores_each_token()),
        predicts_next_(scores_each_token_ && shape.target != Target::tags && shape.target != Target::values),
        settings_(options, predicts_next_, shape.leave_weights_unread) {
    const int64_t width = settings_.width;
    const bool tied = predicts_next_ && options.flag("tie", true);
    shape.require_room(size_of_transformer(settings_, shape, tied));
    if (shape.vocabulary > 0) {
      tokens_ = register_module("tokens", embedding(settings_, shape.vocabulary));
    } else {
      project_ = register_module(
          "project", linear(settings_, c10::multiply_integers(at::IntArrayRef(shape.sample).slice(1)), width));
    }
    places_ = register_module("places", embedding(settings_, shape.sample.front()));
    nn::ModuleList blocks = register_module("blocks", nn::ModuleList());
    for (int64_t i = 0; i < settings_.layers; ++i)
      blocks->push_back(blocks_.emplace_back(std::make_shared<Block>(settings_)));
    norm_ = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})));
    if (tied) {
      token_bias_ = register_parameter("token_bias", at::zeros({shape.outputs}));
    } else {
      head_ = register_module("head", linear(settings_, width, shape.outputs));
    }
  }

  at::Tensor forward(const ModelRequest& batch) {
    const at::Tensor& input = batch.at("x");
    const int64_t length = input.size(1);
    const auto mask = batch.find("mask");
    const bool padded = mask != batch.end();
    // Padding is at the end, where a causal model never looks.
    const at::Tensor visible = padded && !settings_.causal ? mask->second.unsqueeze(1).unsqueeze(1) : at::Tensor();

    at::Tensor x =
        tokens_ ? look_up(tokens_, input) : through(project_, input.dim() == 2 ? input.unsqueeze(2) : input.flatten(2));
    x = at::dropout(x + solid(places_->weight.narrow(0, 0, length)), settings_.dropout, is_training());
    for (const auto& block : blocks_) {
      const auto run = [block, visible](const at::Tensor& stream) { return block->forward(stream, visible); };
      x = settings_.recomputes ? recompute(block, run, x) : run(x);
    }

    if (batch.scored_places.defined()) x = x.flatten(0, 1).index_select(0, batch.scored_places);
    x = through(norm_, x);
    if (!scores_each_token_)
      x = padded ? (x * mask->second.unsqueeze(2)).sum(1) / mask->second.sum(1, true) : x.mean(1);
    return head_ ? fused(head_, x) : affine(x, tokens_->weight, token_bias_);
  }

 private:
  bool scores_each_token_;
  bool predicts_next_;
  Settings settings_;
  nn::Embedding tokens_{nullptr}, places_{nullptr};
  nn::Linear project_{nullptr}, head_{nullptr};
  std::vector<std::shared_ptr<Block>> blocks_;
  nn::LayerNorm norm_{nullptr};
  at::Tensor token_bias_;
};

}  // namespace

Model make_transformer(ModelOptions& options, const ModelShape& shape) {
  const auto module = std::make_shared<Transformer>(options, shape);
  return {.module = module,
          .forward = [module](const ModelRequest& batch) { return ModelOutput{.scores = module->forward(batch)}; },
          .leaves_weights_alone = true,
          .obstacle_to_sharding = ""};
}

}  // namespace lockstep::detail

#pragma once

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>

// The twin of workloads.py's Gpt.
namespace bench {

constexpr int64_t width = 128;
constexpr int64_t heads = 4;
constexpr int64_t vocabulary = 256;

inline torch::nn::LayerNorm make_norm() { return torch::nn::LayerNorm(torch::nn::LayerNormOptions({width})); }

struct Block : torch::nn::Module {
  torch::nn::LayerNorm norm1 = register_module("norm1", make_norm());
  torch::nn::Linear qkv = register_module("qkv", torch::nn::Linear(width, 3 * width));
  torch::nn::Linear mix = register_module("mix", torch::nn::Linear(width, width));
  torch::nn::LayerNorm norm2 = register_module("norm2", make_norm());
  torch::nn::Linear up = register_module("up", torch::nn::Linear(width, 4 * width));
  torch::nn::Linear down = register_module("down", torch::nn::Linear(4 * width, width));

  at::Tensor forward(const at::Tensor& input) {
    const auto parts =
        qkv(norm1(input)).view({input.size(0), input.size(1), 3, heads, -1}).permute({2, 0, 3, 1, 4}).unbind(0);
    const at::Tensor attended =
        at::scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true);
    const at::Tensor x = input + mix(attended.transpose(1, 2).flatten(2));
    return x + down(at::gelu(up(norm2(x))));
  }
};

struct Gpt : torch::nn::Module {
  torch::nn::Embedding tokens = register_module("tokens", torch::nn::Embedding(vocabulary, width));
  torch::nn::Embedding places = register_module("places", torch::nn::Embedding(64, width));
  torch::nn::ModuleList blocks = register_module("blocks", torch::nn::ModuleList());
  torch::nn::LayerNorm norm = register_module("norm", make_norm());
  torch::nn::Linear head = register_module("head", torch::nn::Linear(width, vocabulary));

  Gpt() {
    for (int layer = 0; layer < 4; ++layer) blocks->push_back(std::make_shared<Block>());
  }

  at::Tensor forward(const at::Tensor& ids) {
    at::Tensor x = tokens(ids) + places->weight;
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x);
    return head(norm(x));
  }
};

}  // namespace bench

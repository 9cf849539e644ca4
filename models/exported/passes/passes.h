#pragma once

#include <lockstep/models/exported/graph/graph.h>

// Rewrites that keep a graph's results and gradients, up to rounding. Each returns how often it applied. They need the
// nodes to be pinned (analysis.h), and may leave nodes that nothing reads.
namespace lockstep::exported {

int64_t fuse_gelu(Graph& graph);
int64_t fuse_rms_norm(Graph& graph);
int64_t fuse_swiglu(Graph& graph);
int64_t fuse_rotary(Graph& graph);
int64_t add_embedding_gradients_by_rows(Graph& graph);
int64_t remove_dead_code(Graph& graph);

/// The target of a node that stands for an output layer and its cross-entropy, and the order of its inputs.
inline constexpr const char* chunked_loss_target = "lockstep.linear_cross_entropy";
namespace chunked_loss {
enum Input : uint8_t { hidden, weight, bias, labels, reduction, ignore_index };
}

/// Fuses each output layer with its cross-entropy, if nothing else reads its scores. `scores` gets the slots that held
/// those.
int64_t chunk_losses(Graph& graph, std::vector<size_t>& scores);

/// Wraps each numbered module, such as a transformer's layer, in a node that runs it again during backward.
int64_t checkpoint_blocks(Graph& graph);

}  // namespace lockstep::exported

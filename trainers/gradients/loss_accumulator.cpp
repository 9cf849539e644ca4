#include <algorithm>
#include <cmath>
#include <set>

#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/trainers/gradients/loss_accumulator.h>
#include <lockstep/trainers/kernels/exact_sum.h>

namespace lockstep::detail {
namespace {

at::Tensor as_scalar(const std::string& name, const at::Tensor& loss) {
  if (!loss.defined() || loss.numel() != 1) {
    throw Error("the loss ", quote(name), " must be one number, the micro-batch's mean, but ",
                loss.defined() ? concat("has shape ", loss.sizes()) : "is undefined");
  }
  return loss.detach();
}

}  // namespace

ReadBack::ReadBack(const std::vector<at::Tensor>& scalars, Communicator& device)
    : device_(device), on_host_(start_copies(scalars)), copied_(current_stream(device.device())) {}

std::vector<at::Tensor> ReadBack::start_copies(std::vector<at::Tensor> scalars) {
  for (at::Tensor& scalar : scalars) {
    if (!scalar.is_cpu()) scalar = scalar.to(at::kCPU, scalar.scalar_type(), /*non_blocking=*/true);
  }
  return scalars;
}

std::vector<double> ReadBack::wait() const {
  if (!device_.device().is_cpu()) {
    const InCollective activity("waiting for the device");
    device_.size() == 1 ? copied_.wait() : device_.synchronize();
  }
  std::vector<double> values;
  values.reserve(on_host_.size());
  for (const at::Tensor& scalar : on_host_) values.push_back(scalar.item<double>());
  return values;
}

std::vector<at::Tensor> LossAccumulator::losses() const {
  std::vector<at::Tensor> all;
  for (const Entry& entry : entries_) all.push_back(entry.losses.at("loss"));
  return all;
}

void LossAccumulator::add(const Loss& loss, std::span<const int64_t> rows) {
  if (!std::isfinite(loss.weight) || loss.weight < 0) {
    throw Error("a loss's weight must be finite and not negative, but is ", loss.weight);
  }
  if (loss.weight == 0) return;
  Entry entry{.weight = loss.weight, .rows = {rows.begin(), rows.end()}};
  for (const auto& [name, part] : loss.parts) {
    if (is_reserved_score(name) || name.empty() || name != printable(name)) {
      throw Error("a part of the loss cannot be named ", quote(name), "; the log has another use for that");
    }
    entry.losses[name] = as_scalar(name, part);
  }
  entry.losses["loss"] = as_scalar("loss", loss.value);
  entries_.push_back(std::move(entry));
}

std::vector<at::Tensor> LossAccumulator::scalars() const {
  std::vector<at::Tensor> all;
  for (const Entry& entry : entries_) {
    for (const auto& [name, loss] : entry.losses) all.push_back(loss);
  }
  return all;
}

void LossAccumulator::resolve(std::span<const double> values) {
  auto value = values.begin();
  for (Entry& entry : entries_) {
    for (const auto& [name, loss] : entry.losses) entry.values[name] = *value++;
    entry.losses.clear();
  }
}

// For each agreed name, the weighted sum and the weight.
std::vector<double> LossAccumulator::sums() const {
  std::vector<double> pairs(2 * names_.size() * sum_bins);
  for (const Entry& entry : entries_) {
    for (size_t i = 0; i < names_.size(); ++i) {
      const auto found = entry.values.find(names_[i]);
      if (found == entry.values.end()) continue;
      add_exactly(pairs, 2 * i, entry.weight * found->second);
      add_exactly(pairs, (2 * i) + 1, entry.weight);
    }
  }
  return pairs;
}

std::vector<std::string> LossAccumulator::unknown_names() const {
  std::set<std::string> unknown;
  for (const Entry& entry : entries_) {
    for (const auto& [name, value] : entry.values) {
      if (std::ranges::count(names_, name) == 0) unknown.insert(name);
    }
  }
  return {unknown.begin(), unknown.end()};
}

Scores LossAccumulator::settle(World& world, std::vector<double>& others) {
  const std::vector<std::string> unknown = unknown_names();
  std::vector<double> pairs = sums();
  std::vector<double> message = pairs;
  message.insert(message.end(), others.begin(), others.end());
  message.push_back(static_cast<double>(unknown.size()));
  reduce(world, message);
  std::copy_n(message.begin(), pairs.size(), pairs.begin());
  std::copy_n(message.begin() + std::ssize(pairs), others.size(), others.begin());

  if (message.back() > 0) {
    for (const std::string& list : gather_bytes(world, join(unknown, "\n"))) {
      std::istringstream lines(list);
      for (std::string name; std::getline(lines, name);) {
        if (std::ranges::count(names_, name) == 0) names_.push_back(name);
      }
    }
    pairs = sums();
    reduce(world, pairs);
  }
  Scores means;
  for (size_t i = 0; i < names_.size(); ++i) {
    if (const double weight = exact_total(pairs, (2 * i) + 1); weight > 0)
      means[names_[i]] = exact_total(pairs, 2 * i) / weight;
  }
  return means;
}

std::string LossAccumulator::samples(bool only_nonfinite) const {
  constexpr size_t most = 64;
  std::vector<int64_t> rows;
  bool any = false;
  for (const Entry& entry : entries_) {
    if (only_nonfinite && std::isfinite(entry.values.at("loss"))) continue;
    any = true;
    rows.insert(rows.end(), entry.rows.begin(), entry.rows.end());
  }
  if (rows.empty()) return any ? "samples from no loader" : "";
  const size_t more = rows.size() - std::min(most, rows.size());
  rows.resize(rows.size() - more);
  return concat("samples ", join(rows), more > 0 ? concat(" and ", more, " more") : "");
}

void LossAccumulator::clear() { entries_.clear(); }

}  // namespace lockstep::detail

#pragma once

#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include <lockstep/collectives/reduce.h>
#include <lockstep/runtime/world.h>

// Small values and decisions among the ranks. All but set_trigger are collective.
namespace lockstep {

double reduce(World& world, double value, Reduce how = Reduce::sum);
void reduce(World& world, std::span<double> values, Reduce how = Reduce::sum);

/// Every rank's bytes, in rank order. With a `root`, the other ranks get nothing.
std::vector<std::string> gather_bytes(World& world, const std::string& mine, std::optional<int> root = {});
std::string broadcast_bytes(World& world, std::string bytes, int root = 0);

/// What can travel as it lies in memory: numbers and plain structs.
template <class T>
concept PlainObject = std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T>;

template <PlainObject T>
std::vector<T> gather_objects(World& world, const T& mine) {
  std::vector<T> all;
  for (const std::string& bytes : gather_bytes(world, {reinterpret_cast<const char*>(&mine), sizeof(T)})) {
    T each = mine;
    std::memcpy(&each, bytes.data(), sizeof(T));
    all.push_back(each);
  }
  return all;
}

inline std::vector<std::string> gather_objects(World& world, const std::string& mine) {
  return gather_bytes(world, mine);
}

/// Rank `root`'s value on every rank. This is how rank 0's verdict on early stopping reaches the others.
template <PlainObject T>
T broadcast_object(World& world, T value, int root = 0) {
  const std::string bytes = broadcast_bytes(world, {reinterpret_cast<const char*>(&value), sizeof(T)}, root);
  std::memcpy(&value, bytes.data(), sizeof(T));
  return value;
}

/// Runs `work` on rank 0 alone. Its result is returned, or its error thrown, on every rank.
std::string on_main(World& world, const std::function<std::string()>& work);
template <class Work>
  requires std::is_void_v<std::invoke_result_t<Work>>
void on_main(World& world, const Work& work) {
  on_main(world, [&] {
    work();
    return std::string();
  });
}

/// Makes the flags that any rank has raised visible to Flags::take on all.
void agree_flags(World& world);

inline void set_trigger() { World::flags().raise(Flag::trigger); }
/// Whether any rank has set the trigger since the last check.
bool check_trigger(World& world);

}  // namespace lockstep

#pragma once

#include <memory>

#include <c10/util/intrusive_ptr.h>

namespace lockstep::detail {

/// Later versions of LibTorch hold autograd's nodes by intrusive pointers.
template <class Node, class... Arguments>
auto make_node(const Arguments&... arguments) {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>(arguments...);
  } else {
    return std::make_shared<Node>(arguments...);
  }
}

}  // namespace lockstep::detail

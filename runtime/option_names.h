#pragma once

#include <functional>
#include <string>
#include <string_view>

// How messages name options. The library knows each by one name, such as "batch-size", and leaves the spelling to the
// program: by default it is the field of an options struct, and `train` has it spelt as a flag or a YAML key.
namespace lockstep {

/// The option, or with a `value` that setting of it, as the user would write it.
std::string option(std::string_view name, std::string_view value = {});

/// While it lives, `option` answers with `spell`. Make it before the World, as any thread may call that.
class OptionSpelling {
 public:
  using Spell = std::function<std::string(std::string_view name, std::string_view value)>;

  explicit OptionSpelling(Spell spell);
  ~OptionSpelling();
  OptionSpelling(const OptionSpelling&) = delete;
  OptionSpelling& operator=(const OptionSpelling&) = delete;

 private:
  Spell outer_;
};

}  // namespace lockstep

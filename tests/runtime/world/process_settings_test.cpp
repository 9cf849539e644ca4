#include <csignal>
#include <cstdlib>

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/optimizer.h>

#include "support/support.h"

namespace lockstep::test {

TEST(Embedding, AWorldPutsBackWhatItChanged) {
  const auto handler = [] {
    struct sigaction now{};
    sigaction(SIGXFSZ, nullptr, &now);
    return now.sa_handler;
  };
  const auto outer = std::signal(SIGXFSZ, SIG_DFL);
  {
    const World inner({.device = DeviceChoice::cpu, .threads = 3, .keep_freed_memory = false});
    EXPECT_EQ(at::get_num_threads(), 3);
    EXPECT_EQ(handler(), SIG_IGN);
  }
  EXPECT_EQ(at::get_num_threads(), 1);
  EXPECT_EQ(handler(), SIG_DFL);
  std::ignore = std::signal(SIGXFSZ, outer);
}

TEST(Embedding, AWorldLimitsTheKernelCachesUnlessTheUserHas) {
  setenv("LRU_CACHE_CAPACITY", "63", /*replace=*/1);
  unsetenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY");
  {
    const World inner({.device = DeviceChoice::cpu, .threads = 1});
    EXPECT_STREQ(std::getenv("LRU_CACHE_CAPACITY"), "63");
    EXPECT_STREQ(std::getenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY"), "256");
  }
  EXPECT_EQ(std::getenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY"), nullptr);
}

TEST(Embedding, OperatorsAreOverriddenOnlyWhileAnOptimizerLives) {
  const auto overridden = [] {
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow("aten::mm", "")
        .hasKernelForDispatchKey(c10::DispatchKey::BackendSelect);
  };
  EXPECT_FALSE(overridden());
  {
    const Optimizer optimizer(world(), {{"x", leaf(noise({3}, 1))}});
    EXPECT_TRUE(overridden());
  }
  EXPECT_FALSE(overridden());
}

TEST(Embedding, MessagesNameFieldsUnlessTheProgramSpellsThem) {
  const auto make = [] { const Loader loader(world(), numbered(4), {.batch_size = 0}); };
  EXPECT_TRUE(refuses(make, "`batch_size` must"));
  EXPECT_EQ(option("missing", "drop"), "`missing = drop_row`");
  {
    const OptionSpelling spelling([](std::string_view name, std::string_view /*value*/) { return concat('/', name); });
    EXPECT_TRUE(refuses(make, "/batch-size must"));
  }
  EXPECT_TRUE(refuses(make, "`batch_size` must"));
}

}  // namespace lockstep::test

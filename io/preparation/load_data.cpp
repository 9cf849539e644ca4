#include <lockstep/io/data.h>
#include <lockstep/io/files.h>
#include <lockstep/io/preparation/plan.h>

namespace lockstep {
namespace {

detail::Plan plan_for_node(World& world, const DataOptions& options, detail::Plan (*make)(const DataOptions&)) {
  const SlowPhase phase("loading the data");
  detail::Serializer received(detail::share_on_node(world, [&] {
    detail::Plan plan = make(options);
    detail::Serializer serializer;
    serializer.carry(plan);
    return serializer.seal();
  }));
  detail::Plan plan;
  received.carry(plan);
  return plan;
}

}  // namespace

Data load_data(World& world, const DataOptions& options) {
  detail::Plan plan = plan_for_node(world, options, detail::plan_training);
  const Preprocessing learnt = Preprocessing::from_text(plan.preprocessing);
  return {.train = detail::make_samples(std::move(plan.train), learnt),
          .valid = detail::make_samples(std::move(plan.valid), learnt),
          .test = detail::make_samples(std::move(plan.test), learnt),
          .preprocessing = learnt,
          .largest_rows = std::move(plan.largest_rows)};
}

Unlabelled load_unlabelled(World& world, const DataOptions& options) {
  if (!options.preprocessing || options.test.files.empty()) {
    throw Error("load_unlabelled needs a test file, and a trained model's preprocessing");
  }
  detail::Plan plan = plan_for_node(world, options, detail::plan_prediction);
  const at::Tensor rows = plan.test.rows;
  return {.samples = detail::make_samples(std::move(plan.test), *options.preprocessing),
          .rows = rows,
          .users = std::move(plan.users)};
}

}  // namespace lockstep

#include <future>

#include <lockstep/io/data.h>
#include <lockstep/io/files.h>
#include <lockstep/io/preparation/plan.h>
#include <lockstep/io/preparation/survey_team.h>

namespace lockstep {
namespace {

detail::Plan plan_for_node(World& world, const DataOptions& options, decltype(&detail::plan_training) make) {
  const SlowPhase phase("loading the data");
  // It keeps an error until the other ranks are ready to hear of it.
  std::packaged_task<detail::NodeShare()> planning([&] {
    detail::Surveyor surveyor(
        detail::Cache(options.cache),
        world.size() > 1 ? std::bind_front(detail::survey_with_team, std::ref(world)) : detail::Surveyor::Share());
    detail::Plan plan = make(options, surveyor);
    detail::Serializer serializer;
    serializer.carry(plan);
    return serializer.seal();
  });
  if (world.is_local_main()) planning();
  detail::help_with_surveys(world);
  detail::Serializer received(detail::share_on_node(world, [&] { return planning.get_future().get(); }));
  detail::Plan plan;
  received.carry(plan);
  return plan;
}

int workers_of(const World& world, const DataOptions& options) {
  return static_cast<int>(options.images.workers.value_or(world.threads()));
}

}  // namespace

Data load_data(World& world, const DataOptions& options) {
  detail::Plan plan = plan_for_node(world, options, detail::plan_training);
  const Preprocessing learnt = Preprocessing::from_text(plan.preprocessing);
  const int workers = workers_of(world, options);
  return {.train = detail::make_samples(std::move(plan.train), learnt, workers),
          .valid = detail::make_samples(std::move(plan.valid), learnt, workers),
          .test = detail::make_samples(std::move(plan.test), learnt, workers),
          .preprocessing = learnt,
          .largest_rows = std::move(plan.largest_rows),
          .class_counts = std::move(plan.class_counts)};
}

Unlabelled load_unlabelled(World& world, const DataOptions& options) {
  if (!options.preprocessing || options.test.files.empty()) {
    throw Error("load_unlabelled needs a test file, and a trained model's preprocessing");
  }
  detail::Plan plan = plan_for_node(world, options, detail::plan_prediction);
  Unlabelled data{
      .samples = detail::make_samples(std::move(plan.test), *options.preprocessing, workers_of(world, options)),
      .users = std::move(plan.users)};
  data.rows = data.samples->file_rows();
  for (const detail::Names& column : plan.carried) data.carried[column.front()] = {column.begin() + 1, column.end()};
  return data;
}

}  // namespace lockstep

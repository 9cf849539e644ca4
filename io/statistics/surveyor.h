#pragma once

#include <list>

#include <lockstep/io/files/cache.h>
#include <lockstep/io/statistics/survey.h>

namespace lockstep::detail {

/// Surveys each column once. Of one that is still in its files, it keeps what it finds for later starts.
class Surveyor {
 public:
  /// Has other ranks help. It returns the stripes that are done, by their index. Those with one name are the same.
  using Share = std::function<std::map<size_t, Survey>(const SurveyRequest&, const std::string& name)>;

  explicit Surveyor(Cache cache, Share share = {}) : cache_(std::move(cache)), share_(std::move(share)) {}

  /// It lasts as long as the Surveyor.
  const Survey& survey(const SurveyRequest& request);
  /// From any survey of the column.
  std::span<const uint64_t> hashes(const Column& column);

 private:
  struct Done {
    SurveyRequest request;
    Survey survey;
  };

  Survey survey_files(const SurveyRequest& request) const;

  Cache cache_;
  Share share_;
  std::list<Done> done_;
};

/// Surveys every `step`-th stripe from `first`, with a progress bar if it is `shown`.
std::map<size_t, Survey> survey_stripes(const SurveyRequest& request, size_t first, size_t step, bool shown);

}  // namespace lockstep::detail

#include <algorithm>

#include <fcntl.h>

#include <lockstep/io/hdf5/hdf5_dataset.h>
#include <lockstep/io/statistics/surveyor.h>
#include <lockstep/runtime/console.h>
#include <lockstep/runtime/log.h>

namespace lockstep::detail {
namespace {

bool same_values(const at::Tensor& one, const at::Tensor& other) {
  return one.is_same(other) || (one.defined() == other.defined() && (!one.defined() || one.equal(other)));
}

bool same_column(const Column& one, const Column& other) {
  return one.values == other.values && same_values(one.spans, other.spans);
}

bool answers(const SurveyRequest& done, const SurveyRequest& asked) {
  if (!same_column(done.column, asked.column) || done.of != asked.of || done.type != asked.type) return false;
  return !asked.fitted.defined() ||
         (same_values(done.fitted, asked.fitted) && done.fitting.log1p == asked.fitting.log1p &&
          done.fitting.skips_gaps == asked.fitting.skips_gaps);
}

void add_tensor(const at::Tensor& tensor, Checksum& checksum) {
  checksum.add(concat('[', tensor.defined() ? tensor.numel() : -1, ']'));
  if (tensor.defined()) checksum.add(tensor.const_data_ptr(), tensor.nbytes());
}

// False if the values could change with no sign of it on the files that are named.
bool add_array(const Array& array, Cache::Key& key) {
  const Recipe& recipe = array.recipe();
  key.subject.add(concat(static_cast<int>(recipe.kind), array.type(), at::IntArrayRef(recipe.sizes), recipe.name, ' ',
                         recipe.offset, recipe.big_endian, recipe.parts.size()));
  add_tensor(recipe.tensor, key.state);
  if (!recipe.file.empty()) key.add_file(recipe.file);
  bool is_known = (recipe.kind != Recipe::Kind::hdf5 && recipe.kind != Recipe::Kind::hdf5_lists) ||
                  !Hdf5Dataset(recipe.file, recipe.name).is_elsewhere();
  for (const ArrayPointer& part : recipe.parts) is_known = add_array(*part, key) && is_known;
  return is_known;
}

// An entry is a checksum and then what it is of.
std::optional<Survey> read_entry(const fs::path& entry) {
  std::string bytes = File(entry, O_RDONLY).read_all();
  const std::string stored = bytes.substr(0, Checksum().hex().size());
  Checksum checksum;
  checksum.add(bytes.erase(0, stored.size()));
  if (checksum.hex() != stored) return std::nullopt;
  Survey survey;
  Serializer(NodeShare{.description = std::move(bytes)}).carry(survey);
  return survey;
}

void write_entry(Survey& survey, const File& file) {
  Serializer serializer;
  serializer.carry(survey);
  const std::string bytes = serializer.seal().description;
  Checksum checksum;
  checksum.add(bytes);
  file.append(checksum.hex());
  file.append(bytes);
}

// A stripe that is missing has failed on another rank, and will now say why.
Survey joined(const SurveyRequest& request, std::map<size_t, Survey> done) {
  const std::vector<Span> stripes = stripes_of(request);
  Survey all;
  all.hashes.reserve(static_cast<size_t>(request.column.rows()));
  for (size_t i = 0; i < stripes.size(); ++i) {
    const auto own = done.extract(i);
    all.append(own ? own.mapped() : survey_stripe(request, stripes[i]));
  }
  return all;
}

}  // namespace

std::map<size_t, Survey> survey_stripes(const SurveyRequest& request, size_t first, size_t step, bool shown) {
  const std::vector<Span> stripes = stripes_of(request);
  const ProgressBar bar(shown && stripes.size() > 1 ? concat("Checking ", counted(request.column.rows(), "row")) : "");
  std::map<size_t, Survey> done;
  for (size_t i = first; i < stripes.size(); i += step) {
    bar.show(static_cast<double>(i) / static_cast<double>(stripes.size()));
    done[i] = survey_stripe(request, stripes[i]);
  }
  return done;
}

const Survey& Surveyor::survey(const SurveyRequest& request) {
  for (const Done& each : done_) {
    if (answers(each.request, request)) return each.survey;
  }
  const bool is_slow = request.of == SurveyRequest::Of::images || bytes_on_disk(*request.column.values) > 0;
  return done_.emplace_back(Done{.request = request, .survey = is_slow ? survey_files(request) : joined(request, {})})
      .survey;
}

std::span<const uint64_t> Surveyor::hashes(const Column& column) {
  for (const Done& each : done_) {
    if (same_column(each.request.column, column)) return each.survey.hashes;
  }
  return survey({.column = column}).hashes;
}

Survey Surveyor::survey_files(const SurveyRequest& request) const {
  constexpr const char* layout = "survey 1";
  Cache::Key key;
  key.subject.add(
      concat(layout, static_cast<int>(request.of), request.type, request.fitting.log1p, request.fitting.skips_gaps));
  add_tensor(request.column.spans, key.subject);
  add_tensor(request.fitted, key.subject);
  const bool can_be_kept = add_array(*request.column.values, key);
  if (const std::optional<fs::path> entry = can_be_kept ? cache_.find(key) : std::nullopt) {
    if (std::optional<Survey> kept = read_entry(*entry)) return std::move(*kept);
    std::error_code ignored;
    fs::remove(*entry, ignored);
  }
  Survey found = joined(request, share_ ? share_(request, key.name()) : survey_stripes(request, 0, 1, true));
  try {
    if (can_be_kept) cache_.make(key, [&](const File& file) { write_entry(found, file); });
  } catch (const Error& error) {
    log(Level::warning, concat("the next start will check the data again: ", error.what()));
  }
  return found;
}

}  // namespace lockstep::detail

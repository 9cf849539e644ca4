#pragma once

#include <lockstep/io/features/missing_values.h>
#include <lockstep/io/features/samples.h>
#include <lockstep/io/statistics/surveyor.h>

namespace lockstep::detail {

/// Whether a file is read to learn the preprocessing from, to apply it, or to apply it where there are no targets.
enum class Purpose : uint8_t { learn, evaluate, predict };

/// One file's samples, as the model's input `x`.
class Inputs {
 public:
  Inputs() = default;
  virtual ~Inputs() = default;
  Inputs(const Inputs&) = delete;
  Inputs& operator=(const Inputs&) = delete;

  virtual int64_t rows() const = 0;
  virtual void find_missing(MissingValues& missing_values) = 0;
  virtual void learn(RowSpan training_rows, Preprocessing& learnt) const = 0;
  /// Lets the model take this file's longest row whole.
  virtual void make_room(Preprocessing& /*learnt*/) const {}
  /// Where the rows are that decide the model's size, if any do.
  virtual std::string largest_rows() const { return ""; }
  /// Refuses any of `rows` that does not fit what was learnt.
  virtual Feed feed(RowSpan rows, const Preprocessing& learnt) = 0;
  /// For inputs that one column cannot hold.
  virtual std::vector<Feed> more_feeds(RowSpan /*rows*/, const Preprocessing& /*learnt*/) { return {}; }
};

/// What all kinds of inputs are made from.
struct InputSource {
  const DataFile& file;
  Names fields;
  const DataOptions& options;
  Purpose purpose = Purpose::learn;
  Surveyor& surveyor;
  /// Of so many rows, those that will be trained on if none is left out.
  std::function<RowSpan(int64_t)> likely_training_rows;

  /// With a `fitting`, it has the moments of the `fitted` rows. Those are by default the likely ones, so that the pass
  /// which looks for gaps will do for the scaling too.
  const Survey& survey(const Column& column, std::optional<Fitting> fitting = {}, RowSpan fitted = {}) const;

  /// That of Preprocessing.
  int64_t revision() const {
    return options.preprocessing ? options.preprocessing->revision : Preprocessing::newest_revision;
  }
  Strings strings() const { return revision() > 0 ? Strings::as_written : Strings::as_cells; }
  /// Whether the first field's words are never numbers or gaps, whatever they spell.
  bool has_strings() const { return strings() == Strings::as_written && file.holds_strings(fields.front()); }
  Words words() const { return file.words(fields.front(), strings()); }
};

/// Numbers of one shape with any categories, images, or sequences, as the file, the model and `learnt` have it.
std::unique_ptr<Inputs> read_inputs(InputSource source, const Preprocessing& learnt);

std::unique_ptr<Inputs> image_inputs(InputSource source);

/// In memory, unless it is too large for that.
Column held(Column column, const DataOptions& options);

/// For a model that cannot tell padding from values: throws unless all `rows` of the field are equally long.
void refuse_padding(const DataFile& file, const std::string& field, const Column& column, RowSpan rows);

/// What numbers of one shape and sequences of vectors share.
void find_missing_numbers(const InputSource& source, const Column& column, MissingValues& missing_values);
void learn_scaling(const InputSource& source, const Column& column, RowSpan rows, Preprocessing& learnt);
Feed numeric_feed(const InputSource& source, Column column);

}  // namespace lockstep::detail

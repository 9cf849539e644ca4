#pragma once

#include <lockstep/io/features/inputs.h>

namespace lockstep::detail {

/// The form in which the names of classes, categories and series are compared.
std::string spelling_of(const std::string& word, bool caseless);

/// Asks, unless the options say, whether words that are nearly the same name one `thing` or two.
void refuse_near_spellings(const DataFile& file, const std::string& field, const Names& words,
                           const DataOptions& options, const char* thing);

/// Those of a file's inputs that are categories.
class Categories {
 public:
  /// None.
  explicit Categories(InputSource source) : source_(std::move(source)) {}
  /// Those that were learnt; or else those that are named so, and any columns of words among several inputs.
  Categories(InputSource source, const Preprocessing& learnt);

  bool empty() const { return columns_.empty(); }
  /// Whether those are of the same inputs.
  bool are(const std::vector<Category>& learnt) const;
  Names other_fields() const;
  int64_t rows() const { return columns_.front().words.rows(); }

  void find_missing(int64_t rows, MissingValues& missing_values) const;
  void learn(RowSpan training_rows, Preprocessing& learnt) const;
  Feed feed(RowSpan rows, const Preprocessing& learnt);

 private:
  struct WordColumn {
    int64_t input = 0;
    std::string field;
    Words words;
    bool has_strings = false;
    /// The user has said that it holds categories.
    bool is_named = false;

    int32_t code(int64_t row) const { return words.codes()[static_cast<size_t>(row)]; }
    /// Each word in the form in which it is compared; a gap is empty.
    Names spellings(bool caseless) const;
  };

  void add(int64_t input, bool is_named);
  void refuse_other_words(const WordColumn& column) const;

  InputSource source_;
  std::vector<WordColumn> columns_;
  ArrayPointer encoded_;
};

/// What marks and categories add to the width of `x`.
int64_t width_beside_numbers(const Preprocessing& learnt);

/// The source's fields are those of the `numbers`, which have no values if all inputs are categories.
std::unique_ptr<Inputs> fixed_inputs(InputSource source, Column numbers, Categories categories,
                                     const Preprocessing& learnt);

}  // namespace lockstep::detail

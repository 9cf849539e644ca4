#pragma once

#include <lockstep/io/features/inputs.h>

namespace lockstep::detail {

/// Inputs that have a length: text, token ids, or vectors.
class Sequences final : public Inputs {
 public:
  /// Text is read from the file; numbers are given.
  Sequences(InputSource source, std::string tokens, const Preprocessing& learnt, const Column& numbers = {});

  int64_t rows() const override { return column_.rows(); }
  void find_missing(MissingValues& missing_values) override;
  void learn(RowSpan training_rows, Preprocessing& learnt) const override;
  void make_room(Preprocessing& learnt) const override;
  std::string largest_rows() const override;
  Feed feed(RowSpan rows, const Preprocessing& learnt) override;

  /// Each row's length in the file, with any padding that it has there.
  int64_t whole_length(int64_t row) const { return whole_.span(row).length; }
  /// Before the length limit.
  const Column& uncut() const { return column_; }
  /// A k-mer stands for this many more letters than one.
  int64_t overlap() const;
  /// Whether `other` has a value for each token of each row.
  bool fits(const Column& other) const;
  /// Such a column, without what the inputs lose to their mask and to the length limit.
  Column cut_alike(const Column& other, const Preprocessing& learnt) const;
  /// For a language model, the token after each of `x`; taken from `labels` if the file has its own.
  Column next_tokens(const Preprocessing& learnt, const std::optional<Column>& labels) const;

 private:
  bool is_text() const { return !tokens_.empty() && tokens_ != "ids"; }
  /// A language model's rows hold one token more than its input, unless it shifts the labels itself.
  int64_t shift() const;
  Span kept(Span span, const Preprocessing& learnt) const;
  const Column& kept_rows(const Preprocessing& learnt) const;
  std::string place(int64_t row) const;

  int64_t longest_row() const;
  void read_text();
  void drop_masked_tokens(const std::string& field);
  void cut_into_windows(int64_t length);
  void check_ids();
  void require_known_ids(RowSpan rows, const Preprocessing& learnt) const;
  void encode_text(RowSpan rows, const Preprocessing& learnt);
  bool may_cut(const Preprocessing& learnt) const;
  void report_cuts(RowSpan rows, const Preprocessing& learnt) const;

  InputSource source_;
  std::string tokens_;
  Column whole_;
  Column column_;
  mutable std::optional<Column> kept_;
  Names words_;  // What the values of text stand for, until they are encoded.
  bool encoded_ = false;
  bool is_stream_ = false;
  int64_t highest_id_ = 0;
  int64_t row_of_highest_id_ = 0;
  std::optional<int64_t> file_padding_;
};

}  // namespace lockstep::detail

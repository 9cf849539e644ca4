#pragma once

#include <memory>
#include <optional>

#include <lockstep/io/data_source.h>
#include <lockstep/io/dataset.h>
#include <lockstep/io/preprocessing.h>
#include <lockstep/runtime/world.h>

// From users' files to data sets. Their batches have an input `x` and a target `y`. Sequences are padded to the
// batch's longest: `mask` is true where `x` has a token, and targets for each token are padded with -100.
namespace lockstep {

enum class Target : uint8_t {
  classes,
  values,
  /// Any number of classes for each sample, as zeros and ones.
  label_sets,
  /// A class for each token.
  tags,
  next_token,
  /// The rows are events: a user, an item and a time. In training `y` is the item after each of `x`. In evaluation it
  /// is the one item held out, and `seen` lists all the user's earlier ones.
  next_item,
  /// The input itself.
  inputs,
  /// For an encoder and a decoder: token ids, with a length of their own.
  target_tokens,
};

/// `fill` gives a number the mean of the training rows and a mark, and makes a gap a category of its own.
enum class Missing : uint8_t { refuse, drop_row, zero, fill };

/// `per_sample` standardises each sample along its last dimension, as suits recordings whose offset drifts.
enum class Normalize : uint8_t { standard, per_sample, none };

/// What labels or categories such as `cat` and `Cat` are.
enum class LabelCase : uint8_t { refuse, one_class, two_classes };

/// Which rows of the training file are set aside. Fractions are of the whole file.
struct HoldOut {
  enum class Method : uint8_t { random, every_nth, tail, group };

  Method method = Method::random;
  /// For `group`: the rows with this field's last values are held out, whole.
  std::string group_field;
  double valid_fraction = 0;
  double test_fraction = 0;
  uint64_t seed = 42;
  /// In place of `valid_fraction`: what the test leaves is cut into so many parts, and this one, from 1, validates.
  int64_t fold = 0;
  int64_t folds = 0;
};

/// For a table with a row for each time. A sample is then some rows, and its target the label of those that follow.
struct SeriesOptions {
  std::optional<int64_t> window;
  std::optional<int64_t> horizon;
  /// The column that tells several series apart.
  std::string series;
  /// By default one of dates, or with a name such as `time`. With none, the rows are in order.
  std::string time;
};

/// What a model asks of its input.
struct ModelNeeds {
  enum class Form : uint8_t {
    /// Numbers of one shape. Tokens come one-hot, padded to one length.
    numbers,
    /// Any length, of vectors or of token ids. Rows of whole numbers are taken for ids.
    sequences,
    token_ids,
    /// Any length, of vectors. Tokens come one-hot.
    vectors,
    /// Graphs of any size, joined as in PyTorch Geometric. `x` has each one's count of nodes; its fields, `batch` and
    /// `ptr` are `input/NAME`.
    graphs,
  };

  Form form = Form::numbers;
  /// Sequences are padded to at least the one length, and must not pass the other.
  int64_t shortest = 0;
  std::optional<int64_t> longest;
  std::optional<int64_t> longest_target;
  /// A language model that wants each token's own id as its label, and shifts the labels itself.
  bool shifts_labels = false;
  /// It came with a tokenizer, so text is not cut into tokens unasked.
  bool has_own_tokens = false;
  std::optional<int64_t> pad_token;
  /// It can tell padding from values. Otherwise rows of different lengths are refused, unless a pad token is named.
  bool knows_padding = true;
  /// The names of its classes, in the order of its scores.
  std::vector<std::string> class_names;
  /// Its own loss is no cross-entropy, and takes whole-number labels as the file has them.
  bool takes_labels_as_written = false;
  /// The label that its own cross-entropy ignores. If that is no class, a file may have it in place of -100.
  int64_t ignore_index = ignored_label;
  /// A file's padding is not trimmed, and its mask reaches the batch as `input/attention_mask`.
  bool keeps_padding = false;
  /// The field that becomes `x`, if the file has it.
  std::string main_input;
  /// Fields that reach the batch as `input/NAME`, unscaled.
  std::vector<std::string> more_inputs;
  /// It takes the ids of inputs with many categories. Otherwise all come one-hot.
  bool embeds_categories = false;
  /// The side of its images, unless another is asked for.
  int64_t image_size = 64;
  /// It may take samples of other sizes than it was trained on.
  bool has_free_sizes = false;
  /// Regression targets keep their shape. Otherwise each sample's are one row.
  bool keeps_target_shape = false;
  /// It has a result for each step of a sequence, or for each node.
  bool scores_each_element = false;
  /// The fields of a graph that its results need, and those that only its loss needs.
  std::vector<std::string> graph_inputs, graph_targets;
};

struct ImageOptions {
  /// As in ImageFit.
  std::optional<int64_t> size;
  std::optional<double> crop;
  std::optional<bool> bicubic;
  /// For each colour. Normalize::standard otherwise takes those of ImageNet.
  Scaling scaling;
  /// In training, as torchvision's RandomResizedCrop and RandomHorizontalFlip do.
  bool random_crop = false;
  bool random_flip = false;
  /// Threads of a rank that decode; by default as many as compute.
  std::optional<int64_t> workers;
};

struct DataOptions {
  /// With no training file, the built-in digits.
  DataSource train, valid, test;
  ReadOptions read;
  HoldOut hold_out;
  SeriesOptions series;
  /// By default `label`, `labels` or `y`. Values and label sets take several, separated by commas.
  std::string label;
  LabelCase label_case = LabelCase::refuse;
  /// By default `x`, or all other columns; then one that may be an id is refused. For `next_item`, the user, the item
  /// and the time.
  std::vector<std::string> inputs;
  /// All other columns are inputs, whether or not they look like ids.
  bool all_inputs = false;
  /// Fields that are no inputs.
  std::vector<std::string> ignored;
  /// Inputs that are categories, though they may hold numbers. Those of words are so in any case.
  std::vector<std::string> categorical;
  ImageOptions images;
  Target target = Target::classes;
  ModelNeeds needs;
  /// By default one more than the highest label, or token id, in the training file.
  std::optional<int64_t> classes;
  std::optional<int64_t> vocabulary;
  /// `characters`, `words`, `kmer:K` or `ids`. By default text is cut into characters.
  std::string tokens;
  /// Longer sequences are cut, and unbroken text is cut into windows of this length.
  std::optional<int64_t> max_length;
  /// What rows of token ids are padded with: by default what the file is padded with, or 0.
  std::optional<int64_t> pad_token;
  Missing missing = Missing::refuse;
  /// Takes log(1 + x) before scaling, as suits counts.
  bool log1p = false;
  Normalize normalize = Normalize::standard;
  /// Fits Preprocessing::target_scaling, which a built-in model heeds. `y` then comes in fp64, in the file's units.
  bool scale_targets = false;
  at::ScalarType type = at::kFloat;
  /// A field with more bytes than this stays in its file, where the format allows, and is read as needed.
  int64_t in_memory_bytes = int64_t{256} << 20;
  /// Where larger fields of Parquet are converted to, and what was found in large files is kept for the next start.
  /// By default $LOCKSTEP_CACHE, or else ~/.cache/lockstep.
  std::filesystem::path cache;
  /// Sets Data::class_counts.
  bool count_classes = false;
  /// A trained model's, to use in place of fitting anew.
  std::optional<Preprocessing> preprocessing;
  /// That of weights of which only some are taken. Its scaling and its tokens' ids are kept where the data allows.
  std::optional<Preprocessing> starting_from;
};

struct Data {
  /// The last two are null where there are no such rows.
  std::shared_ptr<const Dataset> train, valid, test;
  Preprocessing preprocessing;
  /// For a message about memory: which rows decide the longest length and the highest token id.
  std::string largest_rows;
  /// How many labels of the training rows each class has, if that was asked for.
  std::vector<int64_t> class_counts;
};

/// Each node's first rank reads the files, and its ranks share what is kept in memory. Collective.
Data load_data(World& world, const DataOptions& options = {});

struct Unlabelled {
  std::shared_ptr<const Dataset> samples;
  /// Each sample's row in the files, from 0.
  at::Tensor rows;
  /// For `next_item`, where each sample is a user.
  std::vector<std::string> users;
  /// For every row of the files, the fields in `ignored` that they have, and the names of images.
  std::map<std::string, std::vector<std::string>> carried;
};

/// The inputs of `options.test` alone, prepared as `options.preprocessing` says. Collective.
Unlabelled load_unlabelled(World& world, const DataOptions& options);

/// Whether it has images, or Parquet or Arrow files.
bool is_folder_of_data(const std::filesystem::path& folder);

/// Lines for people on the format and the fields of `options.train`.
std::vector<std::string> describe_fields(const DataOptions& options);

}  // namespace lockstep

#include <algorithm>

#include <nlohmann/json.hpp>

#include <lockstep/io/files/encoding.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

std::string top_folder(const fs::path& relative) { return relative.has_parent_path() ? *relative.begin() : ""; }

// Its splits would all be trained on, or be taken for classes.
void refuse_folder_of_splits(const fs::path& folder, const std::vector<fs::path>& files) {
  const auto split_of = [](const fs::path& file) {
    const std::string first = lowercase(file.begin()->string());
    const std::string stem = lowercase(file.filename().string());
    for (const std::string split : {"train", "training", "val", "valid", "validation", "test", "testing"}) {
      if (first == split || (!names_an_image(stem) && (stem.starts_with(split + '-') || stem.starts_with(split + '.'))))
        return split;
    }
    return std::string();
  };
  std::set<std::string> splits;
  for (const fs::path& file : files) splits.insert(split_of(file));
  splits.erase("");
  if (splits.size() < 2) return;
  throw InputError(quote_path(folder), " holds the splits ", join(splits),
                   ". Name the folder or the files of each, with ", option("train"), ", ", option("valid"), " and ",
                   option("test"), ".");
}

class ImageFolder final : public DataFile {
 public:
  ImageFolder(const fs::path& folder, const std::vector<fs::path>& images, std::string encoding)
      : DataFile(quote_path(folder)), files_(images.begin(), images.end()), encoding_(std::move(encoding)) {
    set_folder(folder);
  }

  std::string format() const override { return "a folder of images"; }
  Formats formats(const std::optional<std::string>& /*field*/) const override { return {Format::images}; }
  Names fields() const override { return {"file", "label"}; }
  std::optional<std::string> nameless_field() const override { return "file"; }
  int64_t rows(const std::string& /*field*/) const override { return std::ssize(files_); }
  FieldKind kind(const std::string& /*field*/) const override { return FieldKind::text; }
  bool holds_strings(const std::string& /*field*/) const override { return true; }

  Names text(const std::string& field) const override {
    if (field == "file") return files_;
    Names labels;
    for (const std::string& file : files_) {
      if (top_folder(file).empty()) {
        throw InputError(name(), ": ", quote(file), " is in no subfolder, and so has no class. Give each class a ",
                         "subfolder, or list the files and their labels in a table.");
      }
      labels.push_back(decode_text(top_folder(file), concat(name(), ", the subfolder of ", quote(file)), encoding_));
    }
    return labels;
  }

  std::string place(int64_t row, const std::string& /*field*/) const override {
    return concat(name(), ", file '", printable(files_.at(static_cast<size_t>(row))), "'");
  }

 private:
  Column column(const std::string& /*field*/, at::ScalarType /*parsed_type*/) const override {
    throw InputError(name(),
                     " has images and their classes, where numbers are needed. List the files and their values ",
                     "in a table.");
  }

  Names files_;
  std::string encoding_;
};

std::vector<fs::path> saved_by_datasets(const fs::path& folder) {
  try {
    std::vector<fs::path> files;
    const nlohmann::json state = nlohmann::json::parse(read_text_file(folder / "state.json"));
    for (const nlohmann::json& each : state.at("_data_files"))
      files.push_back(folder / fs::path(each.at("filename").get<std::string>()).filename());
    return files;
  } catch (const nlohmann::json::exception&) {
    throw InputError(quote_path(folder / "state.json"), " is damaged. Save the data set again.");
  }
}

}  // namespace

std::vector<fs::path> files_in(const fs::path& folder) try {
  constexpr int deepest = 16;
  std::vector<std::string> names;
  for (fs::recursive_directory_iterator each(folder, fs::directory_options::follow_directory_symlink);
       each != fs::recursive_directory_iterator(); ++each) {
    const std::string name = each->path().filename();
    if (name.starts_with('.') || name == "__MACOSX" || name == "@eaDir") {
      each.disable_recursion_pending();
    } else if (each.depth() > deepest) {
      throw InputError(quote_path(each->path()), " is over ", deepest,
                       " folders deep. Remove any link that leads back.");
    } else if (std::error_code broken_link; !each->is_directory(broken_link)) {
      names.push_back(each->path().native().substr((folder / "").native().size()));
    }
  }
  std::ranges::sort(names);
  return {names.begin(), names.end()};
} catch (const fs::filesystem_error& error) {
  throw InputError("cannot read all of ", quote_path(folder), ": ", error.code().message(), ". Check its subfolders.");
}

std::vector<fs::path> arrow_files_in(const fs::path& folder) {
  if (fs::exists(folder / "state.json") && fs::exists(folder / "dataset_info.json")) return saved_by_datasets(folder);
  if (fs::exists(folder / "dataset_dict.json")) {
    throw InputError(quote_path(folder), " holds a data set's splits. Name the subfolder of each, as in ",
                     option("train", printable((folder / "train").string())), ".");
  }
  std::vector<fs::path> files = files_in(folder);
  if (std::ranges::any_of(files, [](const fs::path& file) { return names_an_image(file.native()); })) return {};
  std::erase_if(files,
                [](const fs::path& file) { return file.extension() != ".parquet" && file.extension() != ".arrow"; });
  refuse_folder_of_splits(folder, files);
  for (fs::path& file : files) {
    if (file.parent_path().native().find('=') != std::string::npos) {
      throw InputError(quote_path(folder), " is partitioned, as by ", quote_path(file.parent_path()),
                       ", and its files ",
                       "lack that column. Save it without partition_cols, or name the files with a pattern.");
    }
    file = folder / file;
  }
  return files;
}

DataFilePointer open_image_folder(const fs::path& folder, const OpenOptions& options) {
  std::vector<fs::path> images = files_in(folder);
  std::erase_if(images, [](const fs::path& file) { return !names_an_image(file.native()); });
  if (images.empty()) {
    throw InputError(quote_path(folder), " is a folder with neither images nor Parquet files. Name the files in it, ",
                     "as with a pattern such as 'data/*.csv'.");
  }
  if (options.labelled) refuse_folder_of_splits(folder, images);
  return std::make_unique<ImageFolder>(folder, images, options.read.encoding);
}

}  // namespace lockstep::detail

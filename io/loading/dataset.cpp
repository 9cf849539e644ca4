#include <cstring>

#include <ATen/CPUGeneratorImpl.h>

#include <lockstep/io/dataset.h>
#include <lockstep/io/files.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/seeds.h>

namespace lockstep {

at::Generator Selection::generator(size_t i) const {
  return at::detail::createCPUGenerator(derive_seed(epoch_seed, Stream::sample, {position + static_cast<int64_t>(i)}));
}

void Dataset::make_empty(Batch& batch) const {
  for (auto& [name, values] : batch) {
    if (values.dim() > 0) values = values.narrow(0, 0, 0);
  }
}

TensorDataset::TensorDataset(TensorMap fields) : fields_(std::move(fields)) {
  if (fields_.empty()) throw InputError("a TensorDataset needs at least one field");
  for (auto& [name, values] : fields_) {
    if (!values.defined() || values.dim() == 0) throw InputError("field ", quote(name), " has no rows");
    const auto& [first_name, first] = *fields_.begin();
    if (values.size(0) != first.size(0)) {
      throw InputError("field ", quote(name), " has ", counted(values.size(0), "row"), ", but ", quote(first_name),
                       " has ", first.size(0));
    }
    values = values.detach().cpu().contiguous();
  }
}

Batch TensorDataset::batch(const Selection& selection) const {
  Batch batch;
  for (const auto& [name, values] : fields_) batch.emplace(name, take_rows(values, selection.rows));
  return batch;
}

std::string TensorDataset::fingerprint() const {
  detail::Checksum checksum;
  for (const auto& [name, values] : fields_) {
    checksum.add(concat(name, values.scalar_type(), values.sizes()));
    checksum.add(values.const_data_ptr(), values.nbytes());
  }
  return checksum.hex();
}

Batch SampleDataset::collate(const std::vector<Sample>& samples) const {
  Batch batch;
  for (const auto& [name, first] : samples.front()) {
    std::vector<at::Tensor> rows;
    for (const Sample& each : samples) {
      const auto field = each.find(name);
      if (field == each.end() || field->second.sizes() != first.sizes()) {
        throw Error("samples differ in the shape or presence of field ", quote(name),
                    ". Override collate() to pad them.");
      }
      rows.push_back(field->second);
    }
    batch.emplace(name, at::stack(rows));
  }
  return batch;
}

Batch SampleDataset::batch(const Selection& selection) const {
  std::vector<Sample> samples;
  for (size_t i = 0; i < selection.rows.size(); ++i) {
    at::Generator generator = selection.generator(i);
    samples.push_back(sample(selection.rows[i], generator));
  }
  return collate(samples);
}

at::Tensor take_rows(const at::Tensor& tensor, std::span<const int64_t> rows) {
  if (!tensor.is_cpu() || !tensor.is_contiguous()) throw Error("take_rows needs a contiguous CPU tensor");
  std::vector<int64_t> sizes = tensor.sizes().vec();
  const int64_t available = std::exchange(sizes.at(0), std::ssize(rows));
  at::Tensor taken = at::empty(sizes, tensor.options());
  if (taken.numel() == 0) return taken;
  const size_t row_bytes = taken.nbytes() / rows.size();
  const auto* from = static_cast<const std::byte*>(tensor.const_data_ptr());
  auto* to = static_cast<std::byte*>(taken.data_ptr());
  for (const int64_t row : rows) {
    if (row < 0 || row >= available) throw Error("row ", row, " is not among the ", counted(available, "row"));
    std::memcpy(to, from + (static_cast<size_t>(row) * row_bytes), row_bytes);
    to += row_bytes;
  }
  return taken;
}

}  // namespace lockstep

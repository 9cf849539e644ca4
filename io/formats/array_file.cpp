#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {

at::Tensor ArrayFile::numbers(const std::vector<std::string>& fields, at::ScalarType parsed_type) const {
  std::vector<at::Tensor> columns;
  for (const std::string& field : fields) {
    at::Tensor values = array(field);
    if (values.dim() == 0 || values.numel() == 0)
      throw InputError(name(), ": ", quote(field), " has no rows of values.");
    if (fields.size() == 1) return values;
    if (!columns.empty() && values.size(0) != columns.front().size(0)) {
      throw InputError(name(), ": ", quote(field), " has ", counted(values.size(0), "row"), ", but ",
                       quote(fields.front()), " has ", columns.front().size(0), ". Name fields of one length.");
    }
    columns.push_back(values.reshape({values.size(0), -1}).to(parsed_type));
  }
  return at::cat(columns, 1);
}

}  // namespace lockstep::detail

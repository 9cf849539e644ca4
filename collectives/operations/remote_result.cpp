#include <c10/util/Exception.h>

#include <lockstep/collectives/operations/remote_result.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

constexpr char succeeded = 's';
constexpr char bad_input = 'i';
constexpr char failed = 'f';

}  // namespace

std::string outcome_of(const std::function<std::string()>& work) {
  try {
    return work() + succeeded;
  } catch (const InputError& error) {
    return concat(error.what(), bad_input);
  } catch (const c10::Error& error) {
    return concat(error.what_without_backtrace(), failed);
  } catch (const std::exception& error) {
    return concat(error.what(), failed);
  }
}

bool is_success(const std::string& outcome) { return outcome.back() == succeeded; }

std::string result_of(std::string outcome) {
  const char verdict = outcome.back();
  outcome.pop_back();
  if (verdict == bad_input) throw InputError(outcome);
  if (verdict == failed) throw Error(outcome);
  return outcome;
}

}  // namespace lockstep::detail

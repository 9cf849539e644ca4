// Times load_data on one file, and prints the seconds and how far the peak of memory rose, in MB.

#include <chrono>
#include <fstream>
#include <iostream>

#include <lockstep/io/data.h>

namespace {

// Unlike getrusage, this does not start from the parent's peak.
double peak_megabytes() {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kilobytes;
  return kilobytes / 1024;
}

}  // namespace

int main(int argc, char** argv) {
  return lockstep::run([&] {
    if (argc != 2) throw lockstep::InputError("usage: load_bench FILE");
    lockstep::World world({.device = lockstep::DeviceChoice::cpu, .threads = 1});
    const double before = peak_megabytes();
    const auto started = std::chrono::steady_clock::now();
    const lockstep::Data data = lockstep::load_data(world, {.train = {.files = {argv[1]}}});
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    std::cout << elapsed.count() << ' ' << peak_megabytes() - before << ' ' << data.train->size() << '\n';
    return 0;
  });
}

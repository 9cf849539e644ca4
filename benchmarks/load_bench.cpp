// Times load_data on one file, and prints the seconds and how far the peak of memory rose, in MB. Given a count of
// workers, it takes the file for images, and also prints how many an epoch with augmentation loads in a second.

#include <chrono>
#include <fstream>
#include <iostream>

#include <lockstep/io/data.h>
#include <lockstep/io/loader.h>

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
    if (argc != 2 && argc != 3) throw lockstep::InputError("usage: load_bench FILE [WORKERS]");
    lockstep::set_console_level(lockstep::Level::warning);
    lockstep::DataOptions options{.train = {.files = {argv[1]}}};
    if (argc == 3)
      options.images = {.size = 224, .random_crop = true, .random_flip = true, .workers = std::stoi(argv[2])};
    lockstep::World world({.device = lockstep::DeviceChoice::cpu, .threads = 1});
    const double before = peak_megabytes();
    const auto started = std::chrono::steady_clock::now();
    const lockstep::Data data = lockstep::load_data(world, options);
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - started;
    std::cout << elapsed.count() << ' ' << peak_megabytes() - before << ' ' << data.train->size() << '\n';
    if (argc == 2) return 0;
    lockstep::Loader loader(world, data.train);
    const auto loading = std::chrono::steady_clock::now();
    while (loader.epochs_done() == 0) loader.next();
    const std::chrono::duration<double> epoch = std::chrono::steady_clock::now() - loading;
    std::cout << static_cast<double>(data.train->size()) / epoch.count() << '\n';
    return 0;
  });
}

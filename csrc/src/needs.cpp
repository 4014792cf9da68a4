#include "needs.hpp"

#include <sys/utsname.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <set>

#include "cpu.hpp"
#include "gpu.hpp"

namespace sdtvm {
namespace {

constexpr char kRemedy[] = "; export it again for this machine";

bool starts_with(std::string_view whole, std::string_view start) {
  return whole.substr(0, start.size()) == start;
}

std::string without(char mark, std::string name) {
  name.erase(std::remove(name.begin(), name.end(), mark), name.end());
  return name;
}

// Linux and LLVM punctuate the names of instruction sets differently, so these have no punctuation.
std::set<std::string> features_here() {
  std::set<std::string> features;
  std::ifstream table("/proc/cpuinfo");
  for (std::string line; features.empty() && std::getline(table, line);) {
    if (!starts_with(line, "flags") && !starts_with(line, "Features")) continue;
    std::istringstream flags(line.substr(line.find(':') + 1));
    for (std::string flag; flags >> flag;) features.insert(without('_', flag));
  }
  return features;
}

std::string linux_name(const std::string& feature) {
  return feature == "sse3" ? "pni" : feature == "bmi" ? "bmi1" : without('.', feature);
}

bool is_never_listed(const std::string& feature) {
  for (const char* family : {"avx10", "avxifma", "avxneconvert", "avxvnniint"}) {
    if (starts_with(feature, family)) return true;
  }
  return false;
}

Opened open_cpu(const Field& needs) {
  utsname system{};
  uname(&system);
  if (std::string arch = needs["arch"].string(); arch != system.machine) {
    throw DeviceError("its code is for ", arch, ", and this is ", system.machine, kRemedy);
  }
  std::set<std::string> here = features_here();
  std::string missing;
  for (const Field& field : needs["features"].items()) {
    std::string feature = field.string();
    if (!is_never_listed(feature) && !here.count(linux_name(feature))) missing += feature + ", ";
  }
  if (!missing.empty()) throw DeviceError("its code uses ", missing, "which this CPU lacks", kRemedy);
  return {std::make_unique<Cpu>(), false};
}

Opened open_gpu(const Field& needs, int ordinal) {
  std::string arch = needs["arch"].string();
  int number = 0;
  char suffix = '\0';  // 'a' for one GPU alone, and 'f' for its family
  if (std::sscanf(arch.c_str(), "sm_%4d%c", &number, &suffix) < 1)
    throw needs["arch"].malformed("names no GPU");
  int64_t shared_bytes = needs["shared_bytes"].integer();

  auto gpu = std::make_unique<Gpu>(ordinal);
  std::pair<int, int> built(number / 10, number % 10), here = gpu->capability();
  bool runs = suffix == 'a' ? here == built : here.first == built.first && here.second >= built.second;
  if (!runs && !(suffix == '\0' && here > built)) {
    throw DeviceError("its code is for ", arch, ", and GPU ", ordinal, " is sm_", here.first, here.second,
                      kRemedy);
  }
  if (int most = gpu->block_shared_bytes(); shared_bytes > most) {
    throw DeviceError("its blocks take ", shared_bytes, " bytes of shared memory, and GPU ", ordinal,
                      " allows ", most, kRemedy);
  }
  return {std::move(gpu), !runs};
}

}  // namespace

Opened open_device(const Field& needs, int ordinal) {
  if (starts_with(needs["arch"].string(), "sm_")) return open_gpu(needs, std::max(ordinal, 0));
  if (ordinal != SDTVM_DEFAULT_DEVICE) {
    throw ArgumentError("the export is for the CPU, so device ", ordinal,
                        " cannot apply; pass SDTVM_DEFAULT_DEVICE");
  }
  return open_cpu(needs);
}

}  // namespace sdtvm

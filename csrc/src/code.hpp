// An export's binaries, on a device.
#pragma once

#include <map>

#include "device.hpp"
#include "manifest.hpp"

namespace sdtvm {

struct LoadedBinary {
  std::unique_ptr<Function> function;
  std::vector<Parameter> parameters;
  int64_t block_threads;  // along x
  int64_t shared_bytes;   // the dynamic shared memory that the code declares
};

class Code {
 public:
  Code(Device& device, bool takes_ptx) : device_(device), takes_ptx_(takes_ptx) {}

  // Each is loaded once, however many launches name it, and lasts as long as the Code.
  const LoadedBinary& load(const Field& side, const std::string& name);

 private:
  Device& device_;
  bool takes_ptx_;
  std::map<std::string, LoadedBinary> loaded_;
};

}  // namespace sdtvm

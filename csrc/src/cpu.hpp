// The CPU as a device.
#pragma once

#include "device.hpp"

namespace sdtvm {

class Cpu : public Device {
 public:
  DLDevice place() const override { return {kDLCPU, 0}; }
  int64_t threads() const override;
  Memory allocate(int64_t bytes) override;
  void clear(const Memory& memory, int64_t bytes) override;
  void write(const Memory& memory, std::string_view bytes) override;
  std::unique_ptr<Function> load(const Binary& binary) override;
  Queue queue(Stream) override;
  void wait(Stream) const override {}
};

}  // namespace sdtvm

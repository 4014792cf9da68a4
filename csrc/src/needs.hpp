// What exported code needs of a machine. The rules are those of sdtvm/export/needs.py.
#pragma once

#include "device.hpp"
#include "manifest.hpp"

namespace sdtvm {

struct Opened {
  std::unique_ptr<Device> device;
  bool takes_ptx;  // in place of the machine code
};

// `ordinal` is as sdtvm_load takes it.
Opened open_device(const Field& needs, int ordinal);

}  // namespace sdtvm

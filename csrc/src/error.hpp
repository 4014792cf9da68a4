// The failures that api.cpp turns into a status and a message.
#pragma once

#include <sdtvm.h>

#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace sdtvm {

template <typename... Pieces>
std::string text(const Pieces&... pieces) {
  std::ostringstream stream;
  stream.imbue(std::locale::classic());
  (stream << ... << pieces);
  return stream.str();
}

struct Error : std::runtime_error {
  Error(sdtvm_status status, const std::string& message) : std::runtime_error(message), status(status) {}
  sdtvm_status status;
};

template <sdtvm_status Status>
struct ErrorOf : Error {
  template <typename... Pieces>
  explicit ErrorOf(const Pieces&... pieces) : Error(Status, text(pieces...)) {}
};

using ArgumentError = ErrorOf<SDTVM_ERROR_ARGUMENT>;
using FileError = ErrorOf<SDTVM_ERROR_FILE>;
using DeviceError = ErrorOf<SDTVM_ERROR_DEVICE>;
using MemoryError = ErrorOf<SDTVM_ERROR_MEMORY>;

// The sign of a damaged export. Loading adds the file's name and the remedy.
struct Damage : FileError {
  using FileError::FileError;
};

}  // namespace sdtvm

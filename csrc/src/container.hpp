// The file that holds an export. docs/export.md gives the layout.
#pragma once

#include <memory>
#include <string_view>

namespace sdtvm {

class Container {
 public:
  // Reads the whole file, and verifies its header and its checksum.
  explicit Container(const char* path);

  std::string_view manifest() const { return manifest_; }
  std::string_view arrays() const { return arrays_; }

 private:
  std::unique_ptr<char[]> content_;
  std::string_view manifest_, arrays_;
};

}  // namespace sdtvm

// Binding a binary's parameters. Names are resolved while loading, so that a call only copies numbers.
#pragma once

#include <initializer_list>
#include <map>
#include <utility>

#include "device.hpp"
#include "manifest.hpp"

namespace sdtvm {

// The numbers that change from call to call, in the order of a Signature.
class Arguments {
 public:
  Arguments(std::initializer_list<Argument> first) { append(first); }

  void append(std::initializer_list<Argument> more) {
    for (const Argument& argument : more) items_[size_++] = argument;
  }
  const Argument& operator[](size_t index) const { return items_[index]; }

 private:
  Argument items_[kMaxParameters];
  size_t size_ = 0;
};

// What each call passes: the binary's first parameters, and then some by name, of which it may lack any.
struct Signature {
  size_t leading;
  std::vector<std::string> named = {};
};

// What stays the same, by name. A binary takes the ones that it needs.
using Fixed = std::map<std::string, int64_t>;

class Launch {
 public:
  // `header` describes the binary whose image this is.
  Launch(Device& device, const Field& header, std::string_view image, const Signature& signature,
         const Fixed& fixed);

  // An empty grid launches nothing.
  void operator()(const Arguments& arguments, const Grid& grid, Stream stream) const;

  // The threads of a GPU block along x, and the dynamic shared memory that the code declares.
  int64_t block_width() const { return block_width_; }
  int64_t shared_bytes() const { return shared_bytes_; }

 private:
  struct Opening {
    size_t parameter, argument;
  };

  std::unique_ptr<Function> function_;
  std::vector<Argument> prepared_;
  std::vector<Opening> openings_;
  int64_t block_width_, shared_bytes_;
};

// An export's binaries, in the form that the device takes.
class Code {
 public:
  Code(Device& device, const Field& fields, bool takes_ptx)
      : device_(device),
        headers_(fields["code"]),
        images_(fields[takes_ptx ? "ptx" : "images"]),
        takes_ptx_(takes_ptx) {}

  bool has(const std::string& name) const { return headers_.has(name); }
  Launch bind(const std::string& name, const Signature& signature, const Fixed& fixed) const;

 private:
  Device& device_;
  Field headers_, images_;
  bool takes_ptx_;
};

}  // namespace sdtvm

// What a kernel needs from the machine it runs on.
#pragma once

#include <sdtvm.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sdtvm {

using Address = int64_t;  // as compiled code takes it
using Stream = void*;
using Memory = std::shared_ptr<void>;  // on some device, which it keeps open

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline Address address_of(const Memory& memory) { return address_of(memory.get()); }

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

// Two launches share a key only if they can never run at the same time. Launch while the Queue lives.
struct Queue {
  using Key = std::pair<uint64_t, std::optional<uint64_t>>;
  using Turn = std::unique_ptr<void, std::function<void(void*)>>;  // a shared_ptr would allocate in each call

  uint64_t number = 0;
  std::optional<uint64_t> capture = {};  // of a CUDA graph
  Turn turn = {};                        // its end tells the device that the launches have been made

  Key key() const { return {number, capture}; }
};

// CUDA's 4 KiB of parameters hold this many addresses. A call keeps its arguments on the stack.
constexpr size_t kMaxParameters = 512;

// A number, laid out as TVMFFIAny so that a CPU's function takes it as it is.
struct Argument {
  enum Type : int32_t { kInteger = 1, kReal = 3 };

  Argument() = default;
  Argument(int64_t integer) : type(kInteger), padding(0), integer(integer) {}
  Argument(double real) : type(kReal), padding(0), real(real) {}

  Type type;
  uint32_t padding;
  union {
    int64_t integer;
    double real;
    float single;  // on its way to a GPU
  };
};

struct Parameter {
  std::string name;
  char code;  // as in Python's `struct`
};

struct Binary {
  std::string_view image;
  std::string symbol;
  std::vector<Parameter> parameters;
  int64_t block_x, block_y;
  bool starts_early;  // whether the code itself waits for the stream's earlier kernels
};

// A CPU's function reads its extents from its arguments instead. How many threads share it depends on
// `traffic`, which is roughly the bytes that it moves.
struct Grid {
  int64_t blocks, tiles, shared_bytes;
  double traffic;
};

class Function {
 public:
  virtual ~Function() = default;
  // There is one argument for each parameter. They may be overwritten.
  virtual void launch(Argument* arguments, const Grid& grid, Stream stream) const = 0;
};

// A CPU or a GPU. Copies are finished when they return; launches are only queued.
class Device {
 public:
  virtual ~Device() = default;

  virtual DLDevice place() const = 0;
  // The CPU threads among which a launch is divided.
  virtual int64_t threads() const { return 1; }

  // Memory with unknown contents, aligned for any vector.
  virtual Memory allocate(int64_t bytes) = 0;
  // Memory that kernels write and the host reads in place, at the same address.
  virtual Memory allocate_for_host(int64_t bytes) { return allocate(bytes); }
  virtual void clear(const Memory& memory, int64_t bytes) = 0;
  virtual void write(const Memory& memory, std::string_view bytes) = 0;

  virtual std::unique_ptr<Function> load(const Binary& binary) = 0;
  virtual Queue queue(Stream stream) = 0;
  virtual void wait(Stream stream) const = 0;
};

}  // namespace sdtvm

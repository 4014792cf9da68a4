// Running a Program on a device. No operator is known here. As in sdtvm/runtime/executor.py.
#pragma once

#include "launch.hpp"
#include "needs.hpp"

namespace sdtvm {

// An entry point: launches, in order on the caller's stream.
struct Entry {
  Signature signature;
  std::vector<Launch> launches;
  std::vector<size_t> aligned;  // the places of the arguments that decide `is_aligned`
  int64_t alignment = 1;
  std::optional<size_t> returns;  // the number of a Count
  bool uses_queue = false;
};

// Holds a program's buffers and binaries. Threads and streams may share it once its entries are loaded.
class Executor {
 public:
  // `side` is one of the manifest's `sides`, and `ordinal` is as sdtvm_load takes it.
  Executor(const Field& side, int ordinal);

  Device& device() const { return *opened_.device; }

  // With the binaries that it launches. It lasts no longer than the executor.
  Entry load_entry(const Field& side, const std::string& name, const Gives& gives);

  // Queues the launches. An entry point that returns a count waits for it; any other gives 0.
  int64_t run(const Entry& entry, const Binding& call, Stream stream);

 private:
  Address place(const Field& side, const std::string& name, const Field& buffer);
  Address place_mutable(const Field& buffer, const Field& values);
  void launch_on_copies(const Entry& entry, const Binding& given, QueueMemory& own, Stream stream);

  Opened opened_;
  Code code_;
  Uploads uploads_;
  std::vector<Memory> mutables_;
  Queues queues_;
  Scope scope_;  // what all entry points share
  std::map<int64_t, Entry> transposes_;  // by the bytes of an element
};

}  // namespace sdtvm

// What lies behind the public handles. Here a kind of kernel decides which entry points are loaded.
#pragma once

#include <sdtvm.h>

#include <deque>
#include <mutex>

#include "executor.hpp"

namespace sdtvm {

// A kernel's own matrix, or its transpose.
class Side {
 public:
  Side(const Field& side, sdtvm_kind kind, bool has_transpose, int ordinal);

  Binding bind(const Entry& entry, std::initializer_list<Given> given, Operands operands = {}) const {
    return entry.signature.bind(info, given, operands);
  }
  int64_t call(const Entry& entry, std::initializer_list<Given> given, Stream stream,
               Operands operands = {}) {
    return executor.run(entry, bind(entry, given, operands), stream);
  }

  const uint64_t serial;  // unlike an address, it is never used again
  Executor executor;
  sdtvm_info info{};
  // Those of another kind stay empty.
  Entry update, run, run_with_bias, update_a, update_b, count, columns, values;
  bool takes_weight = false;  // for attention

 private:
  void load_entries(const Field& side);

  // `info` points to these.
  std::string name_, plan_;
  std::vector<const char*> operand_names_;
};

// What a kernel shares with its transpose.
struct Export {
  Export(const char* path, int ordinal);

  std::deque<Side> sides;
  std::mutex updating;  // or two updates could reach the sides in different orders
};

}  // namespace sdtvm

struct sdtvm_kernel {
  sdtvm::Side& side() const { return shared->sides[index]; }

  std::shared_ptr<sdtvm::Export> shared;
  size_t index;
};

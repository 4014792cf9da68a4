// One launch of a Program. Its names are resolved while loading, so that a call only computes numbers.
#pragma once

#include "code.hpp"
#include "expression.hpp"
#include "memory.hpp"
#include "signature.hpp"

namespace sdtvm {

// A call's variables: its sizes, `is_aligned`, and the addresses of the launch's queue memory.
constexpr size_t kIsAlignedSlot = kMaxSizes, kFirstBufferSlot = kIsAlignedSlot + 1;
constexpr size_t kSlots = kFirstBufferSlot + kMaxParameters;

// What the names in an entry point's launches mean.
struct Scope {
  std::map<std::string, Expression> values;
  std::map<std::string, size_t> queue_buffers;  // the number of each Scratch and Count
  size_t argument_count = 0;
};

class Launch {
 public:
  Launch(const Field& field, const Field& program, const LoadedBinary& binary, const Scope& scope);

  bool uses_queue() const { return !queue_buffers_.empty(); }
  bool uses_count(size_t number) const;

  // `variables` has kSlots, of which this fills the buffers'. Only a launch that uses the queue reads `own`.
  void operator()(const Argument* arguments, int64_t* variables, QueueMemory* own, Stream stream) const;

 private:
  struct QueueBuffer {
    size_t number;
    std::optional<Amount> bytes;  // none for a Count
  };

  struct Computed {
    size_t parameter;
    Expression value;
  };

  void bind_by_name(const Field& field, const Field& program, const Scope& scope,
                    const Expression::Names& numbers);

  const LoadedBinary* binary_;
  Expression when_, traffic_;
  Amount blocks_, tiles_, shared_bytes_;
  std::vector<size_t> passes_;      // the places, in the call, of the binary's first arguments
  std::vector<Argument> constant_;  // one for each of the others
  std::vector<Computed> computed_;  // those among them that a call decides
  std::vector<QueueBuffer> queue_buffers_;
};

}  // namespace sdtvm

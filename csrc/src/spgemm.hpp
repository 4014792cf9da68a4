// Calling a sparse product: the whole of it, or its values alone.
#pragma once

#include <mutex>
#include <optional>

#include "kernel.hpp"
#include "launch.hpp"
#include "memory.hpp"
#include "needs.hpp"

namespace sdtvm {

// The public view, and the memory behind it.
struct Product : sdtvm_csr {
  Memory indptr_memory, indices_memory, data_memory;
  int64_t indptr_length;
  uint64_t maker;  // the kernel's serial number, which unlike its address is never used again
};

class Spgemm : public sdtvm_kernel {
 public:
  Spgemm(const Field& manifest, int ordinal);

  std::unique_ptr<Product> multiply(Stream stream);
  void write_values(const Product& C, Stream stream);
  void update_values(const DLTensor* a, Stream stream) override;
  void update_values(const DLTensor* a, const DLTensor* b, Stream stream);

 private:
  // The values of A or B with their repeats merged, and the launch that makes them from the caller's.
  struct Values {
    Memory memory;
    int64_t count;
    Launch merge;
  };

  // One pass over the rows: for the count, the columns or the values.
  struct Phase {
    Launch launch;
    std::vector<int64_t> cuts;  // the first block of each launch, then the number of blocks
    int64_t room_bytes;         // the fast memory of one thread
    int64_t workspace_bytes;
  };

  Values place_operand(const std::string& name, const Field& matrix, const Field& values, const Code& code,
                       Fixed& fixed);
  Phase bind_phase(const std::string& name, const Field& bins, const Code& code, Fixed fixed);
  void bind_replay(const Field& map, const Code& code, Fixed fixed);
  void bind_scan(const Code& code);

  int64_t count(const Product& C, const Queue& queue, Stream stream);
  void run(const Phase& phase, const Product& C, const Queue& queue, Stream stream);
  void merge(const Values& values, Address given, Stream stream) const;

  Opened opened_;
  Device& device_;
  std::string plan_;
  uint64_t serial_;
  bool b_follows_a_;
  Uploads uploads_;
  Scratch scratch_;
  double traffic_;  // of one phase
  std::optional<Values> a_, b_;
  std::optional<Phase> counts_, columns_, values_;
  int64_t workspace_bytes_ = 0, rooms_bytes_ = 0;  // the most of any phase

  std::optional<Launch> replay_;  // for the rows that a product map serves
  int64_t map_tiles_ = 0, map_workspace_bytes_ = 0;

  std::vector<Launch> scan_;  // from the rows' counts to their pointers, and to the total
  int64_t scan_tiles_ = 0;
  Memory total_;
  std::mutex counting_;
};

}  // namespace sdtvm

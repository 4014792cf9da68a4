// A packed matrix on a device with the code that multiplies by it. Operands are bare addresses here.
#pragma once

#include <optional>

#include "launch.hpp"
#include "memory.hpp"
#include "needs.hpp"

namespace sdtvm {

class Executable {
 public:
  // `side` is one of the manifest's `sides`. Each call passes the first `leading` parameters.
  Executable(const Field& side, sdtvm_kind kind, size_t leading, int ordinal);

  // All but the operator's name, its operands and whether there is a transpose.
  const sdtvm_info& info() const { return info_; }

  // `arguments` are the leading ones. `addresses` is the bitwise OR of those that hold vectors.
  void run(Arguments& arguments, int64_t width, Address addresses, Stream stream);
  void update_values(Address values, Stream stream) const;

 private:
  // The operands that one binary serves.
  struct Variant {
    bool has_tuned_width, has_vectors;
  };

  Fixed place(const Field& packing, const Field& values);
  void place_part(const Field& part, Address value_map, Fixed& fixed);
  void bind(const Code& code, const Signature& signature, const Fixed& fixed);
  Variant serving(int64_t width, bool is_aligned) const;
  std::string name_of(Variant variant) const;
  void append_carries(Arguments& arguments, int64_t width, int64_t tiles, const Queue& queue);

  Opened opened_;
  Device& device_;
  std::string plan_;
  sdtvm_info info_{};
  int64_t vector_, tile_vectors_;  // the columns that a thread reads at once, and the vectors across a block
  int64_t blocks_ = 0, positions_ = 0;
  std::vector<int64_t> carry_rows_;  // for each part that has some
  std::vector<std::string> open_names_{"k"};
  Uploads uploads_;
  Memory values_;
  Scratch scratch_;
  std::optional<Launch> products_[2][2], gather_;
};

}  // namespace sdtvm

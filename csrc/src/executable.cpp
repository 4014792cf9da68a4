#include "executable.hpp"

#include <numeric>

#include "tensor.hpp"

namespace sdtvm {
namespace {

constexpr int64_t kMaxWidth = 1 << 30;  // columns are counted in 32 bits, up to the end of the last tile
constexpr double kEntryTraffic = 40;    // as in sdtvm/runtime/executable.py

// The first block of each thread, then the number of blocks. A block goes where its middle falls.
std::vector<int32_t> equal_work_cuts(const std::vector<double>& work, int64_t threads) {
  double share = std::accumulate(work.begin(), work.end(), 0.0) / threads, done = 0;
  std::vector<int32_t> cuts{0};
  size_t block = 0;
  for (int64_t thread = 1; thread < threads; ++thread) {
    while (block < work.size() && done + work[block] / 2 < thread * share) done += work[block++];
    cuts.push_back(block);
  }
  cuts.push_back(work.size());
  return cuts;
}

int64_t scratch_bytes(int64_t rows, int64_t row_bytes) {
  int64_t bytes;
  return __builtin_mul_overflow(rows, row_bytes, &bytes) ? INT64_MAX : bytes;
}

}  // namespace

Executable::Executable(const Field& side, sdtvm_kind kind, size_t leading, int ordinal)
    : opened_(open_device(side["needs"], ordinal)),
      device_(*opened_.device),
      plan_(side["plan"].json()),
      uploads_(device_),
      scratch_(device_) {
  Field packing = side["packing"], tiling = side["plan"]["schedule"];
  info_.kind = kind;
  info_.rows = packing["shape"][0].integer();
  info_.cols = packing["shape"][1].integer();
  info_.nnz = packing["nnz"].integer();
  info_.k = side["k"].integer(1);
  info_.dtype = dtype_named(side["dtype"]);
  info_.device = device_.place();
  info_.plan = plan_.c_str();
  vector_ = tiling["vector"].integer(1, 16);
  tile_vectors_ = tiling["column_lanes"].integer(1, 32) * tiling["repeats"].integer(1, 16);

  Fixed fixed = place(packing, side["values"]);
  bind(Code(device_, side, opened_.takes_ptx), {leading, open_names_}, fixed);
}

Fixed Executable::place(const Field& packing, const Field& values) {
  Address value_map = uploads_.add_optional(packing["value_map"]);
  positions_ = value_map ? packing["value_map"].indices().length : info_.nnz;
  std::string_view packed = values.array().bytes;
  if (static_cast<int64_t>(packed.size()) != positions_ * bytes_of(info_.dtype)) {
    throw values.malformed("does not hold ", positions_, " values");
  }
  values_ = device_.allocate(packed.size());
  device_.write(values_, packed);

  Fixed fixed{{"threads", device_.threads()}, {"value_map", value_map}, {"mapped", value_map != 0}};
  for (const char* name : {"row_order", "row_lengths"}) {
    if (packing.has(name)) fixed[name] = uploads_.add(packing[name].indices());
  }
  for (const Field& part : packing["parts"].items()) place_part(part, value_map, fixed);
  return fixed;
}

// The kernel knows each of a part's arguments as <part>_<name>.
void Executable::place_part(const Field& part, Address value_map, Fixed& fixed) {
  std::string prefix = part["name"].string() + "_";
  std::vector<double> work = part["work"].numbers();
  int64_t first_value = part["value_offset"].integer(0, positions_);
  int64_t carry_rows = part["carry_rows"].integer();
  if ((blocks_ += work.size()) > kMaxIndex) throw part.malformed("has more blocks than a grid holds");

  for (const auto& [name, size] : part["sizes"].members())
    fixed[prefix + name] = size.integer(INT64_MIN, INT64_MAX);
  for (const auto& [name, array] : part["arrays"].members())
    fixed[prefix + name] = uploads_.add(array.array());
  fixed[prefix + "blocks"] = work.size();
  fixed[prefix + "carry_rows"] = carry_rows;
  fixed[prefix + "values"] = address_of(values_) + first_value * bytes_of(info_.dtype);
  if (info_.kind == SDTVM_SDDMM) fixed[prefix + "places"] = value_map ? value_map + 4 * first_value : 0;
  if (!device_.is_gpu()) fixed[prefix + "cuts"] = uploads_.add(equal_work_cuts(work, device_.threads()));

  for (const char* name : {"carry", "arrivals"}) {
    if (carry_rows) {
      open_names_.push_back(prefix + name);
    } else {
      fixed[prefix + name] = 0;
    }
  }
  if (carry_rows) carry_rows_.push_back(carry_rows);
}

// An export holds only the variants that its operator can need. Those of the tuned width are always there.
void Executable::bind(const Code& code, const Signature& signature, const Fixed& fixed) {
  for (Variant variant : {serving(info_.k, true), serving(info_.k, false), Variant{false, false},
                          Variant{false, vector_ > 1}}) {
    std::optional<Launch>& product = products_[variant.has_tuned_width][variant.has_vectors];
    if (!product && (variant.has_tuned_width || code.has(name_of(variant)))) {
      product = code.bind(name_of(variant), signature, fixed);
    }
  }
  gather_ = code.bind("gather", {2, {"count"}}, fixed);
}

// A GPU's vectors must be aligned; a CPU's need only fit.
Executable::Variant Executable::serving(int64_t width, bool is_aligned) const {
  bool fits = device_.is_gpu() ? is_aligned && width % vector_ == 0 : width >= vector_;
  return {width == info_.k, fits && vector_ > 1};
}

std::string Executable::name_of(Variant variant) const {
  return text("width_", variant.has_tuned_width ? text(info_.k) : "any", "_vector_",
              variant.has_vectors ? vector_ : 1);
}

void Executable::run(Arguments& arguments, int64_t width, Address addresses, Stream stream) {
  if (width > kMaxWidth) {
    throw ArgumentError(width, " columns are too many for one call; pass them in slices of ", kMaxWidth);
  }
  Variant variant = serving(width, (addresses & (vector_ * bytes_of(info_.dtype) - 1)) == 0);
  // A block of SDDMM takes every column, and writes its entries even if there are none.
  int64_t tiles = info_.kind == SDTVM_SDDMM
                      ? info_.nnz > 0
                      : ceil_div(width, tile_vectors_ * (variant.has_vectors ? vector_ : 1));
  if (tiles == 0 || blocks_ == 0) return;
  const std::optional<Launch>& product = products_[variant.has_tuned_width][variant.has_vectors];
  if (!product) throw FileError("the export holds no code for the width ", width, "; export it again");

  arguments.append({width});
  // Asking the driver about a stream takes time, and only scratch memory needs the answer.
  Queue queue = carry_rows_.empty() ? Queue{} : device_.queue(stream);
  append_carries(arguments, width, tiles, queue);
  double traffic = (info_.nnz + info_.rows) * (kEntryTraffic + width * bytes_of(info_.dtype));
  (*product)(arguments, {blocks_, tiles, product->shared_bytes(), traffic}, stream);
}

// The memory in which the pieces of a cut row meet, and the counts of the pieces that have arrived.
void Executable::append_carries(Arguments& arguments, int64_t width, int64_t tiles, const Queue& queue) {
  int64_t tile_width = tile_vectors_ * vector_, total_bytes = std::max<int64_t>(bytes_of(info_.dtype), 4);
  int64_t carried = ceil_div(width, tile_width) * tile_width;  // tensor cores save whole tiles
  size_t use = 0;
  for (int64_t rows : carry_rows_) {
    for (int64_t row_bytes : {carried * total_bytes, tiles * 4}) {
      arguments.append({scratch_.address(queue, use++, scratch_bytes(rows, row_bytes))});
    }
  }
}

void Executable::update_values(Address values, Stream stream) const {
  (*gather_)({values, address_of(values_), positions_}, Grid::elementwise(positions_, gather_->block_width()),
             stream);
}

}  // namespace sdtvm

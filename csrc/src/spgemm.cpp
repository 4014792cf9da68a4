#include "spgemm.hpp"

#include <atomic>

#include "tensor.hpp"

namespace sdtvm {
namespace {

// As in sdtvm/programs/spgemm_packing.py.
constexpr int64_t kTileRows = 8192, kSpareValues = 1024;

constexpr double kProductTraffic = 64;  // as in sdtvm/runtime/spgemm_executable.py
constexpr int64_t kMaxWords = int64_t{1} << 40;
constexpr DLDataType kIndex{kDLInt, 32, 1};

enum ScratchUse : size_t { kWorkspace, kRooms, kMapWorkspace, kTileSums };

std::atomic<uint64_t> kernels_loaded{0};

// C's arrays lead the parameters of every phase.
Arguments arrays_of(const Product& C) {
  return {address_of(C.indptr_memory), address_of(C.indices_memory), address_of(C.data_memory)};
}

DLTensor vector_view(const Memory& memory, int64_t* length, DLDataType dtype, DLDevice device) {
  static int64_t unit_stride = 1;
  return {memory.get(), device, 1, dtype, length, &unit_stride, 0};
}

}  // namespace

Spgemm::Spgemm(const Field& manifest, int ordinal)
    : opened_(open_device(manifest["needs"], ordinal)),
      device_(*opened_.device),
      plan_(manifest["plan"].json()),
      serial_(++kernels_loaded),
      b_follows_a_(manifest["b_follows_a"].boolean()),
      uploads_(device_),
      scratch_(device_) {
  Field packing = manifest["packing"];
  info.kind = SDTVM_SPGEMM;
  info.name = "spgemm";
  info.rows = packing["shape"][0].integer();
  info.cols = packing["shape"][1].integer();
  info.nnz = manifest["entries"]["a"].integer();
  info.b_nnz = manifest["entries"]["b"].integer();
  info.dtype = dtype_named(manifest["dtype"]);
  info.device = device_.place();
  info.plan = plan_.c_str();

  Code code(device_, manifest, opened_.takes_ptx);
  Fixed fixed{{"threads", device_.threads()}};
  for (const auto& [name, array] : packing["arrays"].members()) fixed[name] = uploads_.add(array.array());
  a_ = place_operand("a", packing["A"], manifest["values"]["a"], code, fixed);
  b_ = place_operand("b", packing["B"], manifest["values"]["b"], code, fixed);
  // Each entry of A is taken to meet a row of B of the mean length.
  double b_length = b_->count / std::max(packing["B"]["pattern"]["shape"][0].integer() * 1.0, 1.0);
  traffic_ = kProductTraffic * (info.rows + a_->count * (1 + b_length));
  counts_ = bind_phase("count", packing["finding"], code, fixed);
  columns_ = bind_phase("columns", packing["finding"], code, fixed);
  values_ = bind_phase("values", packing["placing"], code, fixed);
  if (!packing["product_map"].is_null()) bind_replay(packing["product_map"], code, fixed);
  bind_scan(code);
}

Spgemm::Values Spgemm::place_operand(const std::string& name, const Field& matrix, const Field& values,
                                     const Code& code, Fixed& fixed) {
  Array indices = matrix["pattern"]["indices"].indices();
  std::string_view merged = values.array().bytes;
  if (static_cast<int64_t>(merged.size()) != indices.length * bytes_of(info.dtype)) {
    throw values.malformed("does not hold ", indices.length, " values");
  }
  int64_t padded_bytes = merged.size() + kSpareValues * bytes_of(info.dtype);
  Memory memory = device_.allocate(padded_bytes);
  device_.clear(memory, padded_bytes);
  device_.write(memory, merged);
  fixed[name + "_indptr"] = uploads_.add(matrix["pattern"]["indptr"].indices());
  fixed[name + "_indices"] = uploads_.add(indices);
  fixed[name + "_values"] = address_of(memory);

  Address order = uploads_.add_optional(matrix["order"]), runs = uploads_.add_optional(matrix["runs"]);
  Fixed merging{{"merged", address_of(memory)},
                {"count", indices.length},
                {"order", order},
                {"is_ordered", order != 0},
                {"runs", runs},
                {"has_runs", runs != 0}};
  return {memory, indices.length, code.bind("merge_values", {1}, merging)};
}

Spgemm::Phase Spgemm::bind_phase(const std::string& name, const Field& bins, const Code& code, Fixed fixed) {
  Array blocks = bins["blocks"].array();
  int64_t room_words = bins["room_words"].integer();
  fixed["rows"] = uploads_.add(bins["rows"].indices());
  fixed["blocks"] = uploads_.add(blocks);
  fixed["room_words"] = room_words;
  Phase phase{code.bind(name, {3, {"first_block", "block_count", "workspace", "rooms"}}, fixed),
              {},
              4 * room_words,
              4 * bins["workspace_words"].integer(0, kMaxWords)};
  for (const Field& cut : bins["cuts"].items()) {
    phase.cuts.push_back(cut.integer(phase.cuts.empty() ? 0 : phase.cuts.back(), blocks.length));
  }
  if (phase.cuts.empty() || phase.cuts.front() != 0 || phase.cuts.back() != blocks.length) {
    throw bins["cuts"].malformed("does not span the blocks");
  }
  workspace_bytes_ = std::max(workspace_bytes_, phase.workspace_bytes);
  // A GPU's rooms are its shared memory.
  if (!device_.is_gpu()) rooms_bytes_ = std::max(rooms_bytes_, phase.room_bytes * device_.threads());
  return phase;
}

void Spgemm::bind_replay(const Field& map, const Code& code, Fixed fixed) {
  auto arrays = map["arrays"].members();
  if (arrays.empty()) return;
  for (const auto& [name, array] : arrays) fixed[name] = uploads_.add(array.array());
  fixed["tiles"] = map_tiles_ = map["arrays"]["map_pieces"].array().length;
  map_workspace_bytes_ = 4 * map["workspace_words"].integer(0, kMaxWords);
  replay_ = code.bind("replay", {3, {"map_workspace"}}, fixed);
}

void Spgemm::bind_scan(const Code& code) {
  scan_tiles_ = std::max<int64_t>(ceil_div(info.rows, kTileRows), 1);
  total_ = device_.allocate_for_host(sizeof(int64_t));
  Fixed fixed{{"total", address_of(total_)}, {"rows", info.rows}, {"tiles", scan_tiles_}};
  if (device_.is_gpu() && scan_tiles_ > 1) scan_.push_back(code.bind("sum_tiles", {1, {"tile_sums"}}, fixed));
  scan_.push_back(code.bind("scan", {1, {"tile_sums"}}, fixed));
}

std::unique_ptr<Product> Spgemm::multiply(Stream stream) {
  Queue queue = device_.queue(stream);
  if (queue.capture) {
    throw ArgumentError(
        "a CUDA graph cannot hold a call that waits for the product's size; "
        "call sdtvm_spgemm before the capture, and sdtvm_spgemm_values in it");
  }
  auto C = std::make_unique<Product>();
  C->maker = serial_;
  C->rows = info.rows;
  C->cols = info.cols;
  C->indptr_length = info.rows + 1;
  C->indptr_memory = device_.allocate(C->indptr_length * bytes_of(kIndex));
  C->nnz = count(*C, queue, stream);
  if (C->nnz > kMaxIndex) {
    throw MemoryError("the product has ", C->nnz, " entries, and 32-bit indices end at ", kMaxIndex,
                      "; multiply a slice of A's rows at a time");
  }
  C->indices_memory = device_.allocate(C->nnz * bytes_of(kIndex));
  C->data_memory = device_.allocate(C->nnz * bytes_of(info.dtype));
  C->indptr = vector_view(C->indptr_memory, &C->indptr_length, kIndex, info.device);
  C->indices = vector_view(C->indices_memory, &C->nnz, kIndex, info.device);
  C->data = vector_view(C->data_memory, &C->nnz, info.dtype, info.device);
  run(*columns_, *C, queue, stream);
  write_values(*C, stream);
  return C;
}

// Writes C's row pointers, waits for them, and returns the number of entries. It may pass 2**31.
int64_t Spgemm::count(const Product& C, const Queue& queue, Stream stream) {
  std::lock_guard lock(counting_);
  Address tile_sums = scratch_.address(queue, kTileSums, device_.is_gpu() ? 8 * scan_tiles_ : 0);
  run(*counts_, C, queue, stream);
  for (const Launch& step : scan_) step({address_of(C.indptr_memory), tile_sums}, {scan_tiles_}, stream);
  device_.wait(stream);
  return *static_cast<const int64_t*>(total_.get());
}

void Spgemm::write_values(const Product& C, Stream stream) {
  if (C.maker != serial_) {
    throw ArgumentError(
        "the product comes from another kernel; pass one that sdtvm_spgemm made with this one");
  }
  // Asking the driver about a stream takes time, and only scratch memory needs the answer.
  bool has_scratch = values_->workspace_bytes || rooms_bytes_ || map_workspace_bytes_;
  Queue queue = has_scratch ? device_.queue(stream) : Queue{};
  run(*values_, C, queue, stream);
  if (replay_) {
    Arguments arguments = arrays_of(C);
    arguments.append({scratch_.address(queue, kMapWorkspace, map_workspace_bytes_)});
    (*replay_)(arguments, {map_tiles_}, stream);
  }
}

void Spgemm::run(const Phase& phase, const Product& C, const Queue& queue, Stream stream) {
  Address workspace = scratch_.address(queue, kWorkspace, phase.workspace_bytes ? workspace_bytes_ : 0);
  Address rooms = scratch_.address(queue, kRooms, rooms_bytes_);
  for (size_t slice = 1; slice < phase.cuts.size(); ++slice) {
    int64_t first = phase.cuts[slice - 1], blocks = phase.cuts[slice] - first;
    Arguments arguments = arrays_of(C);
    arguments.append({first, blocks, workspace, rooms});
    phase.launch(arguments, {blocks, 1, phase.room_bytes * phase.launch.block_width(), traffic_}, stream);
  }
}

void Spgemm::update_values(const DLTensor* a, Stream stream) { update_values(a, nullptr, stream); }

void Spgemm::update_values(const DLTensor* a, const DLTensor* b, Stream stream) {
  if (!a && !b) throw ArgumentError("spgemm expects values for a, for b or for both, got NULL");
  if (!b && b_follows_a_) b = a;
  // Both are checked first, so that a refusal changes nothing.
  Address new_a = a ? entry_vector("a", a, info.nnz, info).address : 0;
  Address new_b = b ? entry_vector("b", b, info.b_nnz, info).address : 0;
  if (a) merge(*a_, new_a, stream);
  if (b) merge(*b_, new_b, stream);
}

void Spgemm::merge(const Values& values, Address given, Stream stream) const {
  values.merge({given}, Grid::elementwise(values.count, values.merge.block_width()), stream);
}

}  // namespace sdtvm

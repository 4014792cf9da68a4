#include "executor.hpp"

#include <numeric>

namespace sdtvm {
namespace {

constexpr int64_t kMaxAlignment = 1024;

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

size_t count_named(const Field& name, const Scope& scope, const std::vector<Launch>& launches) {
  auto buffer = scope.queue_buffers.find(name.string());
  for (const Launch& launch : launches) {
    if (buffer != scope.queue_buffers.end() && launch.uses_count(buffer->second)) return buffer->second;
  }
  throw name.malformed("is not a count that a launch takes");
}

void launch_all(const Entry& entry, const Binding& call, QueueMemory* own, Stream stream) {
  int64_t variables[kSlots];
  std::copy_n(call.sizes, kMaxSizes, variables);
  Address addresses = 0;
  for (size_t place : entry.aligned) addresses |= call.arguments[place].integer;
  variables[kIsAlignedSlot] = addresses % entry.alignment == 0;
  for (const Launch& launch : entry.launches) launch(call.arguments, variables, own, stream);
}

}  // namespace

Executor::Executor(const Field& side, int ordinal)
    : opened_(open_device(side["needs"], ordinal)),
      code_(device(), opened_.takes_ptx),
      uploads_(device()),
      queues_(device()) {
  for (const auto& [name, buffer] : side["program"]["buffers"].members()) {
    if (std::string kind = buffer["kind"].string(); kind == "scratch" || kind == "count") {
      scope_.queue_buffers.emplace(name, scope_.queue_buffers.size());
    } else {
      scope_.values[name] = Expression(place(side, name, buffer));
    }
  }
  scope_.values["threads"] = Expression(device().threads());
  scope_.values["is_aligned"] = Expression::variable(kIsAlignedSlot);
  for (int64_t bytes : {1, 2, 4, 8, 16}) {
    if (std::string name = text("transpose_", bytes); side["program"]["entries"].has(name)) {
      transposes_[bytes] = load_entry(side, name, {{"source", Role::kOwn}, {"target", Role::kOwn}});
    }
  }
}

// Of a buffer that all queues share.
Address Executor::place(const Field& side, const std::string& name, const Field& buffer) {
  std::string kind = buffer["kind"].string();
  if (kind == "constant") return uploads_.add(buffer["array"].array());
  if (kind == "cuts") return uploads_.add(equal_work_cuts(buffer["work"].numbers(), device().threads()));
  if (kind == "mutable") return place_mutable(buffer, side["values"][name]);
  throw buffer["kind"].malformed("is not a kind of buffer");
}

Address Executor::place_mutable(const Field& buffer, const Field& values) {
  std::string_view content = values.array().bytes;
  int64_t bytes = buffer["nbytes"].integer(0, INT64_MAX), spare_bytes = buffer["spare_bytes"].integer();
  if (static_cast<int64_t>(content.size()) != bytes)
    throw values.malformed("does not hold ", bytes, " bytes");
  Memory memory = mutables_.emplace_back(device().allocate(bytes + spare_bytes));
  if (spare_bytes) device().clear(memory, bytes + spare_bytes);
  device().write(memory, content);
  return address_of(memory);
}

Entry Executor::load_entry(const Field& side, const std::string& name, const Gives& gives) {
  Field program = side["program"], stored = program["entries"][name];
  Entry entry;
  entry.signature = Signature(stored["signature"], gives);
  Scope scope = scope_;
  scope.argument_count = entry.signature.argument_count();
  const std::vector<std::string>& sizes = entry.signature.sizes();
  for (size_t slot = 0; slot < sizes.size(); ++slot) scope.values[sizes[slot]] = Expression::variable(slot);

  for (const Field& launch : stored["launches"].items()) {
    entry.launches.emplace_back(launch, program, code_.load(side, launch["binary"].string()), scope);
    entry.uses_queue |= entry.launches.back().uses_queue();
  }
  for (const Field& place : stored["aligned"].items()) {
    entry.aligned.push_back(place.integer(0, static_cast<int64_t>(scope.argument_count) - 1));
  }
  entry.alignment = stored["alignment"].integer(1, kMaxAlignment);
  if (stored.has("returns")) entry.returns = count_named(stored["returns"], scope, entry.launches);
  return entry;
}

// As in sdtvm/runtime/column_major.py. The copies are scratch memory, numbered after the program's own.
void Executor::launch_on_copies(const Entry& entry, const Binding& given, QueueMemory& own, Stream stream) {
  Binding call = given;
  for (const auto& [place, tensor, is_output] : given.column_major) {
    if (!transposes_.count(tensor.element_bytes)) {
      throw ArgumentError(tensor.role, " is column-major, which takes an SpMM or SDDMM that sdtvm exported in "
                          "format 2; export the kernel again, or pass a contiguous copy in row-major order");
    }
    int64_t bytes = tensor.shape[0] * tensor.shape[1] * tensor.element_bytes;
    call.arguments[place] = own.scratch(scope_.queue_buffers.size() + place, bytes);
  }
  auto transpose = [&](const ColumnMajor& array, bool is_back) {
    const Tensor& tensor = array.tensor;
    Argument theirs = tensor.address, copy = call.arguments[array.place];
    int64_t rows = tensor.shape[0], cols = tensor.shape[1];
    Binding move = is_back ? Binding{{copy, theirs}, {rows, cols, cols, tensor.pitch}, {}}
                           : Binding{{theirs, copy}, {cols, rows, tensor.pitch, cols}, {}};
    launch_all(transposes_.at(tensor.element_bytes), move, &own, stream);
  };
  for (const ColumnMajor& array : given.column_major) {
    if (!array.is_output || given.reads_output) transpose(array, false);
  }
  launch_all(entry, call, &own, stream);
  for (const ColumnMajor& array : given.column_major) {
    if (array.is_output) transpose(array, true);
  }
}

int64_t Executor::run(const Entry& entry, const Binding& call, Stream stream) {
  // Asking the driver about a stream takes time, and only queue memory needs the answer.
  if (!entry.uses_queue && call.column_major.empty()) {
    launch_all(entry, call, nullptr, stream);
    return 0;
  }
  Queue queue = device().queue(stream);
  QueueMemory& own = queues_.memory(queue);
  std::unique_lock counting(own.counting, std::defer_lock);
  if (entry.returns) counting.lock();
  std::unique_lock launching(own.launching);
  call.column_major.empty() ? launch_all(entry, call, &own, stream) : launch_on_copies(entry, call, own, stream);
  if (!entry.returns) return 0;

  const int64_t* count = own.count(*entry.returns);
  launching.unlock();  // calls that only queue their work must not wait with this one
  device().wait(stream);
  return *count;
}

}  // namespace sdtvm

#include "kernel.hpp"

#include <atomic>

namespace sdtvm {
namespace {

std::atomic<uint64_t> sides_loaded{0};

sdtvm_kind kind_named(const std::string& name, const char* path) {
  if (name == "row_wise") return SDTVM_ROW_WISE;
  if (name == "spgemm") return SDTVM_SPGEMM;
  if (name == "sddmm") return SDTVM_SDDMM;
  if (name == "attention") return SDTVM_ATTENTION;
  throw FileError(path, " holds a kernel of the kind '", name, "'; upgrade sdtvm");
}

// How many values an update takes, or rows of a bias. Either is the entry point's last parameter.
int64_t entry_count(const Field& entry) {
  Field parameters = entry["signature"]["parameters"];
  return parameters[std::max<size_t>(parameters.items().size(), 1) - 1]["shapes"][0][0].integer();
}

bool are_transposes(const sdtvm_info& first, const sdtvm_info& second) {
  return first.rows == second.cols && first.cols == second.rows && first.nnz == second.nnz &&
         first.dtype.code == second.dtype.code && first.dtype.bits == second.dtype.bits &&
         first.device.device_type == second.device.device_type;
}

}  // namespace

Side::Side(const Field& side, sdtvm_kind kind, bool has_transpose, int ordinal)
    : serial(++sides_loaded),
      executor(side, ordinal),
      name_(side["program"]["name"].string()),
      plan_(side["plan"].json()) {
  Field program = side["program"];
  info.kind = kind;
  info.name = name_.c_str();
  info.rows = program["shape"][0].integer();
  info.cols = program["shape"][1].integer();
  info.nnz = entry_count(program["entries"][kind == SDTVM_ATTENTION ? "run_with_bias" : "update"]);
  info.b_nnz = kind == SDTVM_SPGEMM ? entry_count(program["entries"]["update_b"]) : 0;
  info.k = program["tuned_width"].integer();
  info.dtype = dtype_named(program["dtype"]);
  info.result_dtype = result_dtype(info.dtype);
  info.device = executor.device().place();
  info.plan = plan_.c_str();
  info.has_transpose = has_transpose;

  load_entries(side);
  operand_names_ = run.signature.operand_names();
  info.operand_names = operand_names_.data();
  info.operand_count = operand_names_.size();
}

// Those that a public function calls, each with its parameters in the order in which that gives them.
void Side::load_entries(const Field& side) {
  auto load = [&](const char* name, const Gives& gives) { return executor.load_entry(side, name, gives); };
  auto input = [](const char* name) { return Gives::value_type(name, Role::kInput); };
  if (info.kind == SDTVM_SPGEMM) {
    Gives C{{"indptr", Role::kOwn}, {"indices", Role::kOwn}, {"data", Role::kOwn}};
    count = load("count", {C[0]});
    if (!count.returns) throw side["program"]["entries"]["count"].malformed("returns nothing");
    columns = load("columns", C);
    values = load("values", C);
    update = load("update", {input("a")});
    update_a = load("update_a", {input("a")});
    update_b = load("update_b", {input("b")});
  } else if (info.kind == SDTVM_ATTENTION) {
    Gives gives{input("Q"), input("K"), input("V"), {"out", Role::kOutput}, {"scale", Role::kScalar}};
    takes_weight = side["program"]["entries"]["run"]["signature"]["parameters"].items().size() > gives.size();
    if (takes_weight) gives.push_back(input("weight"));
    run = load("run", gives);
    gives.push_back(input("bias"));
    run_with_bias = load("run_with_bias", gives);
  } else {
    Gives gives = info.kind == SDTVM_SDDMM ? Gives{input("U"), input("V")} : Gives{input("X")};
    gives.insert(gives.end(), {{"out", Role::kOutput}, {"alpha", Role::kScalar}, {"beta", Role::kScalar}});
    if (info.dtype.code == kDLComplex) {
      gives.insert(gives.end(), {{"alpha_imag", Role::kScalar}, {"beta_imag", Role::kScalar}});
      if (info.kind == SDTVM_ROW_WISE) gives.push_back({"imag_sign", Role::kScalar});
    }
    run = load("run", gives);
    update = load("update", {input("values")});
  }
}

Export::Export(const char* path, int ordinal) {
  Container container(path);
  Field manifest(container);
  sdtvm_kind kind = kind_named(manifest["kind"].string(), path);
  std::vector<Field> stored = manifest["sides"].items();
  bool has_transpose = kind == SDTVM_ROW_WISE && stored.size() == 2;
  if (stored.size() != 1 && !has_transpose)
    throw manifest["sides"].malformed("has ", stored.size(), " items");
  for (const Field& side : stored) sides.emplace_back(side, kind, has_transpose, ordinal);
  if (has_transpose && !are_transposes(sides[0].info, sides[1].info)) {
    throw stored[1].malformed("is not the transpose of the first");
  }
}

}  // namespace sdtvm

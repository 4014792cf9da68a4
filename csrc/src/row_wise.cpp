#include "row_wise.hpp"

#include <cstring>

namespace sdtvm {
namespace {

// The steps, in elements, from row to row and from column to column. A vector lies along the columns, as in
// NumPy, unless its name begins with "row_" or the result is a vector too.
std::pair<int64_t, int64_t> broadcast_strides(const Tensor& operand, const Shape& result) {
  const Shape& shape = operand.shape;
  bool runs_down = result.rank == 1 || std::strncmp(operand.role, "row_", 4) == 0;
  int64_t height = result[0], width = result.rank == 2 ? result[1] : 1, rows = 1, columns = 1;
  if (shape.rank == 1) (runs_down ? rows : columns) = shape[0];
  if (shape.rank == 2) rows = shape[0], columns = shape[1];
  if (shape.rank <= result.rank && (rows == 1 || rows == height) && (columns == 1 || columns == width)) {
    return {rows > 1 ? columns : 0, columns > 1};
  }
  std::string remedy =
      runs_down ? text("one number for each row, of shape (", height, ",)")
                : text("shape (", width, ",) for one number a column, or (", height, ", 1) for one a row");
  throw ArgumentError(operand.role, " of shape ", shape, " does not broadcast to the result's ", result,
                      "; pass ", remedy);
}

bool are_transposes(const sdtvm_info& first, const sdtvm_info& second) {
  return first.rows == second.cols && first.cols == second.rows && first.nnz == second.nnz &&
         first.dtype.code == second.dtype.code && first.dtype.bits == second.dtype.bits &&
         first.device.device_type == second.device.device_type;
}

std::string listing(const std::vector<std::string>& names) {
  std::string all;
  for (const std::string& name : names) all += (all.empty() ? "" : ", ") + name;
  return "(" + all + ")";
}

}  // namespace

RowWise::Shared::Shared(const Field& manifest, int ordinal) : name(manifest["operator"].string()) {
  for (const Field& rank : manifest["ranks"].items())
    (rank.integer(1, 2) == 1 ? takes_vector : takes_matrix) = true;
  if (!takes_vector && !takes_matrix) throw manifest["ranks"].malformed("is empty");
  for (const Field& operand : manifest["operands"].items()) operands.push_back(operand.string());
  for (const std::string& operand : operands) operand_names.push_back(operand.c_str());

  std::vector<Field> stored = manifest["sides"].items();
  if (stored.empty() || stored.size() > 2) throw manifest["sides"].malformed("has neither one item nor two");
  // X, out, alpha and beta lead. Then each operand has its address and its two strides.
  for (const Field& side : stored) sides.emplace_back(side, SDTVM_ROW_WISE, 4 + 3 * operands.size(), ordinal);
  if (sides.size() == 2 && !are_transposes(sides[0].info(), sides[1].info())) {
    throw stored[1].malformed("is not the transpose of the first");
  }
}

RowWise::RowWise(const Field& manifest, int ordinal)
    : RowWise(std::make_shared<Shared>(manifest, ordinal), 0) {}

RowWise::RowWise(std::shared_ptr<Shared> shared, size_t side) : shared_(std::move(shared)), side_(side) {
  info = shared_->sides[side].info();
  info.name = shared_->name.c_str();
  info.operand_names = shared_->operand_names.data();
  info.operand_count = shared_->operand_names.size();
  info.has_transpose = shared_->sides.size() == 2;
}

std::unique_ptr<RowWise> RowWise::transpose() const {
  return std::unique_ptr<RowWise>(new RowWise(shared_, 1 - side_));
}

void RowWise::multiply(const DLTensor* X, const DLTensor* out, double alpha, double beta,
                       const sdtvm_operand* operands, size_t operand_count, Stream stream) {
  Tensor x("X", X, info), y("out", out, info);
  require_shapes(x, y);
  require_apart(y, x);
  Arguments arguments{x.address, y.address, alpha, beta};
  append_operands(arguments, operands, operand_count, y);
  shared_->sides[side_].run(arguments, x.shape.rank == 2 ? x.shape[1] : 1, x.address | y.address, stream);
}

void RowWise::update_values(const DLTensor* values, Stream stream) {
  Address address = entry_vector("values", values, info.nnz, info).address;
  std::lock_guard lock(shared_->updating);
  for (const Executable& side : shared_->sides) side.update_values(address, stream);
}

void RowWise::require_shapes(const Tensor& x, const Tensor& y) const {
  bool takes_vector = shared_->takes_vector, takes_matrix = shared_->takes_matrix;
  bool has_rank = (x.shape.rank == 1 && takes_vector) || (x.shape.rank == 2 && takes_matrix);
  if (!has_rank || x.shape[0] != info.cols) {
    std::string vector = text("(", info.cols, ",)"), matrix = text("(", info.cols, ", k)");
    std::string expected = takes_vector && takes_matrix ? vector + " or " + matrix
                           : takes_vector               ? vector
                                                        : matrix;
    throw ArgumentError(info.name, " expects X of shape ", expected, ", got ", x.shape, "; ",
                        has_rank ? "X needs one row for each column of A" : "reshape X");
  }
  int64_t extents[] = {info.rows, x.shape[x.shape.rank - 1]};
  if (Shape expected{extents, x.shape.rank}; !(y.shape == expected)) {
    throw ArgumentError(info.name, " expects out of shape ", expected, ", got ", y.shape, "; allocate it so");
  }
}

void RowWise::append_operands(Arguments& arguments, const sdtvm_operand* given, size_t count,
                              const Tensor& y) const {
  if (count > 0 && !given) throw ArgumentError("operand_count is ", count, ", and operands is NULL");
  auto refusal = [&] {
    std::vector<std::string> names;
    for (size_t i = 0; i < count; ++i) names.push_back(given[i].name ? given[i].name : "NULL");
    return ArgumentError(info.name, " expects the operands ", listing(shared_->operands), ", got ",
                         listing(names));
  };
  if (count != info.operand_count) throw refusal();
  for (const char* name : shared_->operand_names) {
    auto is_it = [&](const sdtvm_operand& operand) {
      return operand.name && std::strcmp(operand.name, name) == 0;
    };
    const sdtvm_operand* found = std::find_if(given, given + count, is_it);
    if (found == given + count) throw refusal();
    Tensor operand(name, found->tensor, info);
    auto [down, across] = broadcast_strides(operand, y.shape);
    require_apart(y, operand);
    arguments.append({operand.address, down, across});
  }
}

}  // namespace sdtvm

// The integer expressions of sdtvm/runtime/expression.py. Loading resolves their names and folds constants.
#pragma once

#include <functional>
#include <optional>

#include "manifest.hpp"

namespace sdtvm {

// The numbers that are not known until a call, by slot.
using Variables = const int64_t*;

class Expression {
 public:
  // Gives the meaning of a name, if it has one.
  using Names = std::function<std::optional<Expression>(const std::string&)>;

  explicit Expression(int64_t constant = 0) : value_(constant) {}
  Expression(const Field& field, const Names& names);
  static Expression variable(size_t slot);

  bool is_constant() const { return kind_ == kConstant; }

  // Sums and products saturate.
  int64_t operator()(Variables variables = nullptr) const {
    return kind_ == kConstant ? value_ : kind_ == kVariable ? variables[value_] : apply(variables);
  }

 private:
  enum Kind { kConstant, kVariable, kSum, kProduct, kCeilDiv, kRemainder, kEqual, kAtLeast };

  static Kind operator_named(const Field& name);
  int64_t apply(Variables variables) const;

  Kind kind_ = kConstant;
  int64_t value_ = 0;  // the constant, or the variable's slot
  std::vector<Expression> operands_;
};

// An expression that counts blocks or bytes, and so lies between 0 and `most`.
class Amount {
 public:
  Amount() = default;
  Amount(const Field& field, const Expression::Names& names, int64_t most);

  int64_t operator()(Variables variables) const;

 private:
  Expression expression_;
  int64_t most_ = 0;
};

}  // namespace sdtvm

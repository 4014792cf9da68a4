#include "expression.hpp"

#include <map>

namespace sdtvm {
namespace {

// For what only a call's sizes bring to light.
FileError damaged_for_call(const char* sign) {
  return FileError("the export is damaged: for this call its program ", sign, "; export it again");
}

int64_t saturating_sum(int64_t left, int64_t right) {
  int64_t sum;
  if (!__builtin_add_overflow(left, right, &sum)) return sum;
  return left < 0 ? INT64_MIN : INT64_MAX;
}

int64_t saturating_product(int64_t left, int64_t right) {
  int64_t product;
  if (!__builtin_mul_overflow(left, right, &product)) return product;
  return (left < 0) != (right < 0) ? INT64_MIN : INT64_MAX;
}

}  // namespace

Expression::Expression(const Field& field, const Names& names) {
  if (field.is_string()) {
    std::optional<Expression> meaning = names(field.string());
    if (!meaning) throw field.malformed("names ", field.string(), ", which has no value there");
    *this = std::move(*meaning);
    return;
  }
  if (!field.is_list()) {
    value_ = field.integer(INT64_MIN, INT64_MAX);
    return;
  }
  std::vector<Field> items = field.items();
  if (items.size() != 3) throw field.malformed("is not an operator and two operands");
  kind_ = operator_named(items[0]);
  const Expression left(items[1], names), right(items[2], names);
  if ((kind_ == kCeilDiv || kind_ == kRemainder) && right.is_constant() && right() <= 0) {
    throw field.malformed("divides by ", right());
  }
  operands_ = {left, right};
  if (left.is_constant() && right.is_constant()) *this = Expression(apply(nullptr));
}

Expression Expression::variable(size_t slot) {
  Expression expression(slot);
  expression.kind_ = kVariable;
  return expression;
}

Expression::Kind Expression::operator_named(const Field& name) {
  const std::map<std::string, Kind> operators{{"+", kSum},       {"*", kProduct}, {"ceil_div", kCeilDiv},
                                              {"%", kRemainder}, {"==", kEqual},  {">=", kAtLeast}};
  auto found = operators.find(name.string());
  if (found == operators.end()) throw name.malformed("is not an operator");
  return found->second;
}

int64_t Expression::apply(Variables variables) const {
  int64_t left = operands_[0](variables);
  if (kind_ == kProduct && left == 0) return 0;  // as "and", it rules out most launches early
  int64_t right = operands_[1](variables);
  switch (kind_) {
    case kSum:
      return saturating_sum(left, right);
    case kProduct:
      return saturating_product(left, right);
    case kEqual:
      return left == right;
    case kAtLeast:
      return left >= right;
    default:
      if (right <= 0) throw damaged_for_call("divides by a number that is not positive");
      int64_t remainder = left % right;
      if (kind_ == kCeilDiv) return left / right + (remainder > 0);
      return remainder < 0 ? remainder + right : remainder;
  }
}

Amount::Amount(const Field& field, const Expression::Names& names, int64_t most)
    : expression_(field, names), most_(most) {
  if (expression_.is_constant() && (expression_() < 0 || expression_() > most)) {
    throw field.malformed("is not from 0 to ", most);
  }
}

int64_t Amount::operator()(Variables variables) const {
  int64_t amount = expression_(variables);
  if (amount < 0 || amount > most_) throw damaged_for_call("gives a grid or a size that is out of range");
  return amount;
}

}  // namespace sdtvm

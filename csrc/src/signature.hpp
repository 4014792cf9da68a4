// What an entry point takes, and the check of a call against that. As in sdtvm/runtime/signature.py.
#pragma once

#include <initializer_list>
#include <optional>
#include <variant>

#include "tensor.hpp"

namespace sdtvm {

// They bound what a call keeps on the stack.
constexpr size_t kMaxSizes = 8, kMaxAxes = 8, kMaxInputs = 8;

// kOwn is an output without a shape: the library allocated it, so it goes unchecked.
enum class Role { kInput, kOutput, kBroadcast, kScalar, kOwn };

// The parameters that a function of the library gives, in its own order, with the inputs before the output.
using Gives = std::vector<std::pair<std::string, Role>>;
// One of them in a call: an input or an output, a scalar, or the library's own array.
using Given = std::variant<const DLTensor*, double, Address>;

// The arrays that are broadcast. A caller gives them by name.
struct Operands {
  const sdtvm_operand* items = nullptr;
  size_t count = 0;
};

// An argument for which launches take a copy in row-major order.
struct ColumnMajor {
  size_t place;
  Tensor tensor;
  bool is_output;
};

// A call that has passed every check.
struct Binding {
  void set(size_t place, const Tensor& tensor, bool is_output = false) {
    arguments[place] = tensor.address;
    if (tensor.pitch) column_major.push_back({place, tensor, is_output});
  }

  Argument arguments[kMaxParameters];
  int64_t sizes[kMaxSizes];
  std::vector<ColumnMajor> column_major;
  bool reads_output = false;
};

class Signature {
 public:
  Signature() = default;
  Signature(const Field& field, const Gives& gives);

  const std::vector<std::string>& sizes() const { return sizes_; }
  size_t argument_count() const { return argument_count_; }
  // They last as long as the signature stays where it is.
  std::vector<const char*> operand_names() const;

  Binding bind(const sdtvm_info& kernel, std::initializer_list<Given> given, Operands operands = {}) const;

 private:
  struct Extent {
    int64_t number;
    std::optional<size_t> size;  // in its place
  };
  using Form = std::vector<Extent>;

  struct Parameter {
    std::string name;
    Role role;
    std::vector<Form> forms;  // the shapes that it may have
    std::string advice;
    size_t place;  // of its first argument
  };

  Parameter read_parameter(const Field& field) const;
  Form read_form(const Field& field) const;

  static bool matches(const Form& form, const Shape& shape, int64_t* sizes);
  size_t match_input(const sdtvm_info& kernel, const Parameter& input, const Shape& shape,
                     int64_t* sizes) const;
  static void match_output(const sdtvm_info& kernel, const Form& form, const Tensor& out,
                           const int64_t* sizes);
  std::string shown(const Form& form, const int64_t* sizes) const;
  void bind_operands(const sdtvm_info& kernel, Operands given, const Tensor& out, Binding& binding) const;

  std::vector<std::string> sizes_;
  std::vector<Parameter> given_, operands_;
  size_t argument_count_ = 0;
  std::optional<size_t> first_input_;  // its place; its form picks the output's
};

}  // namespace sdtvm

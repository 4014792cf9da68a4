#include "signature.hpp"

namespace sdtvm {
namespace {

constexpr int64_t kMaxSize = 1 << 30;  // kernels count a size in 32 bits, up to the end of its last tile
constexpr int64_t kUnknown = -1;       // a size that no input has given yet

Role role_of(const Field& role, bool has_shape) {
  std::string name = role.string();
  if (name == "input" && has_shape) return Role::kInput;
  if (name == "output") return has_shape ? Role::kOutput : Role::kOwn;
  if (name == "broadcast") return Role::kBroadcast;
  if (name == "scalar") return Role::kScalar;
  throw role.malformed(name == "input" ? "is that of an input without a shape" : "is not a role");
}

std::string joined(const std::vector<std::string>& pieces, const char* separator) {
  std::string all;
  for (size_t i = 0; i < pieces.size(); ++i) all += (i ? separator : "") + pieces[i];
  return all;
}

}  // namespace

Signature::Signature(const Field& field, const Gives& gives) {
  for (const Field& size : field["sizes"].items()) sizes_.push_back(size.string());
  if (sizes_.size() > kMaxSizes) throw field.malformed("has more than ", kMaxSizes, " sizes");

  std::vector<Parameter> others;
  size_t input_forms = 1;
  for (const Field& item : field["parameters"].items()) {
    Parameter parameter = read_parameter(item);
    // A broadcast array is passed as its address and two strides.
    argument_count_ += parameter.role == Role::kBroadcast ? 3 : 1;
    if (parameter.role == Role::kInput && !first_input_) {
      first_input_ = parameter.place;
      input_forms = parameter.forms.size();
    }
    (parameter.role == Role::kBroadcast ? operands_ : others).push_back(parameter);
  }
  if (argument_count_ > kMaxParameters) throw field.malformed("has more than ", kMaxParameters, " arguments");

  for (const auto& wanted : gives) {
    auto found = std::find_if(others.begin(), others.end(),
                              [&](const Parameter& own) { return std::pair(own.name, own.role) == wanted; });
    if (found == others.end()) throw field.malformed("does not take ", wanted.first, " as it should");
    if (found->role == Role::kOutput && found->forms.size() < input_forms) {
      throw field.malformed("has too few shapes for ", found->name);
    }
    given_.push_back(*found);
    others.erase(found);
  }
  if (!others.empty()) throw field.malformed("takes ", others[0].name, ", which no call gives");
}

Signature::Parameter Signature::read_parameter(const Field& field) const {
  std::vector<Form> forms;
  for (const Field& shape : field["shapes"].items()) forms.push_back(read_form(shape));
  Role role = role_of(field["role"], !forms.empty());
  return {field["name"].string(), role, forms, field["advice"].string(), argument_count_};
}

Signature::Form Signature::read_form(const Field& field) const {
  Form form;
  for (const Field& extent : field.items()) {
    if (!extent.is_string()) {
      form.push_back({extent.integer(), std::nullopt});
      continue;
    }
    auto size = std::find(sizes_.begin(), sizes_.end(), extent.string());
    if (size == sizes_.end()) throw extent.malformed("names ", extent.string(), ", which is not a size");
    form.push_back({0, size - sizes_.begin()});
  }
  if (form.size() > kMaxAxes) throw field.malformed("has more than ", kMaxAxes, " axes");
  return form;
}

std::vector<const char*> Signature::operand_names() const {
  std::vector<const char*> names;
  for (const Parameter& operand : operands_) names.push_back(operand.name.c_str());
  return names;
}

Binding Signature::bind(const sdtvm_info& kernel, std::initializer_list<Given> given,
                        Operands operands) const {
  Binding binding;
  std::fill_n(binding.sizes, kMaxSizes, kUnknown);
  Tensor inputs[kMaxInputs], out{};
  size_t input_count = 0, form = 0;
  const Given* next = given.begin();
  for (const Parameter& parameter : given_) {
    const Given& value = *next++;
    Argument& argument = binding.arguments[parameter.place];
    if (parameter.role == Role::kInput) {
      Tensor input(parameter.name.c_str(), std::get<const DLTensor*>(value), kernel.dtype, kernel);
      size_t own_form = match_input(kernel, parameter, input.shape, binding.sizes);
      if (parameter.place == first_input_) form = own_form;
      inputs[input_count++] = input;
      binding.set(parameter.place, input);
    } else if (parameter.role == Role::kOutput) {
      out = Tensor(parameter.name.c_str(), std::get<const DLTensor*>(value), kernel.result_dtype, kernel);
      match_output(kernel, parameter.forms[form], out, binding.sizes);
      binding.set(parameter.place, out, true);
    } else if (parameter.role == Role::kScalar) {
      argument = std::get<double>(value);
      binding.reads_output |= argument.real != 0 && parameter.name.compare(0, 4, "beta") == 0;
    } else {
      argument = std::get<Address>(value);
    }
  }
  for (size_t i = 0; i < input_count; ++i) require_apart(out, inputs[i]);
  bind_operands(kernel, operands, out, binding);
  for (size_t i = 0; i < sizes_.size(); ++i) {
    int64_t& size = binding.sizes[i];
    if (size == kUnknown) size = 1;
    if (size > kMaxSize) {
      throw ArgumentError(size, " columns are too many for one call; pass them in slices of ", kMaxSize);
    }
  }
  return binding;
}

// If the shape has this form, the sizes that it gives join those that are known.
bool Signature::matches(const Form& form, const Shape& shape, int64_t* sizes) {
  if (form.size() != static_cast<size_t>(shape.rank)) return false;
  int64_t found[kMaxSizes];
  std::copy_n(sizes, kMaxSizes, found);
  for (int axis = 0; axis < shape.rank; ++axis) {
    const auto& [number, size] = form[axis];
    if (size && found[*size] == kUnknown) found[*size] = shape[axis];
    if (shape[axis] != (size ? found[*size] : number)) return false;
  }
  std::copy_n(found, kMaxSizes, sizes);
  return true;
}

// Which of its forms the input has.
size_t Signature::match_input(const sdtvm_info& kernel, const Parameter& input, const Shape& shape,
                              int64_t* sizes) const {
  for (size_t form = 0; form < input.forms.size(); ++form) {
    if (matches(input.forms[form], shape, sizes)) return form;
  }
  std::vector<std::string> expected;
  std::string remedy = "reshape " + input.name;
  for (const Form& form : input.forms) {
    expected.push_back(shown(form, sizes));
    if (form.size() == static_cast<size_t>(shape.rank)) remedy = input.advice;
  }
  throw ArgumentError(kernel.name, " expects ", input.name, " of shape ", joined(expected, " or "), ", got ",
                      shape, "; ", remedy);
}

void Signature::match_output(const sdtvm_info& kernel, const Form& form, const Tensor& out,
                             const int64_t* sizes) {
  int64_t extents[kMaxAxes];
  Shape expected{extents, 0};
  for (const auto& [number, size] : form) {
    extents[expected.rank++] = !size ? number : sizes[*size] == kUnknown ? 1 : sizes[*size];
  }
  if (!(out.shape == expected)) {
    throw ArgumentError(kernel.name, " expects ", out.role, " of shape ", expected, ", got ", out.shape,
                        "; allocate it so");
  }
}

// A size appears as its number once an input has given it.
std::string Signature::shown(const Form& form, const int64_t* sizes) const {
  std::vector<std::string> extents;
  for (const auto& [number, size] : form) {
    extents.push_back(!size ? text(number) : sizes[*size] == kUnknown ? sizes_[*size] : text(sizes[*size]));
  }
  return "(" + joined(extents, ", ") + (form.size() == 1 ? ",)" : ")");
}

void Signature::bind_operands(const sdtvm_info& kernel, Operands given, const Tensor& out,
                              Binding& binding) const {
  if (given.count > 0 && !given.items) {
    throw ArgumentError("operand_count is ", given.count, ", and operands is NULL");
  }
  const sdtvm_operand *first = given.items, *last = given.items + given.count;
  auto refusal = [&] {
    std::vector<std::string> expected, got;
    for (const Parameter& operand : operands_) expected.push_back(operand.name);
    for (const sdtvm_operand* own = first; own != last; ++own) got.push_back(own->name ? own->name : "NULL");
    return ArgumentError(kernel.name, " expects the operands (", joined(expected, ", "), "), got (",
                         joined(got, ", "), ")");
  };
  if (given.count != operands_.size()) throw refusal();
  for (const Parameter& parameter : operands_) {
    auto is_it = [&](const sdtvm_operand& operand) { return operand.name && operand.name == parameter.name; };
    const sdtvm_operand* found = std::find_if(first, last, is_it);
    if (found == last) throw refusal();
    Tensor operand(parameter.name.c_str(), found->tensor, kernel.result_dtype, kernel);
    auto [down, across] = broadcast_strides(operand, out.shape);
    require_apart(out, operand);
    binding.set(parameter.place, operand);
    binding.arguments[parameter.place + 1] = down;
    binding.arguments[parameter.place + 2] = across;
  }
}

}  // namespace sdtvm

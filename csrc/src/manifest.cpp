#include "manifest.hpp"

#include <cstring>
#include <nlohmann/json.hpp>

namespace sdtvm {
namespace {

using Json = nlohmann::json;

constexpr int kMaxDepth = 32;  // far more than any export has, and far less than would exhaust a stack

Json parse(std::string_view source) {
  auto limit_depth = [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) throw Damage("its manifest is malformed (it nests too deeply)");
    return true;
  };
  try {
    return Json::parse(source.begin(), source.end(), limit_depth);
  } catch (const Json::exception&) {
    throw Damage("its manifest is malformed (it is not JSON)");
  }
}

template <typename Element>
std::vector<double> widened(std::string_view bytes) {
  std::vector<double> numbers(bytes.size() / sizeof(Element));
  for (size_t i = 0; i < numbers.size(); ++i) {
    Element element;
    std::memcpy(&element, &bytes[i * sizeof element], sizeof element);
    numbers[i] = static_cast<double>(element);
  }
  return numbers;
}

}  // namespace

Field::Field(const Container& container)
    : value_(std::make_shared<Json>(parse(container.manifest()))), arrays_(container.arrays()) {}

Field Field::inner(const Json& value, const std::string& step) const {
  Field field = *this;
  field.value_ = {value_, &value};
  field.path_ += step;
  return field;
}

Field Field::operator[](const std::string& key) const {
  if (!value_->is_object()) throw malformed("is not an object");
  if (!value_->contains(key)) throw malformed("lacks ", key);
  return inner(value_->at(key), "." + key);
}

Field Field::operator[](size_t index) const {
  if (!value_->is_array()) throw malformed("is not a list");
  if (index >= value_->size()) throw malformed("is too short");
  return inner(value_->at(index), text("[", index, "]"));
}

bool Field::has(const std::string& key) const {
  if (!value_->is_object()) throw malformed("is not an object");
  return value_->contains(key) && !value_->at(key).is_null();
}

std::vector<Field> Field::items() const {
  if (!value_->is_array()) throw malformed("is not a list");
  std::vector<Field> items;
  for (size_t index = 0; index < value_->size(); ++index) items.push_back((*this)[index]);
  return items;
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  if (!value_->is_object()) throw malformed("is not an object");
  std::vector<std::pair<std::string, Field>> members;
  for (const auto& member : value_->items()) members.emplace_back(member.key(), (*this)[member.key()]);
  return members;
}

bool Field::is_string() const { return value_->is_string(); }

bool Field::is_list() const { return value_->is_array(); }

bool Field::boolean() const {
  if (!value_->is_boolean()) throw malformed("is not true or false");
  return value_->get<bool>();
}

int64_t Field::integer(int64_t least, int64_t most) const {
  bool fits =
      value_->is_number_unsigned() ? value_->get<uint64_t>() <= INT64_MAX : value_->is_number_integer();
  if (!fits || value_->get<int64_t>() < least || value_->get<int64_t>() > most) {
    throw malformed("is not an integer from ", least, " to ", most);
  }
  return value_->get<int64_t>();
}

std::string Field::string() const {
  if (!value_->is_string()) throw malformed("is not a string");
  return value_->get<std::string>();
}

Array Field::array() const {
  const Field &entry = *this, dtype = entry["dtype"];
  int64_t offset = entry["offset"].integer(0, arrays_.size());
  int64_t bytes = entry["bytes"].integer(0, arrays_.size() - offset);
  bool is_record = dtype.value_->is_array();
  Array array{arrays_.substr(offset, bytes), is_record ? "" : dtype.string()};

  double elements = 1;  // exact for any array that a file can hold, and it cannot overflow
  for (const Field& extent : entry["shape"].items()) elements *= extent.integer(0, INT64_MAX);
  bool agrees = is_record ? elements <= bytes
                          : array.dtype.size() == 3 && elements * (array.dtype.back() - '0') == bytes;
  if (!agrees) throw malformed("has a size that does not fit its dtype and shape");
  return array;
}

std::vector<double> Field::numbers() const {
  auto [bytes, dtype] = array();
  if (dtype == "|i1") return widened<int8_t>(bytes);
  if (dtype == "|u1") return widened<uint8_t>(bytes);
  if (dtype == "<i2") return widened<int16_t>(bytes);
  if (dtype == "<u2") return widened<uint16_t>(bytes);
  if (dtype == "<i4") return widened<int32_t>(bytes);
  if (dtype == "<u4") return widened<uint32_t>(bytes);
  if (dtype == "<i8") return widened<int64_t>(bytes);
  if (dtype == "<u8") return widened<uint64_t>(bytes);
  if (dtype == "<f4") return widened<float>(bytes);
  if (dtype == "<f8") return widened<double>(bytes);
  throw malformed("is not an array of numbers");
}

std::string Field::json() const {
  if (!value_->is_object()) throw malformed("is not an object");
  return value_->dump();
}

}  // namespace sdtvm

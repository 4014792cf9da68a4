// An export's manifest. Every access is checked, and a misfit is Damage that names the field.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "container.hpp"
#include "error.hpp"

namespace sdtvm {

constexpr int64_t kMaxIndex = INT32_MAX;

// It points into the container.
struct Array {
  std::string_view bytes;
  std::string dtype;  // as in NumPy's .npy, and empty for records
};

class Field {
 public:
  // The whole manifest. The container must outlive it and its fields.
  explicit Field(const Container& container);

  Field operator[](const std::string& key) const;
  Field operator[](size_t index) const;
  // Whether the key is there, and not null.
  bool has(const std::string& key) const;
  std::vector<Field> items() const;
  std::vector<std::pair<std::string, Field>> members() const;

  bool is_string() const;
  bool is_list() const;
  bool boolean() const;
  int64_t integer(int64_t least = 0, int64_t most = kMaxIndex) const;
  std::string string() const;
  Array array() const;
  // An array of any plain dtype, converted.
  std::vector<double> numbers() const;
  // An object, as text.
  std::string json() const;

  template <typename... Pieces>
  Damage malformed(const Pieces&... complaint) const {
    return Damage("its manifest is malformed (", path_, " ", complaint..., ")");
  }

 private:
  Field inner(const nlohmann::json& value, const std::string& step) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string_view arrays_;
  std::string path_ = "manifest";
};

}  // namespace sdtvm

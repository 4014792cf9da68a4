#include "code.hpp"

#include <elf.h>

namespace sdtvm {
namespace {

constexpr int64_t kMaxBlockThreads = 1024;

std::vector<Parameter> parameters_of(const Field& header) {
  std::vector<Parameter> parameters;
  for (const Field& pair : header["parameters"].items()) {
    std::string code = pair[1].string();
    if (code.size() != 1 || code.find_first_of("Qqifd") != 0) throw pair.malformed("has an unknown type");
    parameters.push_back({pair[0].string(), code[0]});
  }
  if (parameters.size() > kMaxParameters) {
    throw header.malformed("has more than ", kMaxParameters, " parameters");
  }
  return parameters;
}

// Neither dlopen nor the driver is told an image's length.
bool is_whole_elf(std::string_view image) {
  Elf64_Ehdr header;
  if (image.substr(0, SELFMAG) != ELFMAG || image.size() < sizeof header) return false;
  image.copy(reinterpret_cast<char*>(&header), sizeof header);
  auto holds = [&](uint64_t start, uint64_t count, uint64_t step) {
    return start <= image.size() && count * step <= image.size() - start;
  };
  // One of these two tables is the file's last part.
  return holds(header.e_phoff, header.e_phnum, header.e_phentsize) &&
         holds(header.e_shoff, header.e_shnum, header.e_shentsize);
}

bool is_whole_ptx(std::string_view image) { return !image.empty() && image.back() == '\0'; }

}  // namespace

const LoadedBinary& Code::load(const Field& side, const std::string& name) {
  if (auto known = loaded_.find(name); known != loaded_.end()) return known->second;
  Field header = side["code"][name], stored = side[takes_ptx_ ? "ptx" : "images"][name];
  std::string_view image = stored.array().bytes;
  if (!(takes_ptx_ ? is_whole_ptx(image) : is_whole_elf(image))) throw stored.malformed("is not whole code");
  Binary binary{image,
                header["symbol"].string(),
                parameters_of(header),
                header["block"][0].integer(1, kMaxBlockThreads),
                header["block"][1].integer(1, kMaxBlockThreads),
                header.has("starts_early") && header["starts_early"].boolean()};
  int64_t shared_bytes = header["shared_bytes"].integer();
  return loaded_[name] = {device_.load(binary), binary.parameters, binary.block_x, shared_bytes};
}

}  // namespace sdtvm

#include "launch.hpp"

#include <elf.h>

#include <algorithm>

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

Launch::Launch(Device& device, const Field& header, std::string_view image, const Signature& signature,
               const Fixed& fixed)
    : block_width_(header["block"][0].integer(1, kMaxBlockThreads)),
      shared_bytes_(header["shared_bytes"].integer()) {
  Binary binary{image, header["symbol"].string(), parameters_of(header), block_width_,
                header["block"][1].integer(1, kMaxBlockThreads)};
  const auto& [leading, named] = signature;
  if (binary.parameters.size() < leading) throw header.malformed("has too few parameters");
  if (std::max(binary.parameters.size(), leading + named.size()) > kMaxParameters) {
    throw header.malformed("has more than ", kMaxParameters, " parameters");
  }
  prepared_.resize(binary.parameters.size());
  for (size_t place = 0; place < prepared_.size(); ++place) {
    const std::string& name = binary.parameters[place].name;
    if (place < leading) {
      openings_.push_back({place, place});
    } else if (auto open = std::find(named.begin(), named.end(), name); open != named.end()) {
      openings_.push_back({place, leading + (open - named.begin())});
    } else if (auto known = fixed.find(name); known != fixed.end()) {
      prepared_[place] = known->second;
    } else {
      throw header.malformed("takes ", name, ", which has no value");
    }
  }
  function_ = device.load(binary);
}

void Launch::operator()(const Arguments& arguments, const Grid& grid, Stream stream) const {
  if (grid.blocks == 0 || grid.tiles == 0) return;
  Argument all[kMaxParameters];
  std::copy(prepared_.begin(), prepared_.end(), all);
  for (auto [parameter, argument] : openings_) all[parameter] = arguments[argument];
  function_->launch(all, grid, stream);
}

Launch Code::bind(const std::string& name, const Signature& signature, const Fixed& fixed) const {
  std::string_view image = images_[name].array().bytes;
  if (!(takes_ptx_ ? is_whole_ptx(image) : is_whole_elf(image)))
    throw images_[name].malformed("is not whole code");
  return Launch(device_, headers_[name], image, signature, fixed);
}

}  // namespace sdtvm

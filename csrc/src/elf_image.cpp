#include "elf_image.hpp"

#include <elf.h>

#include "error.hpp"

namespace sdtvm {
namespace {

template <typename Record>
Record read(std::string_view image, uint64_t offset) {
  Record record;
  if (offset > image.size() || sizeof record > image.size() - offset) throw Damage("its code is cut short");
  image.copy(reinterpret_cast<char*>(&record), sizeof record, offset);
  return record;
}

std::string_view string_at(std::string_view image, uint64_t offset) {
  return offset < image.size() ? image.substr(offset, image.find('\0', offset) - offset) : "";
}

}  // namespace

bool is_whole_elf(std::string_view image) {
  if (image.substr(0, SELFMAG) != ELFMAG || image.size() < sizeof(Elf64_Ehdr)) return false;
  auto header = read<Elf64_Ehdr>(image, 0);
  auto holds = [&](uint64_t start, uint64_t count, uint64_t step) {
    return start <= image.size() && count * step <= image.size() - start;
  };
  // One of these two tables is the file's last part.
  return holds(header.e_phoff, header.e_phnum, header.e_phentsize) &&
         holds(header.e_shoff, header.e_shnum, header.e_shentsize);
}

std::string with_import_bound(std::string_view image, std::string_view name, const void* address) {
  auto header = read<Elf64_Ehdr>(image, 0);
  auto section = [&](uint64_t index) {
    return read<Elf64_Shdr>(image, header.e_shoff + index * sizeof(Elf64_Shdr));
  };
  std::string copy(image);
  for (uint64_t index = 0; index < header.e_shnum; ++index) {
    Elf64_Shdr symbols = section(index);
    if (symbols.sh_type != SHT_DYNSYM) continue;
    uint64_t names = section(symbols.sh_link).sh_offset;
    for (uint64_t at = symbols.sh_offset; at < symbols.sh_offset + symbols.sh_size; at += sizeof(Elf64_Sym)) {
      auto symbol = read<Elf64_Sym>(image, at);
      if (symbol.st_shndx != SHN_UNDEF || string_at(image, names + symbol.st_name) != name) continue;
      // The loader looks nowhere else for a local symbol, and does not relocate an absolute one.
      symbol.st_info = ELF64_ST_INFO(STB_LOCAL, STT_FUNC);
      symbol.st_shndx = SHN_ABS;
      symbol.st_value = reinterpret_cast<Elf64_Addr>(address);
      copy.replace(at, sizeof symbol, reinterpret_cast<const char*>(&symbol), sizeof symbol);
    }
  }
  return copy;
}

}  // namespace sdtvm

#include "container.hpp"

#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <system_error>

#include "error.hpp"

namespace sdtvm {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void*) == 8);

constexpr std::string_view kMagic = "sdtvm\r\n\x1a";
constexpr uint32_t kFormat = 2;
constexpr size_t kAlignment = 64;

struct Header {
  char magic[8];
  uint32_t format, checksum;
  uint64_t manifest_bytes, file_bytes;
};

struct CloseFile {
  void operator()(FILE* file) const { std::fclose(file); }
};

FileError unreadable(const char* path) {
  return FileError("cannot read the export ", path, ": ", std::generic_category().message(errno));
}

// Nothing large is read on the header's word alone.
Header checked_header(const char* path, FILE* file) {
  Header header{};
  struct stat status;
  size_t got = std::fread(&header, 1, sizeof header, file);
  if (std::ferror(file) || fstat(fileno(file), &status)) throw unreadable(path);
  if (std::string_view(header.magic, sizeof header.magic) != kMagic) {
    throw FileError(path, " is not an sdtvm export; pass a file that a kernel's export() wrote");
  }
  if (got < sizeof header) throw Damage("it ends within its header");
  if (header.format > kFormat) {
    throw FileError(path, " has format ", header.format, ", and this sdtvm reads up to ", kFormat,
                    "; upgrade sdtvm");
  }
  if (header.format < 1) throw Damage("it names no format");
  if (header.file_bytes != std::max<uint64_t>(status.st_size, sizeof header)) {
    throw Damage("it has ", status.st_size, " bytes, and should have ", header.file_bytes);
  }
  if (header.format < kFormat) {
    throw FileError(path, " has format ", header.format, ", and this library runs format ", kFormat,
                    "; convert it with `sdtvm convert OLD NEW`");
  }
  return header;
}

uint32_t checksum(const Header& header, std::string_view rest) {
  uLong sizes = crc32_z(0, reinterpret_cast<const Bytef*>(&header) + offsetof(Header, manifest_bytes),
                        sizeof header - offsetof(Header, manifest_bytes));
  return crc32_z(sizes, reinterpret_cast<const Bytef*>(rest.data()), rest.size());
}

}  // namespace

Container::Container(const char* path) {
  if (struct stat status; stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
    throw FileError(path, " is a folder, a pipe or a device; an export is an ordinary file");
  }
  std::unique_ptr<FILE, CloseFile> file(std::fopen(path, "rbe"));
  if (!file) throw unreadable(path);
  Header header = checked_header(path, file.get());

  size_t bytes = header.file_bytes - sizeof header;
  content_.reset(new char[bytes]);
  std::string_view rest(content_.get(), std::fread(content_.get(), 1, bytes, file.get()));
  if (std::ferror(file.get())) throw unreadable(path);
  if (checksum(header, rest) != header.checksum) throw Damage("its checksum does not match");

  if (header.manifest_bytes > rest.size()) throw Damage("its manifest is longer than the file");
  manifest_ = rest.substr(0, header.manifest_bytes);
  size_t padding = -(sizeof header + manifest_.size()) % kAlignment;
  arrays_ = rest.substr(std::min(manifest_.size() + padding, rest.size()));
}

}  // namespace sdtvm

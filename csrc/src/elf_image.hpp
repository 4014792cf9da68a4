// The little that is read or changed of a binary's image.
#pragma once

#include <string>
#include <string_view>

namespace sdtvm {

// Whether the image is an ELF file that is not cut short. Neither dlopen nor the driver is told its length.
bool is_whole_elf(std::string_view image);

// A copy of a shared library in which the function that it imports as `name`, if it does, is at `address`.
std::string with_import_bound(std::string_view image, std::string_view name, const void* address);

}  // namespace sdtvm

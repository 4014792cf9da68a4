// A CPU binary: a shared library with TVM's packed calling convention, run here without TVM.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <system_error>

#include "cpu.hpp"
#include "error.hpp"
#include "thread_pool.h"

namespace sdtvm {
namespace {

thread_local char raised[256];

// A binary finds these services through pointers that its loader fills. By the first it reports arguments
// of the wrong number or type.
void note_raised(const char* /*kind*/, const char** parts, int32_t count) {
  for (int32_t i = 0; i < count; ++i) {
    if (parts[i]) std::strncat(raised, parts[i], sizeof raised - 1 - std::strlen(raised));
  }
}

void* allocate_workspace(int /*device_type*/, int /*device*/, uint64_t bytes, int /*code*/, int /*bits*/) {
  void* memory = nullptr;
  return posix_memalign(&memory, 64, bytes) ? nullptr : memory;
}

int free_workspace(int /*device_type*/, int /*device*/, void* memory) {
  std::free(memory);
  return 0;
}

// dlopen takes only a path, and knows a library by it. So no two have the same, even after one is removed.
class TemporaryFile {
 public:
  TemporaryFile() {
    static std::atomic<uint64_t> serial{0};
    const char* folder = std::getenv("TMPDIR");
    path_ = text(folder && *folder ? folder : "/tmp", "/sdtvm-", serial++, "-XXXXXX");
    int descriptor = mkstemp(path_.data());
    if (descriptor < 0) throw unwritable();
    close(descriptor);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path_.c_str()); }

  const char* path() const { return path_.c_str(); }

  void write(std::string_view content) const {
    std::ofstream file(path_, std::ios::binary);
    if (!file.write(content.data(), content.size()).flush()) throw unwritable();
  }

 private:
  DeviceError unwritable() const {
    return DeviceError("its code cannot be written to ", path_, " (", std::generic_category().message(errno),
                       "); set TMPDIR to a writable folder");
  }

  std::string path_;
};

class CpuFunction : public Function {
 public:
  CpuFunction(const Binary& binary, int32_t threads) : count_(binary.parameters.size()), threads_(threads) {
    TemporaryFile file;
    file.write(binary.image);
    library_.reset(dlopen(file.path(), RTLD_NOW | RTLD_LOCAL));
    if (!library_) {
      throw DeviceError(
          "its code does not load (", dlerror(),
          "); set TMPDIR to a folder that allows programs, or export it again for this machine");
    }
    entry_ = reinterpret_cast<Entry>(dlsym(library_.get(), ("__tvm_ffi_" + binary.symbol).c_str()));
    if (!entry_) throw Damage("its code lacks the function ", binary.symbol);
    provide("__sdtvm_on_error", note_raised);
    provide("__TVMBackendParallelLaunch", sdtvm_pool_launch);
    provide("__TVMBackendAllocWorkspace", allocate_workspace);
    provide("__TVMBackendFreeWorkspace", free_workspace);
  }

  void launch(Argument* arguments, const Grid& grid, Stream) const override {
    sdtvm_job job{entry_, nullptr, count_, threads_, grid.traffic};
    raised[0] = '\0';
    if (sdtvm_pool_run(&job, arguments)) {
      throw Error(SDTVM_ERROR_INTERNAL, text("the kernel's code failed", *raised ? ": " : "", raised));
    }
  }

 private:
  using Entry = decltype(sdtvm_job::function);

  struct CloseLibrary {
    void operator()(void* library) const { dlclose(library); }
  };

  template <typename Service>
  void provide(const char* name, Service* service) {
    if (void* pointer = dlsym(library_.get(), name)) *static_cast<Service**>(pointer) = service;
  }

  std::unique_ptr<void, CloseLibrary> library_;
  Entry entry_;
  int32_t count_, threads_;
};

}  // namespace

std::unique_ptr<Function> Cpu::load(const Binary& binary) {
  return std::make_unique<CpuFunction>(binary, threads());
}

}  // namespace sdtvm

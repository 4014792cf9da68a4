// The public functions. No exception gets past them.
#include <sdtvm.h>

#include <cstdio>
#include <new>

#include "row_wise.hpp"
#include "sddmm.hpp"
#include "spgemm.hpp"

namespace sdtvm {
namespace {

// Of a fixed size, so that reporting a failure cannot fail. It holds the longest path, and a sentence.
thread_local char last_error[4096 + 1024];

sdtvm_status report(sdtvm_status status, const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <typename Action>
sdtvm_status guarded(Action action) noexcept {
  try {
    action();
    return SDTVM_OK;
  } catch (const Error& error) {
    return report(error.status, error.what());
  } catch (const std::bad_alloc&) {
    return report(SDTVM_ERROR_MEMORY, "the CPU's memory ran out; free some");
  } catch (const std::exception& error) {
    return report(SDTVM_ERROR_INTERNAL, error.what());
  } catch (...) {
    return report(SDTVM_ERROR_INTERNAL, "an unknown exception was thrown");
  }
}

template <typename Pointee>
Pointee& required(const char* name, Pointee* pointer) {
  if (!pointer) throw ArgumentError(name, " is NULL");
  return *pointer;
}

// The kernel as its own class, if it is of the kind that a function serves.
template <typename Class, sdtvm_kind Kind>
Class& kernel_of(sdtvm_kernel* kernel) {
  constexpr const char* kKinds[] = {"a row-wise", "an SpGEMM", "an SDDMM"};
  constexpr const char* kFunctions[] = {"sdtvm_multiply", "sdtvm_spgemm", "sdtvm_sddmm"};
  if (sdtvm_kind kind = required("kernel", kernel).info.kind; kind != Kind) {
    throw ArgumentError("this function expects ", kKinds[Kind], " kernel, got ", kKinds[kind], " one; call ",
                        kFunctions[kind]);
  }
  return static_cast<Class&>(*kernel);
}

constexpr auto as_row_wise = kernel_of<RowWise, SDTVM_ROW_WISE>;
constexpr auto as_spgemm = kernel_of<Spgemm, SDTVM_SPGEMM>;
constexpr auto as_sddmm = kernel_of<Sddmm, SDTVM_SDDMM>;

sdtvm_kernel* load(const char* path, int device) {
  try {
    Container container(path);
    Field manifest(container);
    std::string kind = manifest["kind"].string();
    if (kind == "row_wise") return new RowWise(manifest, device);
    if (kind == "spgemm") return new Spgemm(manifest, device);
    if (kind == "sddmm") return new Sddmm(manifest, device);
    throw FileError(path, " holds a kernel of the kind '", kind, "'; upgrade sdtvm");
  } catch (const Damage& sign) {
    throw FileError("the export ", path, " is damaged: ", sign.what(), "; copy or export it again");
  } catch (const DeviceError& error) {
    throw DeviceError("cannot run the export ", path, ": ", error.what());
  }
}

}  // namespace
}  // namespace sdtvm

using namespace sdtvm;

const char* sdtvm_last_error(void) { return last_error; }

sdtvm_status sdtvm_load(const char* path, int device, sdtvm_kernel** kernel) {
  return guarded([&] {
    required("kernel", kernel) = nullptr;
    if (device < SDTVM_DEFAULT_DEVICE) {
      throw ArgumentError("device must be a GPU's number or SDTVM_DEFAULT_DEVICE, got ", device);
    }
    *kernel = load(&required("path", path), device);
  });
}

void sdtvm_free(sdtvm_kernel* kernel) { delete kernel; }

const sdtvm_info* sdtvm_describe(const sdtvm_kernel* kernel) { return kernel ? &kernel->info : nullptr; }

sdtvm_status sdtvm_transpose(const sdtvm_kernel* kernel, sdtvm_kernel** transpose) {
  return guarded([&] {
    required("transpose", transpose) = nullptr;
    if (!required("kernel", kernel).info.has_transpose) {
      throw ArgumentError(
          "this export holds no transpose; write a row-wise kernel with export(path, transpose=True)");
    }
    *transpose = static_cast<const RowWise*>(kernel)->transpose().release();
  });
}

sdtvm_status sdtvm_update_values(sdtvm_kernel* kernel, const DLTensor* values, void* stream) {
  return guarded([&] { required("kernel", kernel).update_values(values, stream); });
}

sdtvm_status sdtvm_multiply(sdtvm_kernel* kernel, const DLTensor* X, const DLTensor* out, double alpha,
                            double beta, const sdtvm_operand* operands, size_t operand_count, void* stream) {
  return guarded([&] { as_row_wise(kernel).multiply(X, out, alpha, beta, operands, operand_count, stream); });
}

sdtvm_status sdtvm_sddmm(sdtvm_kernel* kernel, const DLTensor* U, const DLTensor* V, const DLTensor* out,
                         double alpha, double beta, void* stream) {
  return guarded([&] { as_sddmm(kernel).sample(U, V, out, alpha, beta, stream); });
}

sdtvm_status sdtvm_spgemm(sdtvm_kernel* kernel, const sdtvm_csr** product, void* stream) {
  return guarded([&] {
    required("product", product) = nullptr;
    *product = as_spgemm(kernel).multiply(stream).release();
  });
}

sdtvm_status sdtvm_spgemm_values(sdtvm_kernel* kernel, const sdtvm_csr* product, void* stream) {
  return guarded([&] {
    as_spgemm(kernel).write_values(static_cast<const Product&>(required("product", product)), stream);
  });
}

sdtvm_status sdtvm_spgemm_update_values(sdtvm_kernel* kernel, const DLTensor* a, const DLTensor* b,
                                        void* stream) {
  return guarded([&] { as_spgemm(kernel).update_values(a, b, stream); });
}

void sdtvm_csr_free(const sdtvm_csr* product) { delete static_cast<const Product*>(product); }

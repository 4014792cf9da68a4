// The public functions, which call a Program's entry points. No exception gets past them.
#include <sdtvm.h>

#include <cstdio>
#include <new>

#include "kernel.hpp"
#include "product.hpp"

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

// The kernel's side, if it is of the kind that a function serves.
Side& side_of(const sdtvm_kernel* kernel, sdtvm_kind wanted) {
  constexpr const char* kKinds[] = {"a row-wise", "an SpGEMM", "an SDDMM", "an attention"};
  constexpr const char* kFunctions[] = {"sdtvm_multiply", "sdtvm_spgemm", "sdtvm_sddmm", "sdtvm_attention"};
  Side& side = required("kernel", kernel).side();
  if (sdtvm_kind kind = side.info.kind; kind != wanted) {
    throw ArgumentError("this function expects ", kKinds[wanted], " kernel, got ", kKinds[kind],
                        " one; call ", kFunctions[kind]);
  }
  return side;
}

// A real kernel's entry point does not read the imaginary parts.
Side& side_for(const sdtvm_kernel* kernel, sdtvm_kind wanted, sdtvm_complex alpha, sdtvm_complex beta) {
  Side& side = side_of(kernel, wanted);
  if ((alpha.imag != 0 || beta.imag != 0) && side.info.dtype.code != kDLComplex) {
    throw ArgumentError("alpha and beta must be real, as the kernel is; export one with a complex dtype");
  }
  return side;
}

sdtvm_kernel* load(const char* path, int device) {
  try {
    return new sdtvm_kernel{std::make_shared<Export>(path, device), 0};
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

const sdtvm_info* sdtvm_describe(const sdtvm_kernel* kernel) {
  return kernel ? &kernel->side().info : nullptr;
}

sdtvm_status sdtvm_transpose(const sdtvm_kernel* kernel, sdtvm_kernel** transpose) {
  return guarded([&] {
    required("transpose", transpose) = nullptr;
    if (!required("kernel", kernel).side().info.has_transpose) {
      throw ArgumentError(
          "this export holds no transpose; write a row-wise kernel with export(path, transpose=True)");
    }
    *transpose = new sdtvm_kernel{kernel->shared, 1 - kernel->index};
  });
}

sdtvm_status sdtvm_update_values(sdtvm_kernel* kernel, const DLTensor* values, void* stream) {
  return guarded([&] {
    Export& shared = *required("kernel", kernel).shared;
    if (kernel->side().info.kind == SDTVM_ATTENTION) throw ArgumentError("an attention kernel holds no values");
    std::lock_guard lock(shared.updating);
    for (Side& side : shared.sides) side.call(side.update, {values}, stream);
  });
}

sdtvm_status sdtvm_multiply(sdtvm_kernel* kernel, const DLTensor* X, const DLTensor* out, double alpha,
                            double beta, const sdtvm_operand* operands, size_t operand_count, void* stream) {
  return sdtvm_multiply_complex(kernel, 0, X, out, {alpha, 0}, {beta, 0}, operands, operand_count, stream);
}

sdtvm_status sdtvm_multiply_complex(sdtvm_kernel* kernel, int conjugate, const DLTensor* X, const DLTensor* out,
                                    sdtvm_complex alpha, sdtvm_complex beta, const sdtvm_operand* operands,
                                    size_t operand_count, void* stream) {
  return guarded([&] {
    Side& side = side_for(kernel, SDTVM_ROW_WISE, alpha, beta);
    side.call(side.run, {X, out, alpha.real, beta.real, alpha.imag, beta.imag, conjugate ? -1.0 : 1.0}, stream,
              {operands, operand_count});
  });
}

sdtvm_status sdtvm_sddmm(sdtvm_kernel* kernel, const DLTensor* U, const DLTensor* V, const DLTensor* out,
                         double alpha, double beta, void* stream) {
  return sdtvm_sddmm_complex(kernel, U, V, out, {alpha, 0}, {beta, 0}, stream);
}

sdtvm_status sdtvm_sddmm_complex(sdtvm_kernel* kernel, const DLTensor* U, const DLTensor* V, const DLTensor* out,
                                 sdtvm_complex alpha, sdtvm_complex beta, void* stream) {
  return guarded([&] {
    Side& side = side_for(kernel, SDTVM_SDDMM, alpha, beta);
    side.call(side.run, {U, V, out, alpha.real, beta.real, alpha.imag, beta.imag}, stream);
  });
}

sdtvm_status sdtvm_attention(sdtvm_kernel* kernel, const DLTensor* Q, const DLTensor* K, const DLTensor* V,
                             const DLTensor* bias, const DLTensor* weight, double scale, const DLTensor* out,
                             void* stream) {
  return guarded([&] {
    Side& side = side_of(kernel, SDTVM_ATTENTION);
    if (weight && !side.takes_weight) throw ArgumentError("the score takes no weight; pass NULL");
    // An entry point reads only as many as it takes.
    const DLTensor* next = side.takes_weight ? weight : bias;
    side.call(bias ? side.run_with_bias : side.run, {Q, K, V, out, scale, next, bias}, stream);
  });
}

sdtvm_status sdtvm_spgemm(sdtvm_kernel* kernel, const sdtvm_csr** product, void* stream) {
  return guarded([&] {
    required("product", product) = nullptr;
    *product = new Product(side_of(kernel, SDTVM_SPGEMM), stream);
  });
}

sdtvm_status sdtvm_spgemm_values(sdtvm_kernel* kernel, const sdtvm_csr* product, void* stream) {
  return guarded([&] {
    Side& side = side_of(kernel, SDTVM_SPGEMM);
    static_cast<const Product&>(required("product", product)).write_values(side, stream);
  });
}

sdtvm_status sdtvm_spgemm_update_values(sdtvm_kernel* kernel, const DLTensor* a, const DLTensor* b,
                                        void* stream) {
  return guarded([&] {
    Side& side = side_of(kernel, SDTVM_SPGEMM);
    if (!a && !b) throw ArgumentError("spgemm expects values for a, for b or for both, got NULL");
    if (!b) {
      side.call(side.update, {a}, stream);
      return;
    }
    Binding new_b = side.bind(side.update_b, {b});  // before A changes, so that a refusal changes nothing
    if (a) side.call(side.update_a, {a}, stream);
    side.executor.run(side.update_b, new_b, stream);
  });
}

void sdtvm_csr_free(const sdtvm_csr* product) { delete static_cast<const Product*>(product); }

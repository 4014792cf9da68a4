/* Runs a kernel that sdtvm exported, with no Python and no compiler.
 *
 * Tensors are contiguous, have the kernel's dtype, and lie on its device. Only `out` and an epilogue's
 * operands have its result_dtype. A `stream` is a cudaStream_t or a CUstream of the GPU's primary context, or
 * NULL for the default one; the CPU ignores it. On a GPU a call only queues its work. Threads may share a
 * kernel. No function throws or aborts.
 *
 * The matrices of SpMM and SDDMM may also be column-major, with the strides {1, ld} for any ld of at least
 * their rows. Each is then transposed through scratch memory of its size.
 */
#ifndef SDTVM_H_
#define SDTVM_H_

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum sdtvm_status {
  SDTVM_OK = 0,
  SDTVM_ERROR_ARGUMENT = 1, /* The call is wrong, and has changed nothing. */
  SDTVM_ERROR_FILE = 2,     /* The export is unreadable, damaged, foreign, or of another format. */
  SDTVM_ERROR_DEVICE = 3,   /* This machine cannot run the export, or its driver reported a failure. */
  SDTVM_ERROR_MEMORY = 4,   /* Memory ran out, or a result is too large to hold. */
  SDTVM_ERROR_INTERNAL = 5
} sdtvm_status;

/* The message of this thread's last failure. It lasts until the thread's next one. */
const char* sdtvm_last_error(void);

/* ---- Kernels ---- */

typedef struct sdtvm_kernel sdtvm_kernel;

typedef enum sdtvm_kind {
  SDTVM_ROW_WISE = 0, /* SpMV, SpMM, or an operator of one's own */
  SDTVM_SPGEMM = 1,
  SDTVM_SDDMM = 2,
  SDTVM_ATTENTION = 3
} sdtvm_kind;

typedef struct sdtvm_info {
  sdtvm_kind kind;
  const char* name;   /* of the operator, as "spmm" */
  int64_t rows, cols; /* of A; for SpGEMM, of the product */
  int64_t nnz;        /* the number of A's values, repeats included */
  int64_t b_nnz;      /* for SpGEMM, the number of B's */
  int64_t k;          /* the width that was tuned for; 0 for SpGEMM */
  DLDataType dtype;
  DLDevice device;
  const char* plan;                 /* in JSON */
  const char* const* operand_names; /* of the epilogue */
  size_t operand_count;
  int has_transpose;
  DLDataType result_dtype; /* float32 for float8_e4m3fn, and otherwise dtype */
} sdtvm_info;

/* The CPU for a CPU's export, and GPU 0 for a GPU's. */
#define SDTVM_DEFAULT_DEVICE (-1)

/* Loads an export onto `device`, a GPU's number or SDTVM_DEFAULT_DEVICE. A failure sets *kernel to NULL.
 * The file holds native code, so load it only from a source that you trust. */
sdtvm_status sdtvm_load(const char* path, int device, sdtvm_kernel** kernel);

/* The kernel's queued work must be done, and no graph that holds it may be launched again. Takes NULL. */
void sdtvm_free(sdtvm_kernel* kernel);

/* The description lasts as long as the kernel. NULL gives NULL. */
const sdtvm_info* sdtvm_describe(const sdtvm_kernel* kernel);

/* The kernel of the transpose, if it was exported. The two share their values, and each must be freed. */
sdtvm_status sdtvm_transpose(const sdtvm_kernel* kernel, sdtvm_kernel** transpose);

/* Replaces A's values, given in the order in which Python's caller gave them. All addresses stay.
 * An SpGEMM kernel that was built without B takes them for B too. */
sdtvm_status sdtvm_update_values(sdtvm_kernel* kernel, const DLTensor* values, void* stream);

/* ---- Dense results ---- */

/* An operand of the epilogue, such as "bias". It is broadcast to the shape of `out`. */
typedef struct sdtvm_operand {
  const char* name;
  const DLTensor* tensor;
} sdtvm_operand;

/* out = epilogue(alpha * A @ X + beta * out). X is (cols,) for SpMV, and (cols, k) for SpMM, with any k. */
sdtvm_status sdtvm_multiply(sdtvm_kernel* kernel, const DLTensor* X, const DLTensor* out, double alpha,
                            double beta, const sdtvm_operand* operands, size_t operand_count, void* stream);

/* out[n] = alpha * A.data[n] * dot(U[row], V[col]) + beta * out[n]. U is (rows, k), and V is (cols, k). */
sdtvm_status sdtvm_sddmm(sdtvm_kernel* kernel, const DLTensor* U, const DLTensor* V, const DLTensor* out,
                         double alpha, double beta, void* stream);

/* Laid out as C's double _Complex and as std::complex<double>. */
typedef struct sdtvm_complex {
  double real, imag;
} sdtvm_complex;

/* As sdtvm_multiply, which serves a complex kernel too. If `conjugate` is not 0 it multiplies by the conjugate
 * of A, and so on the kernel of the transpose by the conjugate transpose. */
sdtvm_status sdtvm_multiply_complex(sdtvm_kernel* kernel, int conjugate, const DLTensor* X, const DLTensor* out,
                                    sdtvm_complex alpha, sdtvm_complex beta, const sdtvm_operand* operands,
                                    size_t operand_count, void* stream);

/* As sdtvm_sddmm. Neither conjugates U or V. */
sdtvm_status sdtvm_sddmm_complex(sdtvm_kernel* kernel, const DLTensor* U, const DLTensor* V, const DLTensor* out,
                                 sdtvm_complex alpha, sdtvm_complex beta, void* stream);

/* For each row and head, the mean of V over the row's entries, weighted by the softmax of their scores.
 * Q, K, V and out are (nodes, heads, width). `bias` is (nnz, heads) or NULL. `weight` is (heads, key width)
 * if the score takes one, and else NULL. For a dot product, `scale` is usually 1 / sqrt(key width). */
sdtvm_status sdtvm_attention(sdtvm_kernel* kernel, const DLTensor* Q, const DLTensor* K, const DLTensor* V,
                             const DLTensor* bias, const DLTensor* weight, double scale, const DLTensor* out,
                             void* stream);

/* ---- Sparse results ---- */

/* A product on the kernel's device, with sorted columns and no repeats. The library owns its memory.
 * The elements of `data` may be changed; those of `indptr` and `indices`, which are int32, may not.
 * Pass on the pointer that sdtvm_spgemm gave, and never one to a copy of the struct. */
typedef struct sdtvm_csr {
  int64_t rows, cols, nnz;
  DLTensor indptr, indices, data;
} sdtvm_csr;

/* *product = A @ B. It waits once for the stream, to learn the size. A failure sets *product to NULL. */
sdtvm_status sdtvm_spgemm(sdtvm_kernel* kernel, const sdtvm_csr** product, void* stream);

/* Computes the values alone, into a product that this kernel made. */
sdtvm_status sdtvm_spgemm_values(sdtvm_kernel* kernel, const sdtvm_csr* product, void* stream);

/* Replaces the values of A, of B, or of both. With `b` NULL it is sdtvm_update_values. */
sdtvm_status sdtvm_spgemm_update_values(sdtvm_kernel* kernel, const DLTensor* a, const DLTensor* b,
                                        void* stream);

/* Queued work on the product must be done. It may outlive its kernel. Takes NULL. */
void sdtvm_csr_free(const sdtvm_csr* product);

#ifdef __cplusplus
}
#endif

#endif /* SDTVM_H_ */

/* Reads lines of "load PATH" or "call PATH", and answers each with the load's status and message.
 * "call" also makes good and bad calls, and exits if one does not end as it should. It is C99, as the header
 * is. */
#include <sdtvm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(status, call)                                                   \
  if ((call) != (status)) {                                                    \
    fprintf(stderr, "line %d: %s: %s\n", __LINE__, #call, sdtvm_last_error()); \
    exit(1);                                                                   \
  }
#define WORKS(call) EXPECT(SDTVM_OK, call)
#define REFUSED(call) EXPECT(SDTVM_ERROR_ARGUMENT, call)

/* From the sanitizers' allocator_interface.h, which not every compiler installs. */
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void*, size_t),
                                              void (*)(const volatile void*));

static __thread int allocations;
static void on_malloc(const volatile void* memory, size_t bytes) { (void)memory, (void)bytes, ++allocations; }
static void on_free(const volatile void* memory) { (void)memory; }

/* Early calls may allocate scratch memory, or start the pool's threads. */
#define WORKS_WITHOUT_HEAP(call)                                            \
  for (int tries = 0; tries == 0 || (allocations && tries < 20); ++tries) { \
    allocations = 0;                                                        \
    WORKS(call);                                                            \
  }                                                                         \
  EXPECT(0, allocations)

/* Any handle names a stream of the fake driver. */
#define STREAM ((void*)16)

/* A vector if `width` is negative. The fake driver's memory is the host's too. */
static DLTensor zeros(const sdtvm_info* info, int64_t length, int64_t width) {
  DLTensor tensor = {0};
  tensor.data = calloc(length * (width < 0 ? 1 : width) + 1, info->dtype.bits / 8);
  tensor.device = info->device;
  tensor.dtype = info->dtype;
  tensor.ndim = width < 0 ? 1 : 2;
  tensor.shape = malloc(tensor.ndim * sizeof(int64_t));
  tensor.shape[0] = length;
  if (width >= 0) tensor.shape[1] = width;
  return tensor;
}

static void release(DLTensor tensor) {
  free(tensor.data);
  free(tensor.shape);
}

enum { FLAWS = 13 };

/* The tensor with one thing wrong. The last flaw is that there is none to point to. */
static const DLTensor* flawed(DLTensor tensor, int flaw) {
  static int64_t negative[] = {-1, -1}, vast[] = {INT64_MAX, INT64_MAX}, gaps[] = {7, 7},
                 other[] = {1000, 1000};
  static DLTensor result;
  switch (flaw) {
    case 0:
      tensor.data = NULL;
      break;
    case 1:
      tensor.shape = NULL;
      break;
    case 2:
      tensor.shape = negative;
      break;
    case 3:
      tensor.shape = vast;
      break;
    case 4:
      tensor.shape = other;
      break;
    case 5:
      tensor.strides = gaps;
      break;
    case 6:
      tensor.ndim = -1;
      break;
    case 7:
      tensor.ndim = INT32_MAX;
      break;
    case 8:
      tensor.dtype.code = 200;
      break;
    case 9:
      tensor.dtype.lanes = 4;
      break;
    case 10:
      tensor.device.device_type = (DLDeviceType)99;
      break;
    case 11:
      tensor.byte_offset = 1;
      break;
    default:
      return NULL;
  }
  result = tensor;
  return &result;
}

static void update(sdtvm_kernel* kernel) {
  const sdtvm_info* info = sdtvm_describe(kernel);
  DLTensor values = zeros(info, info->nnz, -1);
  WORKS_WITHOUT_HEAP(sdtvm_update_values(kernel, &values, STREAM));
  for (int flaw = 0; flaw < FLAWS; ++flaw) REFUSED(sdtvm_update_values(kernel, flawed(values, flaw), NULL));
  release(values);
}

/* It serves an SpMM with a bias. */
static void multiply(sdtvm_kernel* kernel, int64_t width) {
  const sdtvm_info* info = sdtvm_describe(kernel);
  DLTensor X = zeros(info, info->cols, width), Y = zeros(info, info->rows, width),
           bias = zeros(info, width, -1);
  sdtvm_operand operand = {"bias", &bias}, nameless = {NULL, &bias};
  WORKS_WITHOUT_HEAP(sdtvm_multiply(kernel, &X, &Y, 2, 1, &operand, 1, STREAM));
  REFUSED(sdtvm_multiply(kernel, &X, &Y, 1, 0, NULL, 1, NULL));
  REFUSED(sdtvm_multiply(kernel, &X, &Y, 1, 0, &nameless, 1, NULL));
  REFUSED(sdtvm_sddmm(kernel, &X, &X, &Y, 1, 0, NULL));
  for (int flaw = 0; flaw < FLAWS; ++flaw) {
    sdtvm_operand bad = {"bias", NULL};
    REFUSED(sdtvm_multiply(kernel, flawed(X, flaw), &Y, 1, 0, &operand, 1, NULL));
    REFUSED(sdtvm_multiply(kernel, &X, flawed(Y, flaw), 1, 0, &operand, 1, NULL));
    bad.tensor = flawed(bias, flaw);
    REFUSED(sdtvm_multiply(kernel, &X, &Y, 1, 0, &bad, 1, NULL));
  }
  release(X), release(Y), release(bias);
}

static void call_row_wise(sdtvm_kernel* kernel) {
  sdtvm_kernel* transpose;
  WORKS(sdtvm_transpose(kernel, &transpose));
  for (int64_t width = 2; width < 300; width *= 4) multiply(kernel, width);
  sdtvm_free(kernel);
  update(transpose);
  multiply(transpose, 5);
  sdtvm_free(transpose);
}

static void call_sddmm(sdtvm_kernel* kernel) {
  const sdtvm_info* info = sdtvm_describe(kernel);
  DLTensor U = zeros(info, info->rows, 8), V = zeros(info, info->cols, 8), e = zeros(info, info->nnz, -1);
  WORKS_WITHOUT_HEAP(sdtvm_sddmm(kernel, &U, &V, &e, 2, 1, STREAM));
  for (int flaw = 0; flaw < FLAWS; ++flaw) {
    REFUSED(sdtvm_sddmm(kernel, flawed(U, flaw), &V, &e, 1, 0, NULL));
    REFUSED(sdtvm_sddmm(kernel, &U, flawed(V, flaw), &e, 1, 0, NULL));
    REFUSED(sdtvm_sddmm(kernel, &U, &V, flawed(e, flaw), 1, 0, NULL));
  }
  release(U), release(V), release(e);
  sdtvm_free(kernel);
}

static void call_spgemm(sdtvm_kernel* kernel) {
  const sdtvm_csr* product;
  sdtvm_kernel* transpose;
  REFUSED(sdtvm_transpose(kernel, &transpose));
  REFUSED(sdtvm_spgemm(kernel, NULL, NULL));
  REFUSED(sdtvm_spgemm_values(kernel, NULL, NULL));
  REFUSED(sdtvm_spgemm_update_values(kernel, NULL, NULL, NULL));
  WORKS(sdtvm_spgemm(kernel, &product, NULL));
  WORKS_WITHOUT_HEAP(sdtvm_spgemm_values(kernel, product, STREAM));
  sdtvm_free(kernel);
  sdtvm_csr_free(product);
}

static void call_with_nothing(void) {
  sdtvm_kernel* kernel;
  const sdtvm_csr* product;
  REFUSED(sdtvm_load(NULL, SDTVM_DEFAULT_DEVICE, &kernel));
  REFUSED(sdtvm_load("path", SDTVM_DEFAULT_DEVICE, NULL));
  REFUSED(sdtvm_load("path", -2, &kernel));
  REFUSED(sdtvm_transpose(NULL, &kernel));
  REFUSED(sdtvm_update_values(NULL, NULL, NULL));
  REFUSED(sdtvm_multiply(NULL, NULL, NULL, 1, 0, NULL, 0, NULL));
  REFUSED(sdtvm_sddmm(NULL, NULL, NULL, NULL, 1, 0, NULL));
  REFUSED(sdtvm_spgemm(NULL, &product, NULL));
  REFUSED(sdtvm_spgemm_values(NULL, NULL, NULL));
  REFUSED(sdtvm_spgemm_update_values(NULL, NULL, NULL, NULL));
  EXPECT(NULL, sdtvm_describe(NULL));
  sdtvm_free(kernel);
  sdtvm_csr_free(product);
}

int main(void) {
  char verb[8], path[4096];
  __sanitizer_install_malloc_and_free_hooks(on_malloc, on_free);
  call_with_nothing();
  EXPECT(1, allocations > 0); /* a refusal's message does allocate, so the hook is seen to work */
  while (scanf("%7s %4095[^\n]", verb, path) == 2) {
    sdtvm_kernel* kernel;
    sdtvm_status status = sdtvm_load(path, SDTVM_DEFAULT_DEVICE, &kernel);
    if (status == SDTVM_OK && strcmp(verb, "call") == 0) {
      sdtvm_kind kind = sdtvm_describe(kernel)->kind;
      update(kernel);
      (kind == SDTVM_ROW_WISE ? call_row_wise : kind == SDTVM_SDDMM ? call_sddmm : call_spgemm)(kernel);
    } else {
      sdtvm_free(kernel);
    }
    printf("%d %s\n", status, status == SDTVM_OK ? "" : sdtvm_last_error());
    fflush(stdout);
  }
  return 0;
}

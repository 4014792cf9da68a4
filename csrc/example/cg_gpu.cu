// Conjugate gradients on GPU 0. The vectors stay there, and all work goes on one stream.
#include <cuda_runtime.h>

#include <numeric>

#include "conjugate_gradient.hpp"

constexpr int kBlocks = 128, kThreads = 256;

__device__ int64_t first_index() { return blockIdx.x * kThreads + threadIdx.x; }

__global__ void fill_kernel(double* y, double value, int64_t size) {
  for (int64_t i = first_index(); i < size; i += kBlocks * kThreads) y[i] = value;
}

__global__ void combine_kernel(double own, double* y, double scale, const double* x, int64_t size) {
  for (int64_t i = first_index(); i < size; i += kBlocks * kThreads) y[i] = own * y[i] + scale * x[i];
}

// Each block leaves its share of the sum.
__global__ void dot_kernel(const double* x, const double* y, double* shares, int64_t size) {
  __shared__ double sums[kThreads];
  double sum = 0;
  for (int64_t i = first_index(); i < size; i += kBlocks * kThreads) sum += x[i] * y[i];
  sums[threadIdx.x] = sum;
  for (unsigned half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
  }
  if (threadIdx.x == 0) shares[blockIdx.x] = sums[0];
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

class DeviceVector {
 public:
  static constexpr DLDevice kDevice{kDLCUDA, 0};
  static cudaStream_t stream() { return cudaStreamPerThread; }

  // The shares of a dot product lie after the elements.
  DeviceVector(int64_t size, double value) : size_(size) {
    check(cudaMalloc(&data_, (size + kBlocks) * sizeof(double)));
    fill_kernel<<<kBlocks, kThreads, 0, stream()>>>(data_, value, size_);
  }
  DeviceVector(const DeviceVector&) = delete;
  ~DeviceVector() { cudaFree(data_); }

  double* data() { return data_; }

  double dot(const DeviceVector& other) {
    double shares[kBlocks];
    dot_kernel<<<kBlocks, kThreads, 0, stream()>>>(data_, other.data_, data_ + size_, size_);
    check(cudaGetLastError());
    check(cudaMemcpyAsync(shares, data_ + size_, sizeof shares, cudaMemcpyDeviceToHost, stream()));
    check(cudaStreamSynchronize(stream()));
    return std::accumulate(shares, shares + kBlocks, 0.0);
  }

  // this = own * this + scale * other
  void combine(double own, double scale, const DeviceVector& other) {
    combine_kernel<<<kBlocks, kThreads, 0, stream()>>>(own, data_, scale, other.data_, size_);
  }

 private:
  double* data_;
  int64_t size_;
};

int main(int argc, char** argv) { return run<DeviceVector>(argc, argv); }

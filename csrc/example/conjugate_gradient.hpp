// Conjugate gradients with an exported SpMV kernel, whose matrix is float64, symmetric and positive definite.
//
// A Vector is made from its size and a value to fill it with. It has `data`, `dot` and `combine`, and names
// the device that holds it (`kDevice`) and the stream that works on it (`stream`).
#pragma once

#include <sdtvm.h>

#include <cmath>
#include <cstdio>
#include <memory>
#include <stdexcept>

inline void check(sdtvm_status status) {
  if (status != SDTVM_OK) throw std::runtime_error(sdtvm_last_error());
}

// y = alpha * A @ x + beta * y
template <typename Vector>
void multiply(sdtvm_kernel* A, Vector& x, Vector& y, double alpha = 1, double beta = 0) {
  int64_t size = sdtvm_describe(A)->rows;
  DLTensor x_tensor{x.data(), Vector::kDevice, 1, {kDLFloat, 64, 1}, &size, nullptr, 0};
  DLTensor y_tensor = x_tensor;
  y_tensor.data = y.data();
  check(sdtvm_multiply(A, &x_tensor, &y_tensor, alpha, beta, nullptr, 0, Vector::stream()));
}

// Improves x until |b - A @ x| <= tolerance * |b|, and returns the number of steps.
template <typename Vector>
int64_t solve(sdtvm_kernel* A, Vector& b, Vector& x, double tolerance) {
  int64_t size = sdtvm_describe(A)->rows, steps = 0;
  Vector residual(size, 0), direction(size, 0), image(size, 0);
  residual.combine(0, 1, b);
  multiply(A, x, residual, -1, 1);
  direction.combine(0, 1, residual);

  double goal = tolerance * tolerance * b.dot(b);
  for (double square = residual.dot(residual); !(square <= goal); ++steps) {
    if (steps == 10 * size) throw std::runtime_error("no convergence; is A symmetric and positive definite?");
    multiply(A, direction, image);
    double length = square / direction.dot(image), previous = square;
    x.combine(1, length, direction);
    residual.combine(1, -length, image);
    square = residual.dot(residual);
    direction.combine(square / previous, 1, residual);
  }
  return steps;
}

// Solves A @ x = A @ ones, and prints how near x comes to the ones.
template <typename Vector>
int run(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("pass the path of an exported SpMV kernel");
  sdtvm_kernel* loaded;
  check(sdtvm_load(argv[1], SDTVM_DEFAULT_DEVICE, &loaded));
  std::unique_ptr<sdtvm_kernel, decltype(&sdtvm_free)> A(loaded, sdtvm_free);

  int64_t size = sdtvm_describe(A.get())->rows;
  Vector ones(size, 1), b(size, 0), x(size, 0);
  multiply(A.get(), ones, b);
  long long steps = solve(A.get(), b, x, 1e-10);
  x.combine(1, -1, ones);
  std::printf("%lld steps, error %.1e\n", steps, std::sqrt(x.dot(x) / size));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
  return 1;
}

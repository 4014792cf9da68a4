// Conjugate gradients on the CPU.
#include <numeric>
#include <vector>

#include "conjugate_gradient.hpp"

class HostVector : public std::vector<double> {
 public:
  static constexpr DLDevice kDevice{kDLCPU, 0};
  static void* stream() { return nullptr; }

  HostVector(int64_t size, double value) : vector(size, value) {}

  double dot(const HostVector& other) const { return std::inner_product(begin(), end(), other.begin(), 0.0); }

  // this = own * this + scale * other
  void combine(double own, double scale, const HostVector& other) {
    for (size_t i = 0; i < size(); ++i) (*this)[i] = own * (*this)[i] + scale * other[i];
  }
};

int main(int argc, char** argv) { return run<HostVector>(argc, argv); }

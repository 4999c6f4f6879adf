// Compiled by nvcc into the package, and by the tests as C++ together with emulator.cpp.
#include "cuda/assignment.h"
#include "cuda/detection.h"
#include "cuda/double_matching.h"
#include "cuda/kernels.h"

const occrl::cuda::Kernels* occrl_cuda_kernels() {
  using namespace occrl::cuda;
  static const Kernels kernels{unsupported_reason<Upload>,
                               upload,
                               assign_batch,
                               assign_list,
                               double_match,
                               steps_taken,
                               match_detections};
  return &kernels;
}

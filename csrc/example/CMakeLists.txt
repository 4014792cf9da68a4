# A project of its own, which finds an installed sdtvm. See docs/export.md.
cmake_minimum_required(VERSION 3.18)
project(conjugate_gradient LANGUAGES CXX)

option(WITH_GPU "Also build cg_gpu, which needs nvcc" OFF)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)

find_package(sdtvm REQUIRED)

add_executable(cg_cpu cg_cpu.cpp)
target_link_libraries(cg_cpu PRIVATE sdtvm::sdtvm)

if(WITH_GPU)
  enable_language(CUDA)
  add_executable(cg_gpu cg_gpu.cu)
  target_link_libraries(cg_gpu PRIVATE sdtvm::sdtvm)
endif()

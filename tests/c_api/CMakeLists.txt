# The library under sanitizers, with a C program that exercises it and a fake driver for it to find.
cmake_minimum_required(VERSION 3.18)
project(sanitized LANGUAGES C CXX)

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -Werror)
add_link_options(${sanitizers})
add_subdirectory(../.. library)
set_target_properties(sdtvm PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)  # it halves the time

add_executable(exercise exercise.c)
target_compile_options(exercise PRIVATE -std=c99 -pedantic -Wall -Wextra)
target_link_libraries(exercise PRIVATE sdtvm::sdtvm)

add_library(cuda SHARED fake_driver.cpp)
set_target_properties(cuda PROPERTIES SOVERSION 1)

# The C library that runs exported kernels. See docs/export.md. The Python package does not use this file.
cmake_minimum_required(VERSION 3.18)

file(STRINGS sdtvm/__init__.py version_line REGEX "^__version__ = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(sdtvm VERSION ${version} LANGUAGES C CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

macro(require_package name debian_name)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    message(FATAL_ERROR "sdtvm needs the package ${name}. Install it (${debian_name} on Debian and Ubuntu), "
                        "or add its prefix to CMAKE_PREFIX_PATH.")
  endif()
endmacro()

require_package(dlpack libdlpack-dev CONFIG)
require_package(nlohmann_json nlohmann-json3-dev 3.7 CONFIG)
require_package(ZLIB zlib1g-dev 1.2.9)
find_package(Threads REQUIRED)

add_library(sdtvm SHARED
  csrc/src/api.cpp
  csrc/src/code.cpp
  csrc/src/container.cpp
  csrc/src/cpu.cpp
  csrc/src/cpu_function.cpp
  csrc/src/cuda_driver.cpp
  csrc/src/executor.cpp
  csrc/src/expression.cpp
  csrc/src/gpu.cpp
  csrc/src/kernel.cpp
  csrc/src/launch.cpp
  csrc/src/manifest.cpp
  csrc/src/needs.cpp
  csrc/src/product.cpp
  csrc/src/signature.cpp
  csrc/src/tensor.cpp
  csrc/src/thread_pool.c)
add_library(sdtvm::sdtvm ALIAS sdtvm)
set_source_files_properties(csrc/src/thread_pool.c PROPERTIES COMPILE_OPTIONS -fvisibility=hidden)

set(exported_symbols ${PROJECT_SOURCE_DIR}/csrc/cmake/symbols.map)
set(abi_version ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
set_target_properties(sdtvm PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${abi_version} LINK_DEPENDS ${exported_symbols})
target_compile_features(sdtvm PRIVATE c_std_11 cxx_std_17)
target_compile_options(sdtvm PRIVATE -Wall -Wextra -fno-semantic-interposition)
target_include_directories(sdtvm PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/csrc/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(sdtvm
  PUBLIC dlpack::dlpack
  PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB Threads::Threads m ${CMAKE_DL_LIBS})
# The pool's threads outlast the calls that start them, so the library is never unloaded.
target_link_options(sdtvm PRIVATE LINKER:--version-script=${exported_symbols} LINKER:-z,nodelete)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/sdtvm)
write_basic_package_version_file(sdtvmConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS sdtvm EXPORT sdtvmTargets)
install(EXPORT sdtvmTargets NAMESPACE sdtvm:: DESTINATION ${package_dir})
install(FILES csrc/include/sdtvm.h TYPE INCLUDE)
install(FILES csrc/cmake/sdtvmConfig.cmake ${PROJECT_BINARY_DIR}/sdtvmConfigVersion.cmake
        DESTINATION ${package_dir})

include(CMakeFindDependencyMacro)
find_dependency(dlpack CONFIG)
include("${CMAKE_CURRENT_LIST_DIR}/sdtvmTargets.cmake")

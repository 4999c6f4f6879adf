cmake_minimum_required(VERSION 3.20...4.1)
project(occrl LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  message(FATAL_ERROR "occrl uses vector extensions: build it with GCC or Clang (clang-cl on Windows)")
endif()
add_compile_options($<$<AND:$<COMPILE_LANGUAGE:CXX>,$<NOT:$<BOOL:${MSVC}>>>:-Wall$<SEMICOLON>-Wextra>)
include_directories(csrc)
# Intel's Skylake family decodes a jump slowly where it crosses 32 bytes.
include(CheckCXXCompilerFlag)
check_cxx_compiler_flag(-Wa,-mbranches-within-32B-boundaries ALIGNS_BRANCHES)
if(ALIGNS_BRANCHES)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wa$<COMMA>-mbranches-within-32B-boundaries>)
endif()

# Both distributions are built here, so neither can have a version other than the source's.
file(STRINGS occrl/matching/__init__.py VERSION_LINE REGEX "^__version__ = ")
if(SKBUILD AND NOT VERSION_LINE STREQUAL "__version__ = \"${SKBUILD_PROJECT_VERSION_FULL}\"")
  message(FATAL_ERROR "The pyproject.toml of ${SKBUILD_PROJECT_NAME} has the version "
    "${SKBUILD_PROJECT_VERSION_FULL}, but occrl/matching/__init__.py has ${VERSION_LINE}")
endif()

option(OCCRL_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
if(OCCRL_SANITIZE)
  set(SANITIZE -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options(${SANITIZE} -O1 -g1 -D_GLIBCXX_ASSERTIONS)
  add_link_options(${SANITIZE})
endif()

# What the matchers need, and so both distributions hold.
# Compiled once, for any processor.
set(SOURCES
  csrc/common/isa.cpp
  csrc/common/threads.cpp
  csrc/sparse/graph.cpp
  csrc/sparse/sparse.cpp
)
# Compiled once per instruction set, each time into the namespace OCCRL_ISA.
set(KERNELS
  csrc/assignment/batch.cpp
  csrc/detection/batch.cpp
  csrc/double_matching/batch.cpp
  csrc/transport/capacities.cpp
  csrc/transport/clouds.cpp
)
set(BINDINGS
  csrc/bindings/module.cpp
  csrc/bindings/convert.cpp
  csrc/bindings/assignment.cpp
  csrc/bindings/direct.cpp
  csrc/bindings/sparse.cpp
  csrc/bindings/double_matching.cpp
  csrc/bindings/detection.cpp
  csrc/bindings/cuda.cpp
)

option(OCCRL_MATCHERS_ONLY "Build the distribution in packaging/matching" OFF)
if(OCCRL_MATCHERS_ONLY)
  set(PACKAGE occrl_matching)
else()
  set(PACKAGE occrl)
  # What only the full package holds.
  list(APPEND SOURCES csrc/slot_attention/host.cpp)
  list(APPEND KERNELS csrc/slot_attention/weights.cpp)
  # These are compiled for AVX-512 as well.
  set(WIDE_KERNELS csrc/decoder/decoder.cpp csrc/slot_attention/passes.cpp
    csrc/slot_attention/sinkhorn.cpp csrc/slot_attention/slots.cpp)
  list(APPEND KERNELS ${WIDE_KERNELS})
  list(APPEND BINDINGS csrc/bindings/decoder.cpp csrc/bindings/slot_attention.cpp)
endif()

# The linker keeps the first copy of an inline function that it meets. The widest objects therefore
# come last, so that no code calls a copy with instructions that it may not use.
add_library(portable OBJECT ${SOURCES} ${KERNELS})
target_compile_definitions(portable PRIVATE OCCRL_ISA=portable)
set(OBJECTS $<TARGET_OBJECTS:portable>)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  add_compile_definitions(OCCRL_HAS_AVX2)
  add_library(avx2 OBJECT ${KERNELS})
  target_compile_definitions(avx2 PRIVATE OCCRL_ISA=avx2)
  set(AVX2 -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt)
  target_compile_options(avx2 PRIVATE ${AVX2})
  list(APPEND OBJECTS $<TARGET_OBJECTS:avx2>)
  if(WIDE_KERNELS)
    add_library(avx512 OBJECT ${WIDE_KERNELS})
    target_compile_definitions(avx512 PRIVATE OCCRL_ISA=avx512)
    target_compile_options(avx512 PRIVATE ${AVX2} -mavx512f -mavx512dq)
    list(APPEND OBJECTS $<TARGET_OBJECTS:avx512>)
  endif()
endif()

find_package(Threads REQUIRED)
set(PYBIND11_FINDPYTHON ON)
find_package(pybind11 CONFIG REQUIRED)
pybind11_add_module(_core NO_EXTRAS ${BINDINGS})
target_link_libraries(_core PRIVATE ${OBJECTS} Threads::Threads ${CMAKE_DL_LIBS})
# Only the bindings see this, so a compiler cache can share the other objects.
target_compile_definitions(_core PRIVATE
  $<$<AND:$<BOOL:${OCCRL_MATCHERS_ONLY}>,$<COMPILE_LANGUAGE:CXX>>:OCCRL_MATCHERS_ONLY>)
# Most of the time of compiling a binding goes to pybind11's headers, so they are one unit.
set_target_properties(_core PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
include(csrc/cuda/cuda.cmake)
install(TARGETS _core DESTINATION ${PACKAGE})

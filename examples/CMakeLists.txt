# trimtab build-lib build/trimtab
# cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH="$PWD/build/trimtab"
# cmake --build build/examples
cmake_minimum_required(VERSION 3.18)
project(trimtab_examples LANGUAGES CXX Fortran)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(trimtab REQUIRED)
find_package(MPI COMPONENTS Fortran)

add_executable(cartpole cartpole/cartpole.cpp)
target_compile_features(cartpole PRIVATE cxx_std_17)
target_link_libraries(cartpole PRIVATE trimtab::trimtab)

add_library(flow STATIC ginzburg_landau/flow.f90 ginzburg_landau/study.f90)
target_link_libraries(flow PUBLIC trimtab::trimtab)

add_executable(ginzburg_landau ginzburg_landau/train.f90)
target_link_libraries(ginzburg_landau PRIVATE flow)

add_executable(ginzburg_landau_served ginzburg_landau/train_served.f90)
target_link_libraries(ginzburg_landau_served PRIVATE flow)

add_executable(ginzburg_landau_judge ginzburg_landau/judge.f90)
target_link_libraries(ginzburg_landau_judge PRIVATE flow)

if(MPI_Fortran_FOUND)
  add_executable(ginzburg_landau_mpi ginzburg_landau/train_mpi.f90)
  target_link_libraries(ginzburg_landau_mpi PRIVATE flow MPI::MPI_Fortran)
endif()

# Finds the three parts of the CUDA toolkit that Raddle needs. RADDLE_CUDA_ROOT may name an
# installed toolkit or the `nvidia/cu13` folder of NVIDIA's wheels; the two have the same layout.

set(root /usr/local/cuda)
if(SKBUILD)
  # pip has installed the wheels for this build.
  find_path(RADDLE_CUDA_WHEELS nvidia/cu13/bin/ptxas PATHS ${CMAKE_PREFIX_PATH} ENV PYTHONPATH)
  if(RADDLE_CUDA_WHEELS)
    set(root ${RADDLE_CUDA_WHEELS}/nvidia/cu13)
  endif()
endif()
set(RADDLE_CUDA_ROOT ${root} CACHE PATH "A CUDA toolkit, 13.0 or later")

find_program(RADDLE_PTXAS ptxas HINTS ${RADDLE_CUDA_ROOT}/bin REQUIRED)
find_file(RADDLE_LIBDEVICE libdevice.10.bc HINTS ${RADDLE_CUDA_ROOT}/nvvm/libdevice REQUIRED)
find_path(RADDLE_CUDA_INCLUDE_DIR cuda.h HINTS ${RADDLE_CUDA_ROOT}/include REQUIRED)

add_library(CUDA::headers INTERFACE IMPORTED)
target_include_directories(CUDA::headers INTERFACE ${RADDLE_CUDA_INCLUDE_DIR})

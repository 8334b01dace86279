# Finds a library, or stops and names the Debian packages that hold it.
macro(oarlock_require package debian_packages)
  find_package(${package} QUIET ${ARGN})
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "Oarlock needs ${package}, which was not found. "
                        "On Debian or Ubuntu: apt-get install ${debian_packages}")
  endif()
endmacro()

oarlock_require(OpenMP "g++ (or libomp-dev for clang)")
oarlock_require(fmt "libfmt-dev")
oarlock_require(hwy "libhwy-dev")
oarlock_require(ZLIB "zlib1g-dev")
oarlock_require(nlohmann_json "nlohmann-json3-dev")
# Debian's oneDNN asks for OpenCL in its CMake file.
oarlock_require(dnnl "libdnnl-dev ocl-icd-opencl-dev")

function(oarlock_missing package debian_packages)
  message(FATAL_ERROR "Oarlock needs ${package}, which was not found. "
                      "On Debian or Ubuntu: apt-get install ${debian_packages}")
endfunction()

# Finds a library, or stops and names the Debian packages that hold it.
macro(oarlock_require package debian_packages)
  find_package(${package} QUIET ${ARGN})
  if(NOT ${package}_FOUND)
    oarlock_missing(${package} "${debian_packages}")
  endif()
endmacro()

# The same for a library without a CMake file that works everywhere. The target is oarlock_<name>.
# `header` is <name> or <name>/<file>. Further arguments are other names of the library's file.
function(oarlock_require_plain header debian_package)
  string(REGEX REPLACE "/.*" "" name ${header})
  find_path(${name}_INCLUDE_DIR ${header}.h)
  find_library(${name}_LIBRARY NAMES ${ARGN} ${name})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    oarlock_missing(lib${name} ${debian_package})
  endif()
  add_library(oarlock_${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(oarlock_${name} PROPERTIES IMPORTED_LOCATION ${${name}_LIBRARY}
                        INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

oarlock_require(Threads "libc6-dev")
oarlock_require(fmt "libfmt-dev")
oarlock_require(hwy "libhwy-dev")
oarlock_require(ZLIB "zlib1g-dev")
oarlock_require(PNG "libpng-dev")
oarlock_require(JPEG "libjpeg-dev")
oarlock_require(TIFF "libtiff-dev" 4.5)
oarlock_require(GIF "libgif-dev" 5.1)
oarlock_require_plain(webp/decode "libwebp-dev")
oarlock_require_plain(zip "libzip-dev")
oarlock_require_plain(utf8proc "libutf8proc-dev")
oarlock_require_plain(pcre2 "libpcre2-dev" pcre2-8)
oarlock_require(nlohmann_json "nlohmann-json3-dev")
oarlock_require(Protobuf "libprotobuf-dev")
# Only ONNX's protobuf messages are used.
find_path(onnx_INCLUDE_DIR onnx/onnx_pb.h)
find_library(onnx_LIBRARY onnx_proto)
if(NOT onnx_INCLUDE_DIR OR NOT onnx_LIBRARY)
  oarlock_missing(ONNX "libonnx-dev")
endif()
add_library(oarlock_onnx UNKNOWN IMPORTED GLOBAL)
set_target_properties(oarlock_onnx PROPERTIES IMPORTED_LOCATION ${onnx_LIBRARY}
                      INTERFACE_INCLUDE_DIRECTORIES ${onnx_INCLUDE_DIR}
                      INTERFACE_COMPILE_DEFINITIONS "ONNX_NAMESPACE=onnx;ONNX_ML=1"
                      INTERFACE_LINK_LIBRARIES protobuf::libprotobuf)
